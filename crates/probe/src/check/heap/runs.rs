//! All the runs, and which of them have cells to give. A thread *claims* all the free cells of a run
//! at once, and so takes the lock seldom.
//!
//! A run is *idle* if it has only free cells and old freed blocks. Its pages can then move to a run
//! that has none, which leaves it *hollow*. The shortest runs take no part.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use core::{iter, mem};

use clearheap_alloc::address::Span;
use clearheap_alloc::os::lock::Lock;

use super::class::{self, Class, RUN_LENGTHS};
use super::run::{Cell, Run, Standing};
use super::{guard, moving};
use crate::check::memory::{Stock, units};

/// A run is offered once this share of its cells is free.
const WORTH_CLAIMING: usize = 8;
/// Up to this size the heap is small, and can afford wide redzones.
const SMALL_HEAP: usize = 4 << 20;

pub static RUNS: Lock<Runs> = Lock::new(Runs {
    offered: [None; _],
    empty: [None; _],
    idle: [None; _],
    closed: [None; _],
    cells: [Stock::EMPTY; _],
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
    /// The same for idle runs.
    idle: [List; RUN_LENGTHS.len()],
    /// Runs without memory: for each class, and then for large blocks.
    closed: [List; class::COUNT + 1],
    /// For each length but the last. Large cells are often left partly untouched, and a stock has
    /// huge pages.
    cells: [Stock; RUN_LENGTHS.len() - 1],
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

fn is_worth_claiming(run: &Run) -> bool {
    // All of a hollow run's cells will soon be free, and one move then serves them all.
    let share = if run.standing.get().is_hollow { 1 } else { WORTH_CLAIMING };
    run.free_count() >= run.cell_count().div_ceil(share)
}

/// Takes back a cell of a shared run. Only one that may change the run's standing takes the lock.
#[inline]
pub fn take_back(cell: Cell) {
    let (free, all) = (cell.release(), cell.run.cell_count());
    if free == all.div_ceil(WORTH_CLAIMING) || free == all {
        RUNS.lock().review(cell.run);
    }
}

/// Gives the memory of empty runs back to the kernel.
#[cold]
pub fn trim() {
    for tier in 0..RUN_LENGTHS.len() {
        while let Some((memory, _)) = { RUNS.lock().take_empty(tier) } {
            unmap(memory);
        }
    }
}

/// Gives back memory that no run has.
pub fn unmap(memory: Span) {
    guard::unwatch(memory);
    // SAFETY: no run has this memory.
    unsafe { units::unmap(memory) };
}

impl Runs {
    /// A run whose `claimed` bits are the caller's.
    pub fn claim(&mut self, class: Class) -> Option<&'static Run> {
        let run = self.take_offered(class).or_else(|| self.open(class))?;
        let claimed = run.claim();
        let was_hollow = change(run, |standing| {
            standing.needed = run.cell_count().min(standing.needed + claimed);
            standing.is_claimed = true;
            mem::take(&mut standing.is_hollow)
        });
        if was_hollow && let Some(idle) = self.idle(class.tier()) {
            run.is_fresh.set(false);
            change(idle, |standing| standing.is_hollow = true);
            // SAFETY: one run is idle, and a hollow one has no cell that needs its bytes.
            unsafe { moving::move_pages(idle.memory(), run.memory()) };
        }
        Some(run)
    }

    /// Ends the claim on a run whose claimed cells are all used.
    pub fn unclaim(&mut self, run: &'static Run) {
        run.is_fresh.set(false);
        change(run, |standing| standing.is_claimed = false);
        self.review(run);
    }

    /// Notes that a freed block of the run's is no longer young.
    #[inline]
    pub fn age(&mut self, run: &'static Run) {
        let Some(tier @ 1..) = run.class.map(Class::tier) else { return };
        change(run, |standing| {
            standing.needed -= 1;
            if standing.needed == 0 && !mem::replace(&mut standing.is_noted_idle, true) {
                standing.next_idle = self.idle[tier].replace(run);
            }
        });
    }

    /// An idle run that has pages, if they may move. It stays on the list.
    fn idle(&mut self, tier: usize) -> Option<&'static Run> {
        loop {
            let run = self.idle[tier].filter(|_| moving::is_worthwhile())?;
            let standing = run.standing.get();
            if standing.needed == 0 && !standing.is_hollow && !run.memory().is_empty() {
                return Some(run);
            }
            self.idle[tier] = standing.next_idle;
            change(run, |standing| standing.is_noted_idle = false);
        }
    }

    /// Puts a run on the lists where it belongs.
    fn review(&mut self, run: &'static Run) {
        let (Some(class), standing) = (run.class, run.standing.get()) else { return };
        if standing.is_claimed {
            return;
        }
        if !standing.is_offered && is_worth_claiming(run) {
            change(run, |standing| standing.is_offered = true);
            push(&mut self.offered[class.index()], run);
        }
        if run.free_count() == run.cell_count() && !standing.is_noted_empty {
            let next = self.empty[class.tier()].replace(run);
            change(run, |standing| (standing.is_noted_empty, standing.next_empty) = (true, next));
        }
    }

    fn take_offered(&mut self, class: Class) -> Option<&'static Run> {
        loop {
            let run = pop(&mut self.offered[class.index()])?;
            change(run, |standing| standing.is_offered = false);
            if run.memory().is_empty() {
                push(&mut self.closed[class.index()], run);
            } else if is_worth_claiming(run) {
                return Some(run);
            }
        }
    }

    /// Closes an empty run, and returns its memory and whether that is hollow.
    pub fn take_empty(&mut self, tier: usize) -> Option<(Span, bool)> {
        loop {
            let run = self.empty[tier]?;
            self.empty[tier] = run.standing.get().next_empty;
            change(run, |standing| standing.is_noted_empty = false);
            if run.free_count() == run.cell_count() {
                return Some((run.close(), run.standing.get().is_hollow));
            }
        }
    }

    fn open(&mut self, class: Class) -> Option<&'static Run> {
        let run = self.take_closed(Some(class))?;
        let used = self.take_empty(class.tier());
        run.is_fresh.set(used.is_none());
        let Some((memory, is_hollow)) = used.or_else(|| self.map(class.tier())) else {
            push(&mut self.closed[class.index()], run);
            return None;
        };
        run.open_shared(class, memory);
        change(run, |standing| standing.is_hollow = is_hollow);
        Some(run)
    }

    /// New memory for a run, and whether that is hollow.
    fn map(&mut self, tier: usize) -> Option<(Span, bool)> {
        let mapped = |runs: &Self| runs.cells.iter().map(Stock::mapped).sum::<usize>();
        let (len, before, has_idle) = (RUN_LENGTHS[tier], mapped(self), self.idle(tier).is_some());
        let stock = self.cells.get_mut(tier).filter(|_| !has_idle);
        let memory = stock.map_or_else(|| units::map(len, units::UNIT), |stock| stock.take(len))?;
        if mapped(self) > before.max(SMALL_HEAP) {
            HAS_GROWN.store(true, Relaxed);
            guard::expect_dense(memory);
        }
        if tier > 0 {
            moving::count_run();
        }
        guard::watch(memory);
        Some((memory, has_idle))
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
