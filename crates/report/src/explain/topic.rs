//! The word or two that each line of a passage is filed under: the paths that `explain` can name.

use clearheap_alloc::Fit;
use clearheap_alloc::observer::Place;
use serde::{Serialize, Serializer};

macro_rules! topics {
    ($($topic:ident => $name:literal,)*) => {
        /// What a line is about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Topic { $(#[doc = $name] $topic),* }

        impl Topic {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$topic),*];

            /// As it is printed.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$topic => $name),* }
            }
        }
    };
}

topics! {
    Block => "block",
    Size => "size",
    Tcache => "tcache",
    Fastbin => "fastbin",
    Depot => "depot",
    Unsorted => "unsorted bin",
    SmallBin => "small bin",
    LargeBin => "large bin",
    Top => "top",
    Slab => "slab",
    Tree => "free tree",
    FirstFit => "first fit",
    BestFit => "best fit",
    WorstFit => "worst fit",
    Split => "split",
    Merge => "merge",
    PrevInuse => "PREV_INUSE",
    InPlace => "in place",
    Move => "move",
    Brk => "brk",
    Mmap => "mmap",
    NewTop => "new top",
    Mremap => "mremap",
    Munmap => "munmap",
    Madvise => "madvise",
    Shrink => "shrink",
    Sort => "sort",
    Consolidate => "consolidate",
    Refill => "refill",
    Flush => "flush",
    NewSlab => "new slab",
    EmptySlab => "empty slab",
    Dissolve => "dissolve",
    Damage => "damage",
    Fail => "fail",
    End => "end",
}

impl From<Place> for Topic {
    fn from(place: Place) -> Self {
        match place {
            Place::Tcache => Self::Tcache,
            Place::Fastbin => Self::Fastbin,
            Place::Depot => Self::Depot,
            Place::Unsorted => Self::Unsorted,
            Place::SmallBin => Self::SmallBin,
            Place::LargeBin => Self::LargeBin,
            Place::Tree => Self::Tree,
            Place::Top => Self::Top,
            Place::Slab => Self::Slab,
        }
    }
}

impl From<Fit> for Topic {
    fn from(fit: Fit) -> Self {
        match fit {
            Fit::First => Self::FirstFit,
            Fit::Best => Self::BestFit,
            Fit::Worst => Self::WorstFit,
        }
    }
}

impl Serialize for Topic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
