//! Each thread's cache: an ordinary chunk, which a thread-local variable of libc's points to.
//!
//! ```text
//!  | a counter for each bin | a head for each bin |
//! ```

use std::collections::BTreeSet;

use super::Glibc;
use super::state::Field;
use crate::address::Address;
use crate::heap::SizeWord;
use crate::target::{Machine, Reader, Target};

/// The bins that hold one size each. Those after them, from 2.42, hold ranges.
pub(super) const SMALL_BINS: usize = 64;

#[derive(Clone, Copy)]
struct Layout {
    counter_size: usize,
    bins: usize,
    /// A counter holds the room that is left, not the number of chunks.
    counts_down: bool,
}

/// From 2.26, from 2.30 and from 2.42.
const LAYOUTS: [Layout; 3] = [
    Layout { counter_size: 1, bins: SMALL_BINS, counts_down: false },
    Layout { counter_size: 2, bins: SMALL_BINS, counts_down: false },
    Layout { counter_size: 2, bins: SMALL_BINS + 12, counts_down: true },
];

pub(super) struct Tcache {
    pub thread: u32,
    pub block: Address,
    pub bins: Vec<TcacheBin>,
}

pub(super) struct TcacheBin {
    /// It points to a block, not to a header.
    pub head: Field,
    pub count: u64,
}

/// The variable lies at the same offset from every thread pointer. Of the offsets that could be
/// libc's, it is the one that leads to the most convincing tcaches.
pub(super) fn find(target: &Target, glibc: &mut Glibc) -> Vec<Tcache> {
    let unknown = target.threads.iter().filter(|thread| !target.has_record_of(thread));
    let unchecked = unknown.map(|thread| {
        let id = thread.id;
        format!(
            "the storage of thread {id} is missing, so the chunks in its tcache count as in use"
        )
    });
    glibc.findings.unchecked.extend(unchecked);
    if target.threads.is_empty() {
        glibc
            .findings
            .unchecked
            .push("the threads are unknown, so chunks in tcaches count as in use".into());
    }

    let offsets = offsets(target, glibc);
    let mut found: Vec<Vec<Tcache>> = offsets.iter().map(|_| Vec::new()).collect();
    let mut reader = Reader::new(target);
    for thread in &target.threads {
        let Some(thread_pointer) = thread.thread_pointer else { continue };
        for (&offset, found) in offsets.iter().zip(&mut found) {
            let block = reader.words(thread_pointer + offset as u64).map(|[block]| Address(block));
            found.extend(block.and_then(|block| read(target, glibc, thread.id, block)));
        }
    }
    // Zeros would pass for an empty tcache, so a bin that holds a chunk weighs far more.
    let evidence = |bin: &TcacheBin| match (bin.count, bin.head.value) {
        (0, Address::NULL) => 1,
        (1.., head) if glibc.part(head).is_some() => 100,
        _ => 0,
    };
    let score =
        |tcaches: &Vec<Tcache>| tcaches.iter().flat_map(|t| &t.bins).map(evidence).sum::<u64>();
    found.into_iter().filter(|tcaches| score(tcaches) > 0).max_by_key(score).unwrap_or_default()
}

/// A shared libc keeps the offsets of its thread-local variables in its GOT, just below its data.
/// In a static program they are part of the code, but all lie close to the thread pointer.
fn offsets(target: &Target, glibc: &Glibc) -> BTreeSet<i64> {
    const CLOSE: i64 = 4 << 10;
    const FARTHEST: i64 = 64 << 20;
    let word = target.word_size();
    let direction = if target.machine == Machine::Aarch64 { 1 } else { -1 };
    let main_arena = glibc.arenas[0].span.start;
    let is_static =
        |module: &crate::target::Module| module.span.contains(main_arena) && !module.is_libc();
    if target.modules().iter().any(is_static) {
        return (1..=CLOSE / word as i64).map(|words| direction * words * word as i64).collect();
    }

    let mut offsets = BTreeSet::new();
    let below = target.mapping(main_arena).and_then(|data| target.mapping(data.span.start - 1));
    let got = below.map_or(main_arena, |relro| relro.span.start).to(main_arena);
    Reader::new(target).scan(got, |_, value| {
        let offset = if word == 4 { i64::from(value as i32) } else { value as i64 };
        if (1..FARTHEST).contains(&offset.saturating_mul(direction)) && value.is_multiple_of(word) {
            offsets.insert(offset);
        }
    });
    offsets
}

fn read(target: &Target, glibc: &Glibc, thread: u32, block: Address) -> Option<Tcache> {
    let format = glibc.format;
    let chunk = format.chunk(block);
    glibc.part(chunk.0).filter(|_| format.is_aligned(chunk))?;
    let size = SizeWord(target.word(format.size_field(chunk))?).size();
    let struct_size =
        |layout: Layout| (layout.bins * (layout.counter_size + format.word as usize)) as u64;
    // A chunk keeps a remainder that is too small to split off, and 2.43 may ask for a step more.
    let fits = |&layout: &Layout| {
        size.wrapping_sub(format.size_for(struct_size(layout))) <= 2 * format.align
    };
    let layout = LAYOUTS.into_iter().find(fits)?;

    let bytes = target.bytes(block.span(struct_size(layout)))?;
    let (counters, heads) = bytes.split_at(layout.bins * layout.counter_size);
    let bin = |(index, counter): (usize, &[u8])| {
        let counter = counter.iter().rev().fold(0, |sum, &byte| sum << 8 | u16::from(byte));
        let limit = glibc.parameters.tcache_count as u16;
        let at = block + counters.len() as u64 + index as u64 * format.word;
        TcacheBin {
            head: Field { at, value: Address(target.machine.word(heads, index)) },
            count: if layout.counts_down { limit.wrapping_sub(counter) } else { counter }.into(),
        }
    };
    Some(Tcache {
        thread,
        block,
        bins: counters.chunks(layout.counter_size).enumerate().map(bin).collect(),
    })
}
