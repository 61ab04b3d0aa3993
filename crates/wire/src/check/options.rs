//! What the command asks of the checker.

use super::encoding::{Field, choices};
use crate::MAX_DEPTH;

/// The checker's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// How closely to look.
    pub level: Level,
    /// Which leaks to send.
    pub listing: Listing,
    /// How many frames of a stack to keep, at most [`MAX_DEPTH`].
    pub depth: u16,
    /// A freed block stays in quarantine until this many more KiB have been freed.
    pub quarantine_kib: u32,
}

choices! {
    /// How closely a program is checked. Each level finds all that the one before it does.
    pub enum Level {
        /// Leaks and bad frees. Nothing is in quarantine, so a double free may pass for a good one.
        Leaks,
        /// Also writes to redzones and freed blocks, late: by the bytes that they leave.
        Contents,
        /// Also every read and write, at its instruction.
        Accesses,
    }

    /// What a scan sends.
    pub enum Listing {
        /// There is no scan.
        Nothing,
        /// A record for each leak, except for blocks that are still reachable.
        Lost,
        /// Those too.
        All,
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { level: Level::Accesses, listing: Listing::Lost, depth: 64, quarantine_kib: 64 << 10 }
    }
}

impl Options {
    pub(crate) fn to_bits(self) -> u64 {
        let low = self.level as u64 | (self.listing as u64) << 8 | u64::from(self.depth) << 16;
        low | u64::from(self.quarantine_kib) << 32
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        Some(Self {
            level: Level::take(&mut &[usize::from(bits as u8)][..])?,
            listing: Listing::take(&mut &[usize::from((bits >> 8) as u8)][..])?,
            depth: ((bits >> 16) as u16).clamp(1, MAX_DEPTH as u16),
            quarantine_kib: (bits >> 32) as u32,
        })
    }
}
