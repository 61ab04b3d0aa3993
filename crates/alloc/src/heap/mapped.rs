//! Chunks with a mapping of their own.
//!
//! ```text
//!  | padding | prev_size: the padding | size, IS_MMAPPED | block ...  up to the mapping's end |
//! ```
//!
//! A table outside the mappings lists them, so a header is never believed on its own word.

use super::Heap;
use super::allocate::Zeros;
use crate::address::{Address, Block, Span};
use crate::arena::hole::Request;
use crate::chunk::{self, Chunk, HEADER, SizeWord, WORD};
use crate::fault::{Fault, Misuse};
use crate::observer::{Observer, Step, observe};
use crate::os::{self, System};
use crate::parts::ledger::{Balance, MAX_SLACK};
use crate::parts::pool::Pool;
use crate::parts::relaxed::Word;
use crate::parts::table::{Entry, Link, Table};
use crate::setting::Setting;

/// The most that one free raises the threshold to, as in glibc. A larger mapping is a *giant*.
const MAX_THRESHOLD: usize = 32 << 20;
/// So many giants, each freed within so many milliseconds of the last, raise it further: a program
/// that makes one for each step of its work would spend much of that on fresh pages.
const GIANT_STREAK: usize = 4;
const GIANT_INTERVAL: usize = 1000;
/// The threshold doubles with each so many mappings, as the kernel allows only some 65,000.
const MAPPINGS_PER_DOUBLING: usize = 64;
/// It does so sooner for blocks that the program fills, which side by side can have huge pages.
const DENSE_MAPPINGS_PER_DOUBLING: usize = 4;

/// What decides which requests are mapped. It is read with no lock.
pub(super) struct Threshold {
    /// The largest mapping that has been freed: a size that comes and goes is cheaper in an arena.
    freed: Word,
    mappings: Word,
    /// How many giants have been freed in a row, and when the last was.
    giants: Word,
    last_giant: Word,
}

impl Threshold {
    pub const fn new() -> Self {
        let [freed, mappings, giants, last_giant] = [const { Word::zero() }; _];
        Self { freed, mappings, giants, last_giant }
    }

    fn note_freed(&self, len: usize, system: &impl System) {
        let is_repeated = || {
            let now = system.now() as usize;
            let is_soon = now.wrapping_sub(self.last_giant.get()) < GIANT_INTERVAL;
            self.last_giant.set(now);
            self.giants.set(if is_soon { self.giants.get() + 1 } else { 1 });
            self.giants.get() >= GIANT_STREAK
        };
        if len > self.freed.get() && (len <= MAX_THRESHOLD || len <= MAX_SLACK && is_repeated()) {
            self.freed.set(len);
        }
    }
}

#[repr(C)]
pub(crate) struct Mappings {
    pub count: usize,
    pub bytes: usize,
    pub peak_count: usize,
    pub peak_bytes: usize,
    /// The block that was freed last, to tell a second free of it.
    last_freed: Address,
    pub pool: Pool,
    /// From each block to its mapping.
    pub table: Table<Span>,
}

// SAFETY: the table's entries lie in the pool, and both go with the value.
unsafe impl Send for Mappings {}

impl Mappings {
    pub const fn new() -> Self {
        Self {
            count: 0,
            bytes: 0,
            peak_count: 0,
            peak_bytes: 0,
            last_freed: Address(0),
            pool: Pool::new(),
            table: Table::new(),
        }
    }
}

const ENTRY: usize = size_of::<Entry<Span>>();

fn mapping_of(chunk: Chunk) -> Span {
    Span { start: chunk.address() - chunk.prev_size(), end: chunk.span().end }
}

impl<S: System, O: Observer> Heap<S, O> {
    /// Whether a request that no free memory fits should get its own mapping.
    #[inline]
    pub(super) fn deserves_mapping(&self, request: Request, wants_zeros: bool) -> bool {
        let least = self.settings.or_default(Setting::MmapThreshold);
        if request.sure_size() < least {
            return false;
        }
        let (freed, mappings) = (self.threshold.freed.get(), self.threshold.mappings.get());
        // A giant of zeros is often a table that stays sparse, and an arena would have to clear it.
        let freed = if wants_zeros { freed.min(MAX_THRESHOLD) } else { freed };
        let is_dense = !wants_zeros && self.has_seen_dense();
        let step = if is_dense { DENSE_MAPPINGS_PER_DOUBLING } else { MAPPINGS_PER_DOUBLING };
        let doubled = least.saturating_mul(1 << (mappings / step).min(u16::BITS as usize));
        // A mapping sheds its padding, so what was freed is compared with the size without it.
        mappings < self.settings.mmap_max()
            && (self.settings.fixes_mmap_threshold()
                || request.size.max(request.align) > freed && request.sure_size() >= doubled)
    }

    #[inline(never)]
    pub(super) fn map_chunk(&self, request: Request, zeros: &mut Zeros) -> Option<Chunk> {
        let entry = self.mappings.lock().pool.take(&self.system, ENTRY)?;
        // No neighbour lends it a word.
        let mapped =
            os::map_aligned(&self.system, Address(0), request.size + WORD, request.align, HEADER);
        let Some((start, mapping)) = mapped else {
            // SAFETY: it was taken just now.
            unsafe { self.mappings.lock().pool.give(entry, ENTRY) };
            return None;
        };
        observe!(Step::Mapped { block: start + HEADER, mapping });
        let chunk = self.list_mapping(start, mapping, Some(entry));
        // After the header is written, so that it alone takes no huge page.
        self.advise_mapping(mapping, zeros.are_wanted);
        zeros.clean = mapping;
        Some(chunk)
    }

    #[inline(never)]
    pub(super) fn unmap_chunk(&self, chunk: Chunk) {
        let mapping = mapping_of(chunk);
        if let Some(entry) = self.unlist_mapping(chunk) {
            // SAFETY: it has left the table.
            unsafe { self.mappings.lock().pool.give(entry, ENTRY) };
        }
        self.threshold.note_freed(mapping.len(), &self.system);
        // SAFETY: the program has given the block up. The kernel refuses to split a mapping when it
        // has too many; then the memory can still go.
        let _ = unsafe { self.system.unmap(mapping) || self.system.purge(mapping) };
        observe!(Step::Unmapped(mapping));
    }

    /// Resizes a mapped chunk by `mremap`, unless that could spoil its alignment or it would waste
    /// most of a page.
    #[inline(never)]
    pub(super) fn remap_chunk(&self, chunk: Chunk, size: usize, align: usize) -> Option<Block> {
        let (old, padding, page) = (mapping_of(chunk), chunk.prev_size(), self.system.page_size());
        let len = (padding + chunk::size_for(size) + WORD).next_multiple_of(page);
        if len == old.len() {
            return Some(chunk.block());
        }
        if align > page || size < page {
            return None;
        }
        // It leaves the table first: once it has moved, another mapping may take its address.
        let entry = self.unlist_mapping(chunk);
        // SAFETY: the program uses only the block that is returned.
        let new = unsafe { self.system.remap(old, len) }.map(|start| Span::at(start, len));
        let mapping = new.unwrap_or(old);
        let block = self.list_mapping(mapping.start + padding, mapping, entry).block();
        let new = new?;
        self.advise_grown(new, old.len());
        observe!(Step::Remapped { old, new });
        Some(block)
    }

    /// Writes the header of the chunk at `start`, and enters it in the table.
    fn list_mapping(&self, start: Address, mapping: Span, entry: Link<Span>) -> Chunk {
        // SAFETY: the heap owns the mapping, and `start` is a header below an aligned block.
        let chunk = unsafe { Chunk::at(start) };
        chunk.set_prev_size(start - mapping.start);
        chunk.set_word(mapping.end - start, SizeWord::IS_MMAPPED);
        let mappings = &mut *self.mappings.lock();
        if let Some(entry) = entry {
            // SAFETY: the entry is the caller's to fill, and goes back to the pool only once removed.
            unsafe {
                (&raw mut (*entry.as_ptr()).value).write(mapping);
                mappings.table.insert(chunk.block().address(), entry);
            }
        }
        self.count_mapping(mappings, 1, mapping.len() as isize);
        chunk
    }

    fn unlist_mapping(&self, chunk: Chunk) -> Link<Span> {
        let mappings = &mut *self.mappings.lock();
        self.count_mapping(mappings, -1, -(mapping_of(chunk).len() as isize));
        mappings.last_freed = chunk.block().address();
        mappings.table.remove(mappings.last_freed)
    }

    fn count_mapping(&self, mappings: &mut Mappings, count: isize, bytes: isize) {
        mappings.count = mappings.count.wrapping_add_signed(count);
        mappings.bytes = mappings.bytes.wrapping_add_signed(bytes);
        mappings.peak_count = mappings.peak_count.max(mappings.count);
        mappings.peak_bytes = mappings.peak_bytes.max(mappings.bytes);
        self.threshold.mappings.set(mappings.count);
        self.post(Balance { used: bytes, idle: 0, resident: bytes });
    }

    /// The chunk of `block`, if that has a mapping of its own.
    pub(super) fn mapped_chunk(&self, block: Block) -> Result<Option<Chunk>, Fault> {
        let Some(&mapping) = self.mappings.lock().table.get(block.address()) else {
            return Ok(None);
        };
        // SAFETY: the table lists only blocks that follow a header.
        let chunk = unsafe { Chunk::of(block) };
        let is_sound =
            mapping_of(chunk) == mapping && chunk.word().0 - chunk.size() == SizeWord::IS_MMAPPED;
        if is_sound { Ok(Some(chunk)) } else { Err(chunk.fault(Misuse::CorruptHeader)) }
    }

    /// What is wrong with freeing `address`, which is in no arena and no mapped chunk's block.
    #[cold]
    pub(super) fn misuse_outside_arenas(&self, address: Address) -> Misuse {
        let mappings = self.mappings.lock();
        if mappings.table.values().any(|mapping| mapping.contains(address)) {
            Misuse::InteriorPointer
        } else if address == mappings.last_freed {
            Misuse::DoubleFree
        } else {
            Misuse::InvalidPointer
        }
    }
}
