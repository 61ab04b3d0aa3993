//! The trace file, as `docs/trace-format.md` specifies it.
//!
//! ```text
//! file    = header, packet …
//! packet  = kind, process, length, checksum, gzip(protocol buffer)
//! batch   = the packet with a process's next stacks and events
//! ```
//!
//! A trace has no addresses. Blocks are numbered as they are allocated, and a *stack* is a parent
//! stack and a *location*: a place in a module's file.

mod blocks;
mod column;
pub(crate) mod decoder;
pub(crate) mod encoder;
mod error;
mod events;
pub(crate) mod packet;
mod reader;
pub(crate) mod schema;

use std::num::NonZeroU64;
use std::ops::{AddAssign, Neg, Sub, SubAssign};

pub use self::blocks::BlockTable;
pub use self::error::{Error, Fault};
pub use self::reader::{Ending, Location, Process, Trace};

/// A process's number in the trace, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessNumber(pub u32);

/// A block's number in its process, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockNumber(pub u64);

/// A stack's number in its process. The empty stack is 0, and a parent comes before its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// A location's number in the trace, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId(pub u32);

/// A module's number in the trace, from 1. Code outside all modules has 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(pub u32);

/// Microseconds since the recording began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl StackId {
    /// The stack without frames.
    pub const EMPTY: Self = Self(0);

    /// Its place in a table of all stacks.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Time {
    /// The same in seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

/// One thing that happened in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The next stack is `parent` with one more frame inside it.
    Stack {
        /// The caller's stack.
        parent: StackId,
        /// The new frame's place.
        location: LocationId,
    },
    /// A block was allocated, or reallocated.
    Allocated(Allocation),
    /// A block was freed. Whether it was live is for the listener to check.
    Freed(BlockNumber),
    /// The events that follow happened at this time.
    Time(Time),
    /// The events that follow are those of the thread with this id.
    Thread(u32),
    /// The thread with this id has ended. Not every thread's end is told.
    ThreadEnded(u32),
    /// The process's resident memory, in bytes.
    Resident(u64),
}

/// A new block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// One more than the last.
    pub block: BlockNumber,
    /// Who asked for it.
    pub stack: StackId,
    /// The bytes asked for.
    pub size: u64,
    /// The alignment asked for, if that is more than `malloc` gives.
    pub align: Option<NonZeroU64>,
    /// In a sampled trace, the bytes that it stands for, unless they are its own.
    pub weight: Option<NonZeroU64>,
    /// The block that `realloc` ended to make this one.
    pub replaces: Option<BlockNumber>,
}

/// Some blocks and their bytes. It is an estimate in a sampled trace, and otherwise whole and exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    /// Their sizes together.
    pub bytes: f64,
    /// How many.
    pub blocks: f64,
}

impl Amount {
    /// What a block of that size and [weight](Allocation::weight) stands for.
    #[inline]
    pub fn of(size: u64, weight: Option<NonZeroU64>) -> Self {
        match weight.map(|weight| weight.get() as f64) {
            Some(bytes) => Self { bytes, blocks: bytes / size.max(1) as f64 },
            None => Self { bytes: size as f64, blocks: 1.0 },
        }
    }

    /// Whether it rounds to nothing.
    pub fn is_zero(self) -> bool {
        self.bytes.abs() < 0.5 && self.blocks.abs() < 0.5
    }
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.blocks += more.blocks;
    }
}

impl SubAssign for Amount {
    #[inline]
    fn sub_assign(&mut self, less: Self) {
        *self += -less;
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(mut self, less: Self) -> Self {
        self -= less;
        self
    }
}

impl Neg for Amount {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { bytes: -self.bytes, blocks: -self.blocks }
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |mut sum, amount| {
            sum += amount;
            sum
        })
    }
}
