//! Sets of leak kinds, and the words that choose them in flags and suppressions.

use std::ops::BitOr;
use std::str::FromStr;

use clearheap_wire::check::LeakKind::{self, *};

/// Every kind, the gravest first.
pub const ALL: [LeakKind; 4] = [DefinitelyLost, IndirectlyLost, PossiblyLost, StillReachable];

/// The word that chooses a kind.
pub fn keyword(kind: LeakKind) -> &'static str {
    ["definite", "indirect", "possible", "reachable"][kind as usize]
}

/// What blocks of a kind are called.
pub fn phrase(kind: LeakKind) -> &'static str {
    ["definitely lost", "indirectly lost", "possibly lost", "still reachable"][kind as usize]
}

/// Some kinds of leak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeakKinds([bool; 4]);

impl LeakKinds {
    /// No kind.
    pub const NONE: Self = Self([false; 4]);
    /// Every kind.
    pub const ALL: Self = Self([true; 4]);

    /// Just these.
    pub fn of(kinds: &[LeakKind]) -> Self {
        Self(ALL.map(|kind| kinds.contains(&kind)))
    }

    /// Whether `kind` is one of them.
    pub fn has(self, kind: LeakKind) -> bool {
        self.0[kind as usize]
    }

    /// Adds `kind`, or takes it out.
    pub fn set(&mut self, kind: LeakKind, is_in: bool) {
        self.0[kind as usize] = is_in;
    }
}

impl BitOr for LeakKinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(ALL.map(|kind| self.has(kind) || other.has(kind)))
    }
}

impl FromStr for LeakKinds {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        list.split(',').try_fold(Self::NONE, |kinds, word| match word.trim() {
            "all" => Ok(Self::ALL),
            "none" => Ok(kinds),
            word => match ALL.into_iter().find(|&kind| keyword(kind) == word) {
                Some(kind) => Ok(kinds | Self::of(&[kind])),
                None => Err(
                    "expected all, none, or a list of definite, indirect, possible and reachable",
                ),
            },
        })
    }
}
