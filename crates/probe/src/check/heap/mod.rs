//! The checker's heap. Unlike clearheap's own, it keeps nothing in or between the blocks, and can
//! name the block at any address, freed ones too.
//!
//! ```text
//!         claim            allocate           retire            age              take back
//! free ──────────▶ claimed ────────▶ in use ─────────▶ young ────────▶ old ──────────────▶ free
//!                                                      └── quarantine ───┘
//! ```

mod census;
mod class;
pub mod guard;
mod large;
mod moving;
mod quarantine;
mod run;
mod runs;

use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::os::lock::RawLock;
use clearheap_malloc::Family;
use clearheap_wire::check::Level;

use self::census::Census;
use self::class::Class;
use self::quarantine::{Batch, QUARANTINE};
pub use self::run::{Cell, Origin, Tenant};
use self::run::{MAX_LEAD, Run};
use self::runs::RUNS;
pub use self::runs::{cells, trim};
use super::memory::HUGE_PAGE;
use super::settings;

/// In the order in which they are taken.
pub fn locks() -> [&'static RawLock; 2] {
    [&QUARANTINE.raw, &RUNS.raw]
}

/// What is asked of the heap.
#[derive(Clone, Copy)]
pub struct Request {
    pub size: usize,
    pub align: usize,
    pub family: Family,
    pub origin: Origin,
    /// Whether the block is likely to grow.
    pub grows: bool,
}

/// One thread's part of the heap. All zeroes are a fresh one.
pub struct Cache {
    batch: Option<&'static mut Batch>,
    claims: [Claim; class::COUNT],
    census: Census,
}

struct Claim {
    run: Option<&'static Run>,
    /// The rest of one word of the run's claimed bits, and the number of the next.
    bits: u64,
    next_word: usize,
}

/// The redzones before and after a block. The next cell's lead is a redzone too.
#[inline(always)]
fn redzones(size: usize) -> (usize, usize) {
    let lead = match size {
        4096.. => 128,
        _ if size >= 512 || runs::is_small() => 64,
        128.. => 32,
        _ => 16,
    };
    match settings::level() {
        // A pointer past a block's end must not be one to the next block.
        Level::Leaks => (0, 1),
        Level::Contents => (lead, 16),
        Level::Accesses => (lead, usize::from(size == 0)),
    }
}

/// What a freed block counts for in the quarantine.
#[inline(always)]
fn weight(cell: Cell, block: Span) -> usize {
    /// A record, a place in a batch, and about as much shadow.
    const BOOKS: usize = 32;
    match block.len() {
        // What surrounds a small block takes much of its memory.
        ..1024 => cell.span().len() + BOOKS,
        // Of a large one only the shadow is left, and addresses are plentiful where there is one.
        size if cell.run.class.is_none() && settings::get().shadow.is_some() => size / 8,
        size => size,
    }
}

impl Cache {
    /// A block of zeros: stale pointers in it would hide leaks.
    #[inline(always)]
    pub fn allocate(&mut self, request: Request) -> Option<Address> {
        let Request { size, align, family, origin, .. } = request;
        let (lead, tail) = redzones(size);
        let longest_lead = lead.saturating_add(align.saturating_sub(ALIGN));
        let bytes = size.saturating_add(longest_lead).saturating_add(tail);
        let is_brief = self.census.add(origin.stack);
        if bytes > class::LARGEST || longest_lead > MAX_LEAD {
            return large::allocate(request);
        }
        let class = Class::of(bytes);
        let is_mobile = !runs::is_small() && moving::is_worthwhile();
        let cell = self.take(if is_mobile { class.mobile(is_brief) } else { class })?;
        let block = Span::at((cell.span().start + lead).align_up(align), size);
        if !cell.run.is_fresh.get() {
            // SAFETY: the cell is this thread's, and ends at a multiple of 16.
            unsafe { zero(Span::at(block.start, size.next_multiple_of(16))) };
        }
        guard::admit(cell, block, 0);
        cell.admit(block, family, origin);
        Some(block.start)
    }

    #[inline(always)]
    fn take(&mut self, class: Class) -> Option<Cell> {
        let claim = &mut self.claims[class.index()];
        if claim.bits == 0 {
            claim.refill(class)?;
        }
        let index = (claim.next_word - 1) * 64 + claim.bits.trailing_zeros() as usize;
        claim.bits &= claim.bits - 1;
        let run = claim.run?;
        if claim.bits != 0 {
            let next = run.cell(index / 64 * 64 + claim.bits.trailing_zeros() as usize);
            next.prefetch();
            guard::prefetch(next.span().end - 1);
        }
        Some(run.cell(index))
    }

    /// Puts a block that has been [dismissed](Cell::dismiss) in quarantine. `inspect` sees each cell
    /// that leaves it in turn, if the level is [`Level::Contents`].
    #[inline(always)]
    pub fn retire(&mut self, cell: Cell, tenant: &Tenant, inspect: impl FnMut(Cell)) {
        let block = tenant.span;
        self.census.remove(tenant.allocated.stack);
        if block.len() >= HUGE_PAGE {
            large::note_filling(block, tenant.allocated);
        }
        guard::dismiss(cell, block);
        let weight = weight(cell, block);
        if self.batch.is_none() {
            self.batch = QUARANTINE.lock().empty_batch();
        }
        // With no memory even for a batch, the cell is lost.
        if self.batch.as_mut().is_some_and(|batch| batch.add(cell, weight)) {
            self.flush((settings::get().options.quarantine_kib as usize) << 10, inspect);
        }
    }

    /// Hands the batch over, and lets out all that has `weight` behind it.
    #[inline(never)]
    pub fn flush(&mut self, weight: usize, mut inspect: impl FnMut(Cell)) {
        let mut quarantine = QUARANTINE.lock();
        self.batch.take().into_iter().for_each(|batch| quarantine.push(batch));
        while let Some(batch) = quarantine.pop(weight, age) {
            drop(quarantine);
            if settings::level() == Level::Contents {
                batch.cells().for_each(&mut inspect);
            }
            for cell in batch.cells() {
                if cell.run.class.is_some() {
                    runs::take_back(cell);
                } else {
                    large::take_back(cell.run);
                }
            }
            quarantine = QUARANTINE.lock();
            quarantine.keep_spare(batch);
        }
        self.batch = quarantine.empty_batch();
    }
}

/// Notes that the blocks of a batch need their bytes no longer.
fn age(batch: &Batch) {
    if moving::is_worthwhile() {
        let mut runs = RUNS.lock();
        batch.cells().for_each(|cell| runs.age(cell.run));
    }
}

impl Claim {
    #[inline(never)]
    fn refill(&mut self, class: Class) -> Option<()> {
        while self.bits == 0 {
            if let Some(word) = self.run.and_then(|run| run.claimed.get(self.next_word)) {
                (self.bits, self.next_word) = (word.load(Relaxed), self.next_word + 1);
            } else {
                let mut runs = RUNS.lock();
                self.run.take().into_iter().for_each(|run| runs.unclaim(run));
                (self.run, self.next_word) = (Some(runs.claim(class)?), 0);
            }
        }
        Some(())
    }
}

/// Resizes a block in use where it is, if it should be.
///
/// A block that moves exposes stale pointers to it, so one stays only if nothing watches for those,
/// or if it is large and grows by so little that moving it each time would take quadratic time.
#[inline]
pub fn resize(cell: Cell, old: Span, size: usize, origin: Origin) -> bool {
    let (room, is_large) = (cell.span().end - old.start, cell.run.class.is_none());
    let fits = size < room.saturating_sub(if is_large { large::REDZONE } else { 0 });
    let stays = match settings::level() {
        Level::Leaks => size >= room / 2,
        _ => is_large && (old.len().max(1)..old.len() + old.len() / 64).contains(&size),
    };
    if fits && stays {
        let block = Span::at(old.start, size);
        if is_large {
            guard::watch(Span::at(
                old.end.align_up(8),
                size.saturating_sub(old.len()) + large::REDZONE - 8,
            ));
        }
        // SAFETY: these bytes lie in the block, which is the caller's.
        unsafe { Span { start: old.end, end: block.end }.fill(0) };
        guard::admit(cell, block, old.len());
        cell.admit(block, Family::Malloc, origin);
    }
    fits && stays
}

/// # Safety
/// `span` may be written, and starts and ends at multiples of 16.
#[inline(always)]
unsafe fn zero(span: Span) {
    // SAFETY: the caller's promise. A short span is the first and the last `n` of its bytes.
    unsafe {
        let ends = |n| [span.start, span.end - n].map(|at| at.as_ptr::<u8>().write_bytes(0, n));
        match span.len() {
            16..=32 => ends(16),
            33..=64 => ends(32),
            65..=128 => ends(64),
            _ => [span.fill(0); 2],
        };
    }
}
