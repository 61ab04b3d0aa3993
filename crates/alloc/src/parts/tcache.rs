//! The tcache: for each class, a thread's own stack of freed blocks.
//!
//! ```text
//!  stack:  blocks --> | oldest | ... | newest |  room  |
//!                     |<------- count ------->|
//!                     |<--------- capacity ----------->|
//! ```
//!
//! A stack is an array outside the arenas, not a list through the blocks, so moving a batch
//! touches no block, and a stray write cannot steer `malloc`. A zeroed stack is both empty and
//! full, which sends every call down the slow path with no test of its own.

use core::cell::Cell;
use core::slice;

use super::class::{CLASSES, Class, Kind};
use super::relaxed::{Half, Word};
use crate::address::{Address, Block};

/// The most blocks on one stack.
pub(crate) const MAX_CAPACITY: usize = super::pool::MAX_RECORD / size_of::<Word>();
/// As in glibc. Small chunks are cold, or they would be slots.
const SMALL_CAPACITY: usize = 7;
/// The bytes that a stack may hold merely to share a lock's cost among a batch.
const BATCH_BYTES: usize = 16 << 10;
const MAX_BATCH: usize = 64;

/// Other threads read a stack only to confirm a double free.
#[repr(C)]
pub(crate) struct Stack {
    pub blocks: Word,
    pub count: Half,
    pub capacity: Half,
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
    pub(crate) stacks: [Stack; CLASSES],
    /// The frees left until the thread looks at the clock.
    pub(crate) countdown: Cell<u32>,
    /// False for one that no thread owns: nothing in it may change.
    pub(crate) is_owned: Cell<bool>,
    /// The number of the arena that the thread allocates from.
    pub(crate) arena: Cell<u8>,
    /// The one that it was given, and returns to when it has borrowed another.
    pub(crate) home: Cell<u8>,
    /// The owner's thread id, for inspectors.
    pub(crate) tid: Cell<i32>,
    /// When the epoch in which the thread last looked at the clock ends.
    pub(crate) epoch: Cell<u64>,
    /// The bytes that full stacks would hold.
    pub(crate) reserved: Cell<usize>,
    /// How many blocks each array has room for.
    pub(crate) room: [Cell<u16>; CLASSES],
    last_miss: [Cell<Miss>; CLASSES],
}

// SAFETY: only the owner uses the cells, and one with no owner is never written.
unsafe impl Sync for Tcache {}

impl Tcache {
    /// A tcache that holds nothing and that any thread may pass, for calls that go uncached.
    pub const fn unowned() -> Self {
        Self {
            stacks: [const {
                Stack { blocks: Word::zero(), count: Half::zero(), capacity: Half::zero() }
            }; _],
            countdown: Cell::new(0),
            is_owned: Cell::new(false),
            arena: Cell::new(0),
            home: Cell::new(0),
            tid: Cell::new(0),
            epoch: Cell::new(0),
            reserved: Cell::new(0),
            room: [const { Cell::new(0) }; _],
            last_miss: [const { Cell::new(Miss::Empty) }; _],
        }
    }

    /// Notes the owner's new thread id, after a fork.
    pub(crate) fn set_tid(&self, tid: i32) {
        if self.is_owned.get() {
            self.tid.set(tid);
        }
    }

    #[inline(always)]
    pub(crate) fn stack(&self, class: Class) -> &Stack {
        &self.stacks[class.index()]
    }

    /// Counts a call worth `weight` frees, unless it is time to look at the clock.
    #[inline(always)]
    pub(crate) fn count_down(&self, weight: u32) -> bool {
        self.countdown.get().checked_sub(weight).map(|left| self.countdown.set(left)).is_some()
    }

    /// The capacity that `class` should have after a miss, if all stacks may reserve `budget`.
    ///
    /// Any traffic earns a stack room for two batches. It earns more only by running both empty
    /// and full, since only then would more room have saved a miss.
    pub(crate) fn capacity_after(
        &self,
        class: Class,
        miss: Miss,
        budget: impl Fn() -> usize,
    ) -> usize {
        let capacity = self.stack(class).capacity();
        let turned = self.last_miss[class.index()].replace(miss) != miss;
        let wanted = match class.kind() {
            // A thread that only frees a size keeps none: it would share cache lines for good.
            Kind::Small if miss == Miss::Full => return capacity,
            Kind::Small => return SMALL_CAPACITY,
            Kind::Slot if capacity == 0 => return if turned { 0 } else { 4 },
            Kind::Slot if turned => capacity + capacity / 2 + 1,
            Kind::Medium if turned => capacity + capacity / 4 + 1,
            _ if capacity < 2 * MAX_BATCH
                && capacity * class.size() < BATCH_BYTES.min(budget() / 128) =>
            {
                (capacity * 2).max(1)
            }
            _ => return capacity,
        };
        let left = budget().saturating_sub(self.reserved.get());
        let extra = wanted.min(MAX_CAPACITY) - capacity;
        capacity + if extra * class.size() <= left { extra } else { 0 }
    }

    /// The capacity that a stack keeps when its tcache passes to a new thread.
    pub(crate) fn inherited(class: Class, capacity: usize) -> usize {
        if class.kind() == Kind::Slot { capacity.min(MAX_BATCH) / 2 } else { 0 }
    }

    /// Sets a capacity that the array has room for, and that is no less than the count.
    pub(crate) fn set_capacity(&self, class: Class, capacity: usize) {
        let stack = self.stack(class);
        debug_assert!((stack.count()..=self.room[class.index()].get().into()).contains(&capacity));
        let others = self.reserved.get() - stack.capacity() * class.size();
        self.reserved.set(others + capacity * class.size());
        stack.capacity.set(capacity as u32);
    }
}

impl Stack {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count.get() as usize
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.capacity.get() as usize
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.count.get() != self.capacity.get()
    }

    /// The first `len` places of the array, at most its capacity.
    #[inline(always)]
    fn places(&self, len: usize) -> &[Word] {
        if len == 0 {
            return &[];
        }
        // SAFETY: the array has room for the capacity, and comes from a pool, which stays mapped.
        unsafe { slice::from_raw_parts(Address(self.blocks.get()).as_ptr(), len) }
    }

    /// The blocks, oldest first.
    #[inline(always)]
    pub fn blocks(&self) -> &[Word] {
        self.places(self.count())
    }

    /// The places that a refill of this empty stack should fill.
    #[inline]
    pub fn batch(&self) -> &[Word] {
        self.places(self.capacity().div_ceil(2).min(MAX_BATCH))
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Block> {
        // SAFETY: only blocks are pushed.
        self.blocks().last().map(|place| unsafe { Block::at_unchecked(Address(place.get())) })
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<Block> {
        let below = self.count.get().checked_sub(1)?;
        self.count.set(below);
        // SAFETY: the places below the count hold blocks.
        Some(unsafe { Block::at_unchecked(Address(self.place(below).get())) })
    }

    /// Pushes `block`, which `prepare` gets first, if there is room and `prepare` agrees.
    #[inline(always)]
    pub fn push(&self, block: Block, prepare: impl FnOnce() -> bool) -> bool {
        let count = self.count.get();
        if count == self.capacity.get() || !prepare() {
            return false;
        }
        // SAFETY: the count is below the capacity.
        unsafe { self.place(count) }.set(block.address().0);
        self.count.set(count + 1);
        true
    }

    /// # Safety
    /// `index` is below the capacity.
    #[inline(always)]
    unsafe fn place(&self, index: u32) -> &Word {
        // SAFETY: the caller's promise.
        unsafe { &*Address(self.blocks.get()).as_ptr::<Word>().add(index as usize) }
    }

    /// Makes `kept`, which lies in the array or in the one that it replaces, the whole stack.
    #[inline]
    pub fn keep(&self, kept: &[Word]) {
        for (to, from) in self.places(kept.len()).iter().zip(kept) {
            to.set(from.get());
        }
        self.count.set(kept.len() as u32);
    }
}
