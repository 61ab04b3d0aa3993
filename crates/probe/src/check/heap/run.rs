//! Runs, their cells, and the record of each cell's block.
//!
//! ```text
//! memory   | margin | lead  block  slack | lead  block   slack | …  | margin |
//!                   └────── cell ────────┘
//! books    | Run | free bits | claimed bits | a record for each cell |
//! ```
//!
//! The books lie apart, where no overflow or underflow can reach them, and are never unmapped.

use core::cell::Cell as Var;
use core::slice;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicIsize, AtomicU16, AtomicU32, AtomicU64};

use clearheap_alloc::address::{Address, Span};
use clearheap_malloc::Family;

use super::class::{Class, RUN_LENGTHS};
use crate::check::memory::{Stock, units};
use crate::check::stacks::StackId;
use crate::check::{machine, threads};

/// What is left free at each end of a shared run.
const MARGIN: usize = 128;
/// A cell's number is its offset times a reciprocal, shifted by this.
const PRECISION: u32 = 40;

/// The longest lead that a record can hold.
pub const MAX_LEAD: usize = 16 * ((1 << 12) - 1);

/// What each call reads comes first, and fills one line of the processor's cache.
#[repr(C)]
pub struct Run {
    /// It changes only while no unit is labelled with the run.
    layout: Var<Layout>,
    reciprocal: usize,
    records: &'static [Record],
    /// `None` if it holds one large block.
    pub class: Option<Class>,
    /// Whether the claimed cells hold zeros. Guarded as they are.
    pub is_fresh: Var<bool>,
    /// It changes as the layout does.
    memory: Var<Span>,
    /// The run that was made before it.
    pub older: Option<&'static Run>,
    /// Guarded by the heap's lock.
    pub standing: Var<Standing>,
    /// The cells that nobody has. Any thread may add one; taking them needs the heap's lock.
    free: &'static [AtomicU64],
    /// Their number. A cell is counted after it is added, so this can fall below zero for a moment.
    free_count: AtomicIsize,
    /// The cells that the thread which has claimed the run is yet to use.
    pub claimed: &'static [AtomicU64],
}

const _: () = assert!(core::mem::offset_of!(Run, memory) == 64);

// SAFETY: each field that changes says what guards it.
unsafe impl Sync for Run {}

#[derive(Clone, Copy, Default)]
struct Layout {
    first: Address,
    cell: usize,
    /// A large block is too large for a record, which counts from these.
    lead: usize,
    size: usize,
}

/// Where a run is in the heap's lists.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// At most this many cells need their bytes: those that are claimed, in use or young.
    pub needed: usize,
    /// Whether its pages have moved to another run.
    pub is_hollow: bool,
    pub is_claimed: bool,
    pub is_offered: bool,
    pub is_noted_empty: bool,
    pub is_noted_idle: bool,
    pub next: Option<&'static Run>,
    pub next_empty: Option<&'static Run>,
    pub next_idle: Option<&'static Run>,
}

/// What is known of a cell's latest block. All zeroes say that it has had none.
struct Record {
    /// `size: 18, lead / 16: 12, family: 2`
    shape: AtomicU32,
    allocated: AtomicU32,
    /// 0 while the block is in use, or from [`StackId::LIMIT`] up once a scan has numbered it.
    freed: AtomicU32,
    threads: [AtomicU16; 2],
}

/// Who made a call, and from where.
#[derive(Clone, Copy)]
pub struct Origin {
    pub stack: StackId,
    pub thread: u16,
}

/// A cell's latest block.
#[derive(Clone, Copy)]
pub struct Tenant {
    pub span: Span,
    pub family: Family,
    pub allocated: Origin,
    pub freed: Option<Origin>,
}

impl Run {
    /// One that has no memory yet.
    pub fn new(
        class: Option<Class>,
        older: Option<&'static Self>,
        books: &mut Stock,
    ) -> Option<&'static Self> {
        let cells =
            class.map_or(1, |class| (RUN_LENGTHS[class.tier()] - 2 * MARGIN) / class.size());
        let words = cells.div_ceil(64);
        let head = size_of::<Self>().next_multiple_of(16);
        let len = head + 2 * words * size_of::<u64>() + cells * size_of::<Record>();
        let place = books.take(len.next_multiple_of(64))?.start;
        // SAFETY: the parts lie apart in zeroed memory that lasts, and zeroes are valid atomics.
        unsafe {
            let bits = slice::from_raw_parts((place + head).as_ptr::<AtomicU64>(), 2 * words);
            place.as_ptr::<Self>().write(Self {
                layout: Var::default(),
                reciprocal: class.map_or(0, |class| (1 << PRECISION) / class.size() + 1),
                records: slice::from_raw_parts(bits.as_ptr_range().end.cast(), cells),
                class,
                is_fresh: Var::new(true),
                memory: Var::default(),
                older,
                standing: Var::default(),
                free: &bits[..words],
                free_count: AtomicIsize::new(0),
                claimed: &bits[words..],
            });
            Some(&*place.as_ptr())
        }
    }

    /// The run that has `address`.
    #[inline(always)]
    pub fn at(address: Address) -> Option<&'static Self> {
        let word = units::word(address);
        // SAFETY: `open` puts no other words there.
        (word > units::BOOKS).then(|| unsafe { &*Address(word).as_ptr() })
    }

    pub fn memory(&self) -> Span {
        self.memory.get()
    }

    pub fn cell_count(&self) -> usize {
        self.records.len()
    }

    pub fn free_count(&self) -> usize {
        self.free_count.load(Acquire).max(0) as usize
    }

    /// Makes the free cells the claimed ones, and returns their number.
    pub fn claim(&self) -> usize {
        let mut count = 0;
        for (free, claimed) in self.free.iter().zip(self.claimed) {
            let bits = free.swap(0, Acquire);
            claimed.store(bits, Relaxed);
            count += bits.count_ones() as usize;
        }
        self.free_count.fetch_sub(count as isize, Relaxed);
        count
    }

    /// Gives a shared run its memory, with all cells free.
    pub fn open_shared(&'static self, class: Class, memory: Span) {
        for (first, word) in (0..).step_by(64).zip(self.free) {
            word.store(u64::MAX >> (first + 64_usize).saturating_sub(self.cell_count()), Relaxed);
        }
        self.free_count.store(self.cell_count() as isize, Relaxed);
        let first = memory.start + MARGIN;
        self.open(memory, Layout { first, cell: class.size(), ..Layout::default() });
    }

    /// Gives a large run its memory, in which `block` will lie.
    pub fn open_large(&'static self, memory: Span, block: Span) {
        let (lead, size) = (block.start - memory.start, block.len());
        self.open(memory, Layout { first: memory.start, cell: memory.len(), lead, size });
    }

    fn open(&'static self, memory: Span, layout: Layout) {
        self.layout.set(layout);
        self.memory.set(memory);
        units::label(memory, Address::of(self).0);
    }

    /// Takes its memory away, and forgets its blocks.
    pub fn close(&self) -> Span {
        units::label(self.memory(), units::BOOKS);
        self.records.iter().for_each(|record| record.shape.store(0, Relaxed));
        self.free_count.store(0, Relaxed);
        self.layout.take();
        self.memory.take()
    }

    #[inline(always)]
    pub fn cell(&'static self, index: usize) -> Cell {
        Cell { run: self, index }
    }

    pub fn cells(&'static self) -> impl Iterator<Item = Cell> {
        (0..if self.memory().is_empty() { 0 } else { self.cell_count() })
            .map(|index| self.cell(index))
    }
}

/// The place of one block.
#[derive(Clone, Copy)]
pub struct Cell {
    pub run: &'static Run,
    pub index: usize,
}

/// A cell in one word: `run: 48, index: 16`. Zero is none.
#[derive(Clone, Copy)]
pub struct PackedCell(usize);

impl PackedCell {
    #[inline(always)]
    pub fn unpack(self) -> Option<Cell> {
        // SAFETY: it is null or a run, and runs last.
        let run: &Run = unsafe { Address(self.0 >> 16).as_ptr::<Run>().as_ref() }?;
        Some(run.cell(self.0 & 0xffff))
    }
}

impl Cell {
    #[inline(always)]
    pub fn pack(self) -> PackedCell {
        PackedCell(Address::of(self.run).0 << 16 | self.index)
    }

    /// The cell that has `address`, or the nearest if that is in a margin.
    #[inline(always)]
    pub fn at(address: Address) -> Option<Self> {
        let run = Run::at(address)?;
        let offset = address.0.saturating_sub(run.layout.get().first.0);
        Some(run.cell((offset.wrapping_mul(run.reciprocal) >> PRECISION).min(run.cell_count() - 1)))
    }

    #[inline(always)]
    pub fn span(self) -> Span {
        let Layout { first, cell, .. } = self.run.layout.get();
        Span::at(first + self.index * cell, cell)
    }

    #[inline(always)]
    fn record(self) -> &'static Record {
        &self.run.records[self.index]
    }

    /// Starts to fetch its record, which is seldom in the processor's cache.
    #[inline(always)]
    pub fn prefetch(self) {
        machine::prefetch(Address::of(self.record()));
    }

    #[inline(always)]
    pub fn tenant(self) -> Option<Tenant> {
        let (record, layout) = (self.record(), self.run.layout.get());
        let shape = record.shape.load(Acquire) as usize;
        let family = [None, Some(Family::Malloc), Some(Family::New), Some(Family::NewArray)];
        let start = self.span().start + layout.lead + (shape >> 2 & 0xfff) * 16;
        let origin = |stack, which: usize| Origin {
            stack: StackId(stack),
            thread: record.threads[which].load(Relaxed),
        };
        let freed = record.freed.load(Relaxed);
        Some(Tenant {
            family: family[shape % 4]?,
            span: Span::at(start, layout.size + (shape >> 14)),
            allocated: origin(record.allocated.load(Relaxed), 0),
            freed: (1..StackId::LIMIT).contains(&freed).then(|| origin(freed, 1)),
        })
    }

    /// Its block, if that is in use.
    #[inline(always)]
    pub fn live(self) -> Option<Tenant> {
        self.tenant().filter(|tenant| tenant.freed.is_none())
    }

    /// Notes a block that lies in the cell. Of a large one, only the size may differ from before.
    #[inline(always)]
    pub fn admit(self, block: Span, family: Family, origin: Origin) {
        let (record, mut layout) = (self.record(), self.run.layout.get());
        if self.run.class.is_none() {
            layout.size = block.len();
            self.run.layout.set(layout);
        }
        let (lead, size) =
            (block.start - self.span().start - layout.lead, block.len() - layout.size);
        record.allocated.store(origin.stack.0, Relaxed);
        record.freed.store(0, Relaxed);
        record.threads[0].store(origin.thread, Relaxed);
        record.shape.store((size << 14 | (lead / 16) << 2 | (family as usize + 1)) as u32, Release);
    }

    /// Notes that its block is freed. False if another thread has just done so.
    #[inline(always)]
    pub fn dismiss(self, origin: Origin) -> bool {
        let record = self.record();
        record.threads[1].store(origin.thread, Relaxed);
        // A swap would wait for all earlier stores, many of which miss the cache.
        if threads::is_alone() {
            record.freed.store(origin.stack.0, Relaxed);
            return true;
        }
        !(1..StackId::LIMIT).contains(&record.freed.swap(origin.stack.0, Relaxed))
    }

    /// Makes it a free cell of its shared run, and returns how many that has now.
    #[inline(always)]
    pub fn release(self) -> usize {
        self.run.free[self.index / 64].fetch_or(1 << (self.index % 64), Release);
        (self.run.free_count.fetch_add(1, AcqRel) + 1).max(0) as usize
    }

    /// Gives a block in use its number in a scan.
    pub fn set_number(self, number: u32) {
        let numbered =
            |old| (!(1..StackId::LIMIT).contains(&old)).then_some(StackId::LIMIT | number);
        let _ = self.record().freed.fetch_update(Relaxed, Relaxed, numbered);
    }

    #[inline(always)]
    pub fn number(self) -> Option<u32> {
        self.record().freed.load(Relaxed).checked_sub(StackId::LIMIT)
    }
}
