//! The depot: an arena's freed chunks of hot medium sizes, which wait whole for the next refill.
//!
//! It does for them what a shelf does for slots. A batch comes and goes without a block being
//! touched, so a burst, or a thread that frees what another allocates, pays for no merging and no
//! splitting. As with the fastbins, merging is only put off: until the arena would need fresh pages.

use core::iter;

use super::class::{Class, MEDIUM_CLASSES};
use super::pool::Pool;
use super::relaxed::Word;
use super::stack::{Limits, MAX_CAPACITY, Stack, block_in};
use crate::address::Block;
use crate::os::System;

const _: () = assert!(MEDIUM_CLASSES <= u128::BITS as usize, "`filled` covers the classes");

/// The two parts of a [`Stack`].
#[repr(C)]
pub(crate) struct Pile {
    pub top: Word,
    pub limits: Limits,
}

#[inline(always)]
fn index_of(class: Class) -> usize {
    class.medium_index().unwrap_or(0)
}

#[repr(C)]
pub(crate) struct Depot {
    /// Of all its chunks.
    pub bytes: usize,
    /// A bit for each stack that is not empty.
    filled: u128,
    pub stacks: [Pile; MEDIUM_CLASSES],
}

impl Depot {
    pub const fn new() -> Self {
        Self {
            bytes: 0,
            filled: 0,
            stacks: [const { Pile { top: Word::zero(), limits: Limits::zero() } }; _],
        }
    }

    /// The classes that have a chunk now.
    #[inline]
    pub fn classes(&self) -> impl Iterator<Item = Class> + use<> {
        let some = |bits: u128| (bits != 0).then_some(bits);
        iter::successors(some(self.filled), move |bits| some(bits & (bits - 1)))
            .map(|bits| Class::medium_at(bits.trailing_zeros() as usize))
    }

    /// Whether it has `block`, whose chunk is `size` bytes.
    pub fn holds(&self, block: Block, size: usize) -> bool {
        let class = Class::medium_from(size);
        class.is_some_and(|class| self.stack(class).holds(block))
    }

    /// The stack of a medium class.
    #[inline(always)]
    pub fn stack(&self, class: Class) -> Stack<'_> {
        let Pile { top, limits } = &self.stacks[index_of(class)];
        Stack { top, limits }
    }

    /// Makes room for `count` more chunks of `class`, if it can.
    #[inline]
    pub fn reserve(
        &mut self,
        class: Class,
        count: usize,
        pool: &mut Pool,
        system: &impl System,
    ) -> bool {
        let stack = self.stack(class);
        let (wanted, room) = (stack.count() + count, stack.capacity());
        wanted <= room
            || wanted <= MAX_CAPACITY && {
                // SAFETY: its capacity is all of its array, which is from this pool.
                let room = unsafe { stack.enlarge(room, wanted, pool, system) };
                room.map(|room| stack.set_capacity(room)).is_some()
            }
    }

    /// Keeps a chunk, for which there is room.
    #[inline(always)]
    pub fn put(&mut self, class: Class, block: Block) {
        self.stack(class).push_if(block, || true);
        self.bytes += class.size();
        self.filled |= 1 << index_of(class);
    }

    /// Takes out the newest chunks of `class`, at most `count`. The oldest of them comes first.
    #[inline]
    pub fn take(&mut self, class: Class, count: usize) -> impl Iterator<Item = Block> + Clone {
        let held = self.stack(class).count();
        let count = count.min(held);
        self.filled &= !(u128::from(count == held) << index_of(class));
        self.bytes -= count * class.size();
        let stack = self.stack(class);
        let (kept, taken) = stack.blocks().split_at(held - count);
        stack.keep(kept);
        taken.iter().map(block_in)
    }
}
