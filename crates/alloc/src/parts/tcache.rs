//! The tcache: for each class, a thread's own [`Stack`] of freed blocks, and how large it may be.

use core::cell::Cell;

use super::class::{CLASSES, Class, Kind};
use super::relaxed::Word;
use super::stack::{Limits, MAX_CAPACITY, Stack};

/// As in glibc. Small chunks are cold, or they would be slots.
const SMALL_CAPACITY: usize = 7;
/// The most blocks in one refill. Half as many left threads that only allocate waiting for locks.
const MAX_BATCH: usize = 128;
/// The most capacity that passes to a new thread: enough for a short one to start with few misses.
const MAX_INHERITED: usize = 31;
/// The room that each miss earns a medium class. So the budget goes where it saves most misses,
/// and not to the largest blocks.
const MISS_BYTES: usize = 8 << 10;
/// The bytes of a block that each borrow earns a class of up to 64 KiB.
const BORROW_BYTES: usize = 64;
/// The most medium chunks in one refill, which bounds the call's time.
const MAX_MEDIUM_BATCH: usize = 8;

/// What a block's room counts against the budget. Borrowing keeps medium stacks mostly empty.
fn price(class: Class) -> usize {
    class.size() / if class.kind() == Kind::Medium { 3 } else { 1 }
}

/// The bytes that a stack may hold merely to share a lock's cost among a batch. Medium blocks are
/// few for their bytes, so they get more where other threads may want the lock.
fn batch_bytes(class: Class, budget: usize, is_alone: bool) -> usize {
    (16 << 10).min(budget / 128) * if class.kind() == Kind::Medium && !is_alone { 4 } else { 1 }
}

/// Why a call could not be served by its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Miss {
    Empty,
    Full,
}

/// One thread's part of a heap. The methods of [`Heap`](crate::heap::Heap) take the caller's.
#[repr(C)]
pub struct Tcache {
    pub(crate) tops: [Word; CLASSES],
    pub(crate) limits: [Limits; CLASSES],
    /// The frees left until the thread looks at the clock.
    pub(crate) countdown: Cell<i32>,
    /// How many of the recent frees were of hot chunks. It is halved at each look at the clock.
    pub(crate) chunk_frees: Cell<u32>,
    /// Whether those are so many that `free` had better not guess that a block is a slot.
    pub(crate) is_mixed: Cell<bool>,
    /// False for one that no thread owns: nothing in it may change.
    pub(crate) is_owned: Cell<bool>,
    /// The number of the arena that the thread allocates from.
    pub(crate) arena: Cell<u8>,
    /// The one that it was given, and returns to when it has borrowed another.
    pub(crate) home: Cell<u8>,
    /// The number of the class of slots that is to be searched for strays next.
    pub(crate) turn: Cell<u8>,
    /// How many turns that search still skips.
    pub(crate) turns_off: Cell<u16>,
    /// The owner's thread id, for inspectors.
    pub(crate) tid: Cell<i32>,
    /// When the epoch in which the thread last looked at the clock ends.
    pub(crate) epoch: Cell<u64>,
    /// The heap's resident bytes when the thread last looked for stale stacks.
    pub(crate) resident: Cell<usize>,
    /// How many blocks each stack had then.
    pub(crate) counts: [Cell<u16>; CLASSES],
    /// The [`price`] of all stacks' capacity.
    pub(crate) reserved: Cell<usize>,
    /// How many blocks each array has room for.
    pub(crate) room: [Cell<u16>; CLASSES],
    /// The last miss of each class, and how many such came before it in a row.
    streaks: [Cell<(Miss, u8)>; CLASSES],
    /// The misses of each medium class since it last grew.
    misses: [Cell<u8>; CLASSES],
    /// Its borrows since it last earned a block, or the clock last moved.
    borrows: [Cell<u16>; CLASSES],
    /// What the clock said at the last look.
    now: Cell<u64>,
}

// SAFETY: only the owner uses the cells, and one with no owner is never written.
unsafe impl Sync for Tcache {}

impl Tcache {
    /// A tcache that holds nothing and that any thread may pass, for calls that go uncached.
    pub const fn unowned() -> Self {
        Self {
            tops: [const { Word::zero() }; _],
            limits: [const { Limits::zero() }; _],
            countdown: Cell::new(0),
            chunk_frees: Cell::new(0),
            is_mixed: Cell::new(false),
            is_owned: Cell::new(false),
            arena: Cell::new(0),
            home: Cell::new(0),
            turn: Cell::new(0),
            turns_off: Cell::new(0),
            tid: Cell::new(0),
            epoch: Cell::new(0),
            resident: Cell::new(0),
            counts: [const { Cell::new(0) }; _],
            reserved: Cell::new(0),
            room: [const { Cell::new(0) }; _],
            streaks: [const { Cell::new((Miss::Empty, 0)) }; _],
            misses: [const { Cell::new(0) }; _],
            now: Cell::new(0),
            borrows: [const { Cell::new(0) }; _],
        }
    }

    /// Notes the owner's new thread id, after a fork.
    pub(crate) fn set_tid(&self, tid: i32) {
        if self.is_owned.get() {
            self.tid.set(tid);
        }
    }

    #[inline(always)]
    pub(crate) fn stack(&self, class: Class) -> Stack<'_> {
        Stack { top: &self.tops[class.index()], limits: &self.limits[class.index()] }
    }

    /// The places that a refill of the empty stack of `class` should fill.
    #[inline]
    pub(crate) fn batch(&self, class: Class) -> &[Word] {
        let stack = self.stack(class);
        stack.places(stack.capacity().div_ceil(2).min(MAX_BATCH))
    }

    /// How many chunks a refill of a medium class should put on its stack. It takes none for a
    /// thread that frees as it goes, for they would only be flushed again.
    #[inline]
    pub(crate) fn medium_batch(&self, class: Class) -> usize {
        let (_, streak) = self.streaks[class.index()].get();
        usize::from(streak / 8).min(MAX_MEDIUM_BATCH).min(self.stack(class).capacity())
    }

    /// The nearest class from a medium one up that has a block to lend.
    #[inline(always)]
    pub(crate) fn lender(&self, class: Class) -> Option<Class> {
        // A mask, since a branch for each could not be predicted.
        let has_block = class.and_lenders().map(|other| self.stack(other).count() != 0);
        let mask =
            has_block.enumerate().fold(0, |mask, (steps, has)| mask | u32::from(has) << steps);
        (mask != 0).then(|| class.above(mask.trailing_zeros() as usize))
    }

    /// Counts a borrow, unless `class` has had so many that it has earned one more block.
    #[inline(always)]
    pub(crate) fn may_borrow(&self, class: Class) -> bool {
        let borrows = &self.borrows[class.index()];
        let may =
            class.is_bulky() || (usize::from(borrows.get()) + 1) * BORROW_BYTES < class.size();
        borrows.set(if may { borrows.get().wrapping_add(1) } else { 0 });
        may
    }

    /// Lets borrows count only within one step of the clock, a few milliseconds: rare ones cost less
    /// than the memory that would spare them.
    #[inline]
    pub(crate) fn forget_old_borrows(&self, now: u64) {
        if self.now.replace(now) != now {
            self.borrows.iter().for_each(|borrows| borrows.set(0));
        }
    }

    /// Notes, as a countdown begins, whether more than one free in sixteen has been of a chunk. From
    /// there on, wrong guesses cost more than the longer path does.
    #[inline]
    pub(crate) fn choose_free_path(&self) {
        let in_two_countdowns = self.chunk_frees.replace(self.chunk_frees.get() / 2);
        self.is_mixed.set(in_two_countdowns > self.countdown.get() as u32 / 8);
    }

    /// Counts a call worth `weight` frees, and says whether the look at the clock can still wait.
    #[inline(always)]
    pub(crate) fn count_down(&self, weight: i32) -> bool {
        let left = self.countdown.get().wrapping_sub(weight);
        self.countdown.set(left);
        left >= 0
    }

    /// The capacity that `class` should have after a miss, if all stacks may reserve `budget`.
    ///
    /// Any traffic earns a stack room for two batches. It earns more only by running both empty
    /// and full, since only then would more room have saved a miss.
    pub(crate) fn capacity_after(
        &self,
        class: Class,
        miss: Miss,
        is_alone: bool,
        budget: impl Fn() -> usize,
    ) -> usize {
        let capacity = self.stack(class).capacity();
        let (last, streak) = self.streaks[class.index()].get();
        let turned = last != miss;
        self.streaks[class.index()].set((miss, if turned { 0 } else { streak.saturating_add(1) }));
        let misses = &self.misses[class.index()];
        misses.set(misses.get().saturating_add(1));
        let earned = usize::from(misses.get()) * MISS_BYTES / class.size();
        let wanted = match class.kind() {
            // A thread that only frees a size keeps none: it would share cache lines for good.
            Kind::Small if miss == Miss::Full => return capacity,
            Kind::Small => return SMALL_CAPACITY,
            // For the same reason, a first block that is only freed goes back to its slab.
            Kind::Slot if capacity == 0 => return if turned && miss == Miss::Full { 0 } else { 3 },
            Kind::Slot if turned => capacity + capacity / 2 + 1,
            Kind::Medium if turned && earned > 0 => {
                misses.set(0);
                capacity + earned.min(capacity / 2 + 1)
            }
            _ if capacity < 2 * MAX_BATCH - 1
                && capacity * class.size() < batch_bytes(class, budget(), is_alone) =>
            {
                capacity * 2 + 1
            }
            _ => return capacity,
        };
        let left = budget().saturating_sub(self.reserved.get());
        let extra = wanted.min(MAX_CAPACITY) - capacity;
        capacity + if extra * price(class) <= left { extra } else { 0 }
    }

    /// The capacity that a stack keeps when its tcache passes to a new thread.
    pub(crate) fn inherited(class: Class, capacity: usize) -> usize {
        if class.kind() == Kind::Slot { (capacity / 2).min(MAX_INHERITED) } else { 0 }
    }

    /// Sets a capacity that the array has room for, and that is no less than the count.
    pub(crate) fn set_capacity(&self, class: Class, capacity: usize) {
        let stack = self.stack(class);
        debug_assert!((stack.count()..=self.room[class.index()].get().into()).contains(&capacity));
        let others = self.reserved.get() - stack.capacity() * price(class);
        self.reserved.set(others + capacity * price(class));
        stack.set_capacity(capacity);
    }
}
