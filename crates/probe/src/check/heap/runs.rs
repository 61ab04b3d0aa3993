//! All the runs, and which of them have cells to give. A thread *claims* all the free cells of a run
//! at once, and so takes the lock seldom.

use core::iter;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use clearheap_alloc::address::Span;
use clearheap_alloc::os::lock::Lock;

use super::class::{self, Class, RUN_LENGTHS};
use super::guard;
use super::run::{Cell, Run, Standing};
use crate::check::memory::{Stock, units};

/// A run is offered once this share of its cells is free.
const WORTH_CLAIMING: usize = 8;
/// Up to this size the heap is small, and can afford wide redzones.
const SMALL_HEAP: usize = 4 << 20;

pub static RUNS: Lock<Runs> = Lock::new(Runs {
    offered: [None; _],
    empty: [None; _],
    closed: [None; _],
    cells: Stock::EMPTY,
    books: Stock::EMPTY,
});
static NEWEST: AtomicPtr<Run> = AtomicPtr::new(core::ptr::null_mut());
static HAS_GROWN: AtomicBool = AtomicBool::new(false);

type List = Option<&'static Run>;

/// A run is not taken off a list when it ceases to belong there, but when it is next met.
pub struct Runs {
    offered: [List; class::COUNT],
    /// For each length, runs that were empty at some time.
    empty: [List; RUN_LENGTHS.len()],
    /// Runs without memory: for each class, and then for large blocks.
    closed: [List; class::COUNT + 1],
    cells: Stock,
    books: Stock,
}

#[inline(always)]
pub fn is_small() -> bool {
    !HAS_GROWN.load(Relaxed)
}

/// Every cell.
pub fn cells() -> impl Iterator<Item = Cell> {
    // SAFETY: it is null or a run, and runs last.
    iter::successors(unsafe { NEWEST.load(Acquire).as_ref() }, |run| run.older).flat_map(Run::cells)
}

fn change<T>(run: &Run, change: impl FnOnce(&mut Standing) -> T) -> T {
    let mut standing = run.standing.get();
    let result = change(&mut standing);
    run.standing.set(standing);
    result
}

fn push(list: &mut List, run: &'static Run) {
    change(run, |standing| standing.next = list.replace(run));
}

fn pop(list: &mut List) -> Option<&'static Run> {
    list.inspect(|run| *list = run.standing.get().next)
}

impl Runs {
    /// A run whose `claimed` bits are the caller's.
    pub fn claim(&mut self, class: Class) -> Option<&'static Run> {
        let run = self.take_offered(class).or_else(|| self.open(class))?;
        for (free, claimed) in run.free.iter().zip(run.claimed) {
            claimed.store(free.load(Relaxed), Relaxed);
            free.store(0, Relaxed);
        }
        change(run, |standing| (standing.free, standing.is_claimed) = (0, true));
        Some(run)
    }

    /// Ends the claim on a run whose claimed cells are all used.
    pub fn unclaim(&mut self, run: &'static Run) {
        run.is_fresh.set(false);
        change(run, |standing| standing.is_claimed = false);
        self.review(run);
    }

    /// Takes back a cell of a shared run.
    #[inline]
    pub fn take_back(&mut self, Cell { run, index }: Cell) {
        let word = &run.free[index / 64];
        word.store(word.load(Relaxed) | 1 << (index % 64), Relaxed);
        change(run, |standing| standing.free += 1);
        self.review(run);
    }

    #[inline]
    fn review(&mut self, run: &'static Run) {
        let (Some(class), standing) = (run.class, run.standing.get()) else { return };
        if standing.is_claimed {
            return;
        }
        if !standing.is_offered && standing.free * WORTH_CLAIMING >= run.cell_count() {
            change(run, |standing| standing.is_offered = true);
            push(&mut self.offered[class.index()], run);
        }
        if standing.free == run.cell_count() && !standing.is_noted_empty {
            let next = self.empty[class.tier()].replace(run);
            change(run, |standing| (standing.is_noted_empty, standing.next_empty) = (true, next));
        }
    }

    fn take_offered(&mut self, class: Class) -> Option<&'static Run> {
        loop {
            let run = pop(&mut self.offered[class.index()])?;
            change(run, |standing| standing.is_offered = false);
            if !run.memory().is_empty() {
                return Some(run);
            }
            push(&mut self.closed[class.index()], run);
        }
    }

    /// Closes an empty run, and returns its memory.
    pub fn take_empty(&mut self, tier: usize) -> Option<Span> {
        loop {
            let run = self.empty[tier]?;
            self.empty[tier] = run.standing.get().next_empty;
            change(run, |standing| standing.is_noted_empty = false);
            if run.standing.get().free == run.cell_count() {
                change(run, |standing| standing.free = 0);
                return Some(run.close());
            }
        }
    }

    fn open(&mut self, class: Class) -> Option<&'static Run> {
        let run = self.take_closed(Some(class))?;
        let used = self.take_empty(class.tier());
        run.is_fresh.set(used.is_none());
        let Some(memory) = used.or_else(|| self.map(class.tier())) else {
            push(&mut self.closed[class.index()], run);
            return None;
        };
        run.open_shared(class, memory);
        for (first, word) in (0..).step_by(64).zip(run.free) {
            word.store(u64::MAX >> (first + 64_usize).saturating_sub(run.cell_count()), Relaxed);
        }
        Some(run)
    }

    fn map(&mut self, tier: usize) -> Option<Span> {
        // Large cells are often left partly untouched, so they do not come from the stock, which
        // has huge pages.
        let (len, before) = (RUN_LENGTHS[tier], self.cells.mapped());
        let memory = if tier == 0 { self.cells.take(len) } else { units::map(len, units::UNIT) }?;
        if self.cells.mapped() > before.max(SMALL_HEAP) {
            HAS_GROWN.store(true, Relaxed);
            guard::expect_dense(memory);
        }
        guard::watch(memory);
        Some(memory)
    }

    /// A run without memory.
    pub fn take_closed(&mut self, class: Option<Class>) -> Option<&'static Run> {
        pop(&mut self.closed[class.map_or(class::COUNT, Class::index)]).or_else(|| {
            // SAFETY: it is null or a run, and runs last.
            let older = unsafe { NEWEST.load(Relaxed).as_ref() };
            let run = Run::new(class, older, &mut self.books)?;
            NEWEST.store(core::ptr::from_ref(run).cast_mut(), Release);
            Some(run)
        })
    }

    /// Takes back a large run that has been closed.
    pub fn take_back_large(&mut self, run: &'static Run) {
        push(&mut self.closed[class::COUNT], run);
    }

    /// Zeroed memory that lasts, aligned to 64 bytes.
    pub fn take_books(&mut self, len: usize) -> Option<Span> {
        self.books.take(len.next_multiple_of(64))
    }
}
