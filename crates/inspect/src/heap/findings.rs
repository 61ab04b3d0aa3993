//! What a walk learns besides the chunks.

use std::fmt::{self, Display};

use serde::Serialize;

use super::{State, Usage};
use crate::address::{Address, Span};

#[derive(Clone, Default)]
pub(crate) struct Findings {
    /// The bins that are not empty. Only a walk at [`super::Depth::Links`] has them all.
    pub bins: Vec<Bin>,
    /// Unknown if the allocator's own state is.
    pub mallinfo: Option<Mallinfo>,
    /// Broken headers come first, since an overflow that reaches a link breaks a header on its way.
    pub damage: Vec<Damage>,
    /// What could not be read or found, in sentences. A heap with any is never called sound.
    pub unchecked: Vec<String>,
}

impl Findings {
    /// More would tell nothing new, and each costs a search for the next sound chunk.
    const MAX_DAMAGE: usize = 100;

    pub(super) fn has_room(&self) -> bool {
        self.damage.len() + self.unchecked.len() < Self::MAX_DAMAGE
    }

    pub(super) fn add_damage(&mut self, damage: Damage) {
        if self.damage.len() < Self::MAX_DAMAGE {
            self.damage.push(damage);
        }
    }

    pub fn is_clean(&self) -> bool {
        self.damage.is_empty() && self.unchecked.is_empty()
    }

    /// Sorts regions by address, and drops each that overlaps the one before.
    pub(super) fn put_in_order<T>(&mut self, regions: &mut Vec<T>, span: fn(&T) -> Span) {
        regions.sort_by_key(span);
        regions.dedup_by(|next, kept| {
            let (next, kept) = (span(next), span(kept));
            if next.start < kept.end {
                self.unchecked.push(format!("the regions {kept} and {next} overlap"));
            }
            next.start < kept.end
        });
    }
}

/// The fields of glibc's `struct mallinfo2`.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Mallinfo {
    pub arena: u64,
    pub ordblks: u64,
    pub smblks: u64,
    pub hblks: u64,
    pub hblkhd: u64,
    pub usmblks: u64,
    pub fsmblks: u64,
    pub uordblks: u64,
    pub fordblks: u64,
    pub keepcost: u64,
}

impl Mallinfo {
    /// As in glibc, what a tcache holds counts as in use.
    #[inline]
    pub(super) fn add_chunk(&mut self, state: State, size: u64, in_main_arena: bool) {
        match state {
            State::Fastbin => (self.smblks, self.fsmblks) = (self.smblks + 1, self.fsmblks + size),
            State::Depot => {}
            _ if state.usage() == Usage::Free => self.ordblks += 1,
            _ => return,
        }
        self.fordblks += size;
        if state == State::Top && in_main_arena {
            self.keepcost = size;
        }
    }

    pub(super) fn add_mapped(&mut self, size: u64) {
        self.hblks += 1;
        self.hblkhd += size;
    }

    /// Completes the figures of arenas that have so many bytes from the system.
    pub(super) fn of(self, arena: u64) -> Self {
        Self { arena, uordblks: arena.saturating_sub(self.fordblks), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Owner {
    /// By the kernel's id.
    Thread(u32),
    /// By its index.
    Arena(usize),
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread(id) => write!(f, "thread {id}"),
            Self::Arena(index) => write!(f, "arena {index}"),
        }
    }
}

/// A list of freed chunks.
#[derive(Clone, Serialize)]
pub(crate) struct Bin {
    #[serde(flatten)]
    pub owner: Owner,
    /// The state of its chunks.
    pub kind: State,
    pub min_size: u64,
    pub max_size: u64,
    pub count: u64,
    pub bytes: u64,
    /// Its first chunks, in the order of the list.
    pub first: Vec<Address>,
}

impl Bin {
    /// All of a tcache bin of glibc's, with the default settings.
    const SHOWN: usize = 16;

    pub fn new(owner: Owner, kind: State) -> Self {
        Self { owner, kind, min_size: u64::MAX, max_size: 0, count: 0, bytes: 0, first: Vec::new() }
    }

    pub fn add(&mut self, block: Address, size: u64) {
        self.min_size = self.min_size.min(size);
        self.max_size = self.max_size.max(size);
        self.count += 1;
        self.bytes = self.bytes.saturating_add(size);
        if self.first.len() < Self::SHOWN {
            self.first.push(block);
        }
    }
}

impl Display for Bin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            State::Tcache => "the tcache",
            State::Fastbin => "a fastbin",
            State::Depot => "the depot",
            State::Unsorted => "the unsorted bin",
            State::SmallBin => "a small bin",
            State::LargeBin => "a large bin",
            _ => "the tree",
        };
        write!(f, "{kind} of {}", self.owner)
    }
}

/// A word that does not hold what the allocator put there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Damage {
    pub address: Address,
    /// A sentence without its full stop.
    pub problem: String,
    pub cause: Cause,
}

impl Damage {
    /// For the views that are not about damage.
    pub fn warning(&self) -> String {
        format!("the heap is damaged: {}; `verify` tells more", self.problem)
    }
}

/// The mistake that most often leaves some kind of damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    /// The block before the word was written past its end.
    Overflow,
    /// The block that holds the word was written to while it was free.
    WriteAfterFree,
    /// The block that holds the word was freed twice.
    DoubleFree,
    /// The word is part of the allocator's own state.
    StrayWrite,
}

impl Cause {
    pub fn at(self, address: Address, problem: String) -> Damage {
        Damage { address, problem, cause: self }
    }
}
