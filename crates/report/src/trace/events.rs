//! What the encoder and the decoder of events share. An event starts with the varint
//! `operand << 3 | operation`.
//!
//! A block is named by its *age*, the number of allocations since, or by its *step* from the last
//! old block that was freed. Both repeat when the program repeats itself, which addresses do not.

use super::{BlockNumber, Time};

pub const ALLOCATE: u64 = 0;
pub const REALLOCATE: u64 = 1;
pub const FREE_BY_AGE: u64 = 2;
pub const FREE_BY_STEP: u64 = 3;
pub const TIME: u64 = 4;
pub const THREAD: u64 = 5;
/// Its operand is a kind, and one varint follows. A reader skips the kinds that it does not know.
pub const NOTE: u64 = 6;

pub const NOTE_RESIDENT_KIB: u64 = 0;
pub const NOTE_ALIGN: u64 = 1;
/// Only version 1 has it.
pub const NOTE_POINTS: u64 = 2;
pub const NOTE_THREAD_ENDED: u64 = 3;
pub const NOTE_WEIGHT: u64 = 4;

/// The age from which a freed block is where steps count from.
pub const OLD: u64 = 64;

/// What both sides carry from event to event, and from batch to batch.
#[derive(Default)]
pub struct Context {
    pub blocks: u64,
    /// Without the empty one.
    pub stacks: u32,
    pub last_old: u64,
    pub time: Time,
}

impl Context {
    #[inline]
    pub fn age(&self, block: BlockNumber) -> u64 {
        self.blocks - 1 - block.0
    }

    #[inline]
    pub fn note_free(&mut self, block: BlockNumber) {
        if self.age(block) >= OLD {
            self.last_old = block.0;
        }
    }
}
