//! What a walk yields.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};
use clearheap_alloc::chunk;
use serde::Serialize;

use crate::address::{Address, Span};

pub(crate) const PREV_INUSE: u64 = chunk::SizeWord::PREV_INUSE as u64;
pub(crate) const IS_MMAPPED: u64 = chunk::SizeWord::IS_MMAPPED as u64;
pub(crate) const NON_MAIN_ARENA: u64 = chunk::SizeWord::NON_MAIN_ARENA as u64;
const IS_SLOT: u64 = chunk::SizeWord::IS_SLOT as u64;
const IS_HOT: u64 = chunk::SizeWord::IS_HOT as u64;

/// A chunk's size and flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct SizeWord(pub u64);

impl SizeWord {
    /// As glibc reads it, which has no flags in the high bits.
    pub fn size(self) -> u64 {
        self.0 & !(PREV_INUSE | IS_MMAPPED | NON_MAIN_ARENA)
    }

    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// The names of the flags that are set.
    pub fn flags(self) -> impl Iterator<Item = &'static str> {
        [
            (PREV_INUSE, "PREV_INUSE"),
            (IS_MMAPPED, "IS_MMAPPED"),
            (NON_MAIN_ARENA, "NON_MAIN_ARENA"),
            (IS_SLOT, "IS_SLOT"),
            (IS_HOT, "IS_HOT"),
        ]
        .into_iter()
        .filter_map(move |(flag, name)| self.has(flag).then_some(name))
    }
}

impl Display for SizeWord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Address(self.0).fmt(f)
    }
}

/// One piece of a region: a chunk, a slot, or bytes between those. The pieces tile the region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    pub extent: Span,
    /// What a program may use. Its start is what malloc returns, and names the chunk in all output.
    /// It ends a word after `extent` where the next chunk lends its `prev_size`.
    pub block: Span,
    /// A slot has none, nor have the bytes between chunks.
    pub size_word: Option<SizeWord>,
    pub state: State,
    /// An index into the heap's regions.
    pub region: usize,
}

impl Chunk {
    /// Data is very unlikely to pass for so many headers in a row.
    pub(super) const CONVINCING_RUN: usize = 8;

    /// Bytes that have no header and that no program uses, if there are any.
    pub(super) fn filler(extent: Span, state: State, region: usize) -> Option<Self> {
        let block = extent.start.span(0);
        (!extent.is_empty()).then_some(Self { extent, block, size_word: None, state, region })
    }

    /// The bytes from a broken header up to the next sound one. It is named as if it were a chunk.
    pub(super) fn broken(extent: Span, block: Address, word: SizeWord, region: usize) -> Self {
        let block = block.min(extent.end).span(0);
        Self { extent, block, size_word: Some(word), state: State::Unknown, region }
    }

    pub fn address(&self) -> Address {
        self.block.start
    }

    pub fn is_slot(&self) -> bool {
        self.size_word.is_none() && !self.block.is_empty()
    }
}

/// Where a chunk is kept, or what else its bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// The program has it.
    InUse,
    /// Freed, and kept for the thread that freed it.
    Tcache,
    /// Freed, and not yet merged with its neighbours.
    Fastbin,
    /// Freed, and kept whole by its arena for a hot medium size.
    Depot,
    /// Free, and not yet sorted into a bin.
    Unsorted,
    /// Free, in a bin for its exact size.
    SmallBin,
    /// Free, in a bin for a range of sizes.
    LargeBin,
    /// Free, in the tree that stands in for the bins under `--fit`.
    Tree,
    /// A free slot, or a free chunk whose bin is not known.
    Free,
    /// The free end of an arena.
    Top,
    /// The allocator's own records.
    Bookkeeping,
    /// The headers that close a region.
    Fence,
    /// Taken with `sbrk` by other code than malloc.
    Foreign,
    /// Behind a broken header, or missing from a core.
    Unknown,
}

impl State {
    /// Every state, in the order of their numbers.
    pub const ALL: [Self; 14] = [
        Self::InUse,
        Self::Tcache,
        Self::Fastbin,
        Self::Depot,
        Self::Unsorted,
        Self::SmallBin,
        Self::LargeBin,
        Self::Tree,
        Self::Free,
        Self::Top,
        Self::Bookkeeping,
        Self::Fence,
        Self::Foreign,
        Self::Unknown,
    ];

    /// Its name in all output.
    pub fn name(self) -> &'static str {
        match self {
            Self::InUse => "in-use",
            Self::Tcache => "tcache",
            Self::Fastbin => "fastbin",
            Self::Depot => "depot",
            Self::Unsorted => "unsorted",
            Self::SmallBin => "small-bin",
            Self::LargeBin => "large-bin",
            Self::Tree => "tree",
            Self::Free => "free",
            Self::Top => "top",
            Self::Bookkeeping => "bookkeeping",
            Self::Fence => "fence",
            Self::Foreign => "foreign",
            Self::Unknown => "unknown",
        }
    }

    /// Whether `name` is that of this state or of its usage, such as `cached`.
    pub fn matches(self, name: &str) -> bool {
        name == self.name() || name == self.usage().name()
    }

    /// All that [`State::matches`] knows.
    pub fn filter_names() -> Vec<&'static str> {
        let groups = [Usage::Cached, Usage::Overhead].map(Usage::name);
        Self::ALL.map(Self::name).into_iter().chain(groups).collect()
    }

    pub(crate) fn usage(self) -> Usage {
        match self {
            Self::InUse => Usage::InUse,
            Self::Tcache | Self::Fastbin | Self::Depot => Usage::Cached,
            Self::Unsorted
            | Self::SmallBin
            | Self::LargeBin
            | Self::Tree
            | Self::Free
            | Self::Top => Usage::Free,
            Self::Bookkeeping | Self::Fence => Usage::Overhead,
            Self::Foreign | Self::Unknown => Usage::Unknown,
        }
    }
}

impl Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for State {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The states, grouped by what they mean for memory use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    InUse,
    Cached,
    Free,
    Overhead,
    Unknown,
}

impl Usage {
    pub fn name(self) -> &'static str {
        match self {
            Self::InUse => "in-use",
            Self::Cached => "cached",
            Self::Free => "free",
            Self::Overhead => "overhead",
            Self::Unknown => "unknown",
        }
    }

    pub fn style(self) -> Style {
        match self {
            Self::InUse => AnsiColor::Blue.on_default(),
            Self::Cached => AnsiColor::Magenta.on_default(),
            Self::Free => AnsiColor::Yellow.on_default(),
            Self::Overhead => Style::new().dimmed(),
            Self::Unknown => AnsiColor::Red.on_default(),
        }
    }
}
