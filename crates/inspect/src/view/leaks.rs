//! `leaks`: the blocks that nothing points to.
//!
//! Following pointers jumps all over the heap, which is slow from outside. So one sweep keeps the
//! words that point into the heap, the process is let go, and the scan runs on those.

use std::cmp::Reverse;
use std::io::{self, Write};

use clearheap_reach::{BlockId, Blocks, Kind, Mark, Pointer, Scan};
use clearheap_text::{BOLD, Blank, Bytes, Number, Table, count, paragraph};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::cpp_type::CppTypes;
use super::dump::dump;
use super::row::PREVIEW;
use crate::address::{Address, Span, holder};
use crate::address_list::AddressList;
use crate::heap::{Depth, Findings, Heap, State, Usage};
use crate::target::{Reader, Target};

#[derive(Default, Serialize)]
pub struct Leaks {
    definitely_lost: Total,
    indirectly_lost: Total,
    possibly_lost: Total,
    still_reachable: Total,
    /// The definitely and the indirectly lost blocks, heaviest first.
    leaks: Vec<Group>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Total {
    blocks: u64,
    bytes: u64,
}

impl Total {
    fn add(&mut self, size: u64) {
        self.blocks += 1;
        self.bytes += size;
    }
}

/// Lost blocks of one kind, usable size and type.
#[derive(Serialize)]
struct Group {
    indirect: bool,
    size: u64,
    #[serde(rename = "type")]
    cpp_type: Option<String>,
    #[serde(flatten)]
    total: Total,
    /// The lowest few.
    addresses: Vec<Address>,
    #[serde(skip)]
    preview: Vec<u8>,
}

/// The blocks in use, and those of their words that point into the heap.
#[derive(Default)]
struct Snapshot {
    starts: AddressList,
    blocks: Vec<Entry>,
    /// The sizes that no entry has room for, by the block's index.
    large_sizes: FxHashMap<usize, u64>,
    words: Vec<u64>,
    roots: Vec<u64>,
}

/// Where a block's words end, and below that its size, or `LARGE`.
#[derive(Clone, Copy)]
struct Entry(u64);

impl Entry {
    const SIZE_BITS: u32 = 20;
    const LARGE: u64 = (1 << Self::SIZE_BITS) - 1;

    fn new(size: u64, words_end: usize) -> Self {
        Self((words_end as u64) << Self::SIZE_BITS | size.min(Self::LARGE))
    }

    fn words_end(self) -> usize {
        (self.0 >> Self::SIZE_BITS) as usize
    }
}

impl Blocks for Snapshot {
    fn find(&self, word: u64) -> Option<Pointer> {
        let (index, start) = self.starts.floor(Address(word))?;
        let block = BlockId(index as u32);
        match Address(word) - start {
            0 => Some(Pointer::Start(block)),
            offset => (offset < self.size(index)).then_some(Pointer::Interior(block)),
        }
    }

    fn words(&self, block: BlockId, visit: impl FnMut(u64)) {
        let first =
            block.index().checked_sub(1).map_or(0, |before| self.blocks[before].words_end());
        self.words[first..self.blocks[block.index()].words_end()].iter().copied().for_each(visit);
    }
}

impl Snapshot {
    fn take(heap: &Heap) -> (Self, Findings) {
        let mut snapshot = Self::default();
        let mut reader = Reader::new(heap.target);
        let bounds = heap
            .regions
            .first()
            .zip(heap.regions.last())
            .map(|(low, high)| low.span.start.to(high.span.end));
        let bounds = bounds.unwrap_or_default();
        let mut collect = |span, words: &mut Vec<u64>| {
            reader.scan(span, |_, word| {
                if bounds.contains(Address(word))
                    && holder(&heap.regions, Address(word), |r| r.span).is_some()
                {
                    words.push(word);
                }
            });
        };
        let findings = heap.walk(Depth::Headers, |chunk| {
            if chunk.state == State::InUse {
                collect(chunk.block, &mut snapshot.words);
                snapshot.add(chunk.block);
            } else if chunk.state.usage() == Usage::Unknown {
                collect(chunk.extent, &mut snapshot.roots);
            }
        });
        roots(heap).for_each(|span| collect(span, &mut snapshot.roots));
        snapshot.roots.extend(heap.target.threads.iter().flat_map(|thread| &thread.registers));
        (snapshot, findings)
    }

    /// Adds the block whose words were added last.
    fn add(&mut self, block: Span) {
        if block.len() >= Entry::LARGE {
            self.large_sizes.insert(self.blocks.len(), block.len());
        }
        self.starts.push(block.start);
        self.blocks.push(Entry::new(block.len(), self.words.len()));
    }

    fn size(&self, index: usize) -> u64 {
        match self.blocks[index].0 & Entry::LARGE {
            Entry::LARGE => self.large_sizes[&index],
            size => size,
        }
    }
}

/// All writable memory but the heap, the allocator's records, devices, and stacks' unused parts.
fn roots(heap: &Heap) -> impl Iterator<Item = Span> {
    let target = heap.target;
    let mut others: Vec<_> = heap.regions.iter().map(|region| region.span).collect();
    others.extend(&heap.bookkeeping);
    others.sort();
    let mut unused: Vec<_> = unused_stacks(target).collect();
    unused.sort();
    let is_device = |path: &std::path::Path| {
        path.starts_with("/dev")
            && !path.starts_with("/dev/shm")
            && !path.as_os_str().as_encoded_bytes().starts_with(b"/dev/zero")
    };
    let writable = target
        .mappings
        .iter()
        .filter(move |m| m.permissions.write && !m.path().is_some_and(is_device));
    writable
        .flat_map(move |mapping| mapping.span.without(&others))
        .flat_map(move |span| span.without(&unused))
}

/// What lies below a stack pointer is left over from calls that have returned. Without a guard page
/// or a gap below the stack, it may also be another mapping that the kernel has merged with it.
fn unused_stacks(target: &Target) -> impl Iterator<Item = Span> {
    target.threads.iter().filter_map(|thread| {
        let stack = target.stack(thread)?;
        let guarded = match target.mapping(stack.start - 1) {
            Some(below) => !below.permissions.write && below.path().is_none(),
            None => !thread.thread_pointer.is_some_and(|record| stack.contains(record)),
        };
        guarded.then_some(stack.start.to(thread.stack_pointer? - target.machine.red_zone()))
    })
}

impl Leaks {
    pub fn gather(heap: &Heap) -> (Self, Findings) {
        const ADDRESSES: usize = 8;
        let target = heap.target;
        let (snapshot, mut findings) = Snapshot::take(heap);
        // The program cannot change a block that it has lost, nor a vtable.
        target.resume();
        let has_threads = target.threads.iter().all(|thread| target.has_record_of(thread));
        if target.cut_off.is_some() || !has_threads || !findings.unchecked.is_empty() {
            findings
                .unchecked
                .push("blocks that only the missing memory points to count as lost".into());
        }

        let mut marks = vec![Mark::default(); snapshot.blocks.len()];
        let mut scan = Scan::new(&snapshot, &mut marks);
        snapshot.roots.iter().for_each(|&word| scan.root(word));
        scan.finish();

        let mut leaks = Self::default();
        let (mut reader, mut types) = (Reader::new(target), CppTypes::new(target));
        let mut groups = FxHashMap::default();
        for (index, mark) in marks.iter().enumerate() {
            let size = snapshot.size(index);
            let (total, indirect) = match mark.kind() {
                Kind::DefinitelyLost => (&mut leaks.definitely_lost, Some(false)),
                Kind::IndirectlyLost { .. } => (&mut leaks.indirectly_lost, Some(true)),
                Kind::PossiblyLost => (&mut leaks.possibly_lost, None),
                Kind::StillReachable => (&mut leaks.still_reachable, None),
            };
            total.add(size);
            let Some(indirect) = indirect else { continue };
            let address = snapshot.starts.get(index);
            let cpp_type = reader.words(address).and_then(|[first]| types.of(Address(first)));
            let group = groups.entry((indirect, size, cpp_type)).or_insert_with(|| Group {
                indirect,
                size,
                cpp_type: cpp_type.map(|index| types.names[index].clone()),
                total: Total::default(),
                addresses: Vec::new(),
                preview: reader
                    .bytes(address, PREVIEW.min(size as usize))
                    .unwrap_or_default()
                    .into(),
            });
            group.total.add(size);
            group.addresses.extend((group.addresses.len() < ADDRESSES).then_some(address));
        }
        leaks.leaks = groups.into_values().collect();
        leaks.leaks.sort_by_key(|group| (Reverse(group.total.bytes), group.addresses[0]));
        (leaks, findings)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        const SHOWN: usize = 20;
        let mut table = Table::new(["", ">", ">", ""]);
        for (name, total, meaning) in [
            ("definitely lost", self.definitely_lost, "nothing points to them"),
            ("indirectly lost", self.indirectly_lost, "only lost blocks point to them"),
            (
                "possibly lost",
                self.possibly_lost,
                "reached only by a pointer into a block's middle",
            ),
            ("still reachable", self.still_reachable, ""),
        ] {
            table.row([&name, &Bytes(total.bytes), &count(total.blocks, "block"), &meaning]);
        }
        table.write(out)?;
        writeln!(out)?;
        if self.leaks.is_empty() {
            return paragraph(
                out,
                "No block is lost for certain. A stale pointer can hide a leak from this scan.",
            );
        }

        writeln!(out, "{BOLD}Lost blocks{BOLD:#}")?;
        let mut table = Table::new([
            ">total",
            ">blocks",
            ">usable size",
            "lost",
            "first at",
            "C++ type, or first bytes",
        ]);
        for group in self.leaks.iter().take(SHOWN) {
            table.row([
                &Bytes(group.total.bytes),
                &Number(group.total.blocks),
                &Bytes(group.size),
                &if group.indirect { "indirectly" } else { "definitely" },
                &Blank(group.addresses.first()),
                &group.cpp_type.clone().unwrap_or_else(|| dump(&group.preview, PREVIEW)),
            ]);
        }
        table.write(out)?;
        match self.leaks.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => {
                writeln!(out, "  and {}, which --json lists", count(more as u64, "lighter group"))
            }
        }
    }
}
