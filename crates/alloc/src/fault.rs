//! What the heap says when a program has misused it.

use core::fmt;

use crate::address::Address;

/// A kind of misuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// The block is free already.
    DoubleFree,
    /// The pointer is not the heap's.
    InvalidPointer,
    /// The pointer lies inside a block, not at its start.
    InteriorPointer,
    /// A chunk's size or `prev_size` was written over.
    CorruptHeader,
    /// A free chunk's link was written over.
    CorruptLink,
}

/// A misuse, and the block at which it showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What is wrong.
    pub misuse: Misuse,
    /// Where, as the program would name it: a block, not its header.
    pub at: Address,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let misuse = match self.misuse {
            Misuse::DoubleFree => "double free",
            Misuse::InvalidPointer => "invalid pointer",
            Misuse::InteriorPointer => "interior pointer",
            Misuse::CorruptHeader => "corrupt header",
            Misuse::CorruptLink => "corrupt link",
        };
        write!(f, "{misuse} at {}", self.at)
    }
}

impl core::error::Error for Fault {}
