//! Freed blocks of one class: a thread's, or those in an arena's depot.
//!
//! ```text
//!  | floor | oldest | ... | newest |  room  |
//!          ^ bottom                ^ top    ^ end
//! ```
//!
//! A stack is an array outside the arenas, not a list through the blocks, so moving a batch
//! touches no block, and a stray write cannot steer `malloc`. A zeroed stack is both empty and
//! full, which sends every call down the slow path with no test of its own. A pop prefetches the
//! next block, and the floor stands in for that below the oldest.

use core::cell::Cell;
use core::ptr::NonNull;
use core::slice;

use super::pool::{MAX_RECORD, Pool};
use super::relaxed::Word;
use crate::address::{Address, Block};
use crate::chunk::WORD;
use crate::os::System;

/// The most blocks on one stack.
pub(crate) const MAX_CAPACITY: usize = MAX_RECORD / WORD - 1;
/// Arrays start with room for this many blocks, and double.
const MIN_ROOM: usize = 15;

/// The bytes of an array with room for so many blocks.
const fn array_bytes(room: usize) -> usize {
    (room + 1) * WORD
}

/// The low halves of two addresses, which are enough to compare with the top.
#[repr(C)]
pub(crate) struct Limits {
    /// It changes only under its pool's lock, which another thread that reads the stack holds.
    pub bottom: Cell<u32>,
    pub end: Cell<u32>,
}

impl Limits {
    pub const fn zero() -> Self {
        Self { bottom: Cell::new(0), end: Cell::new(0) }
    }
}

/// How many places lie between two addresses, of which the low halves are given.
#[inline(always)]
pub(crate) fn places_between(from: u32, to: u32) -> usize {
    to.wrapping_sub(from) as usize / WORD
}

/// The block in a place that holds one.
#[inline(always)]
pub(crate) fn block_in(place: &Word) -> Block {
    // SAFETY: only blocks are put in places, and no block lies at null.
    unsafe { Block::at_unchecked(Address(place.get())) }
}

/// The two fields lie in arrays of their own, so that a class indexes each with no shift.
#[derive(Clone, Copy)]
pub(crate) struct Stack<'tcache> {
    pub top: &'tcache Word,
    pub limits: &'tcache Limits,
}

impl<'tcache> Stack<'tcache> {
    #[inline(always)]
    pub fn count(self) -> usize {
        places_between(self.limits.bottom.get(), self.top.get() as u32)
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        places_between(self.limits.bottom.get(), self.limits.end.get())
    }

    #[inline(always)]
    pub fn has_room(self) -> bool {
        self.top.get() as u32 != self.limits.end.get()
    }

    /// Null if there is no array.
    #[inline(always)]
    fn bottom(self) -> Address {
        let top = self.top.get();
        Address(top - places_between(self.limits.bottom.get(), top as u32) * WORD)
    }

    /// The first `len` places of the array, at most its capacity.
    #[inline(always)]
    pub fn places(self, len: usize) -> &'tcache [Word] {
        if len == 0 {
            return &[];
        }
        // SAFETY: the array has room for the capacity, and comes from a pool, which stays mapped.
        unsafe { slice::from_raw_parts(self.bottom().as_ptr(), len) }
    }

    /// The blocks, oldest first.
    #[inline(always)]
    pub fn blocks(self) -> &'tcache [Word] {
        self.places(self.count())
    }

    pub fn holds(self, block: Block) -> bool {
        self.blocks().iter().any(|place| place.get() == block.address().0)
    }

    /// Pops the newest block, if there is one and it is `wanted`.
    #[inline(always)]
    pub fn pop_if(self, wanted: impl FnOnce(Block) -> bool) -> Option<Block> {
        let top = Address(self.top.get());
        if top.0 as u32 == self.limits.bottom.get() {
            return None;
        }
        // SAFETY: the array reaches from the floor to the top.
        let [next, place] = unsafe { &*(top - 2 * WORD).as_ptr::<[Word; 2]>() };
        let block = block_in(place);
        wanted(block).then(|| {
            self.top.set((top - WORD).0);
            Address(next.get()).prefetch_for_write();
            block
        })
    }

    /// Moves one of the newest blocks that has this alignment to the top. False if none has it.
    #[inline]
    pub fn raise_aligned(self, align: usize) -> bool {
        /// Two cache lines of the array.
        const DEPTH: usize = 16;
        let newest = self.blocks().iter().rev().take(DEPTH);
        let Some(depth) = newest.clone().position(|place| Address(place.get()).is_aligned(align))
        else {
            return false;
        };
        // The others keep their order, which `explain` draws.
        let places = &self.blocks()[self.blocks().len() - 1 - depth..];
        let block = places[0].get();
        places.windows(2).for_each(|pair| pair[0].set(pair[1].get()));
        places[depth].set(block);
        true
    }

    /// Pushes `block`, if there is room and `agrees` does.
    #[inline(always)]
    pub fn push_if(self, block: Block, agrees: impl FnOnce() -> bool) -> bool {
        let top = Address(self.top.get());
        if top.0 as u32 == self.limits.end.get() || !agrees() {
            return false;
        }
        // SAFETY: the top is below the end of the array.
        unsafe { &*top.as_ptr::<Word>() }.set(block.address().0);
        self.top.set((top + WORD).0);
        true
    }

    /// Makes `kept`, which lies in the array or in the one that it replaces, the whole stack.
    #[inline]
    pub fn keep(self, kept: &[Word]) {
        let bottom = self.bottom();
        if Address::of(kept.as_ptr()) != bottom {
            for (to, from) in self.places(kept.len()).iter().zip(kept) {
                to.set(from.get());
            }
        }
        self.top.set((bottom + kept.len() * WORD).0);
    }

    /// Moves the blocks to an array with room for `wanted` or more, and says for how many.
    ///
    /// # Safety
    /// Its array, if it has one, is from `pool` and has this `room`, which is less.
    #[inline(never)]
    pub unsafe fn enlarge(
        self,
        room: usize,
        wanted: usize,
        pool: &mut Pool,
        system: &impl System,
    ) -> Option<usize> {
        let larger = ((wanted + 1).next_power_of_two() - 1).max(MIN_ROOM);
        let array: NonNull<Word> = pool.take(system, array_bytes(larger))?;
        let (old, blocks, capacity) = (self.bottom(), self.blocks(), self.capacity());
        let floor = Address::of(array.as_ptr());
        // Prefetching an address that is not mapped would cost a walk of the page tables.
        // SAFETY: the array is new.
        unsafe { array.as_ref() }.set(floor.0);
        self.top.set((floor + WORD).0);
        self.limits.bottom.set(self.top.get() as u32);
        self.set_capacity(capacity);
        self.keep(blocks);
        if let Some(old) = NonNull::<Word>::new(Address(old.0.saturating_sub(WORD)).as_ptr()) {
            // SAFETY: the caller's promise.
            unsafe { pool.give(old, array_bytes(room)) };
        }
        Some(larger)
    }

    /// Sets a capacity that the array has room for, and that is no less than the count.
    #[inline]
    pub fn set_capacity(self, capacity: usize) {
        self.limits.end.set(self.limits.bottom.get().wrapping_add((capacity * WORD) as u32));
    }
}
