//! What the pieces of the picture and the places where they wait are called, and how they look.

use anstyle::{AnsiColor, Style};
use clearheap_alloc::observer::Place;
use clearheap_alloc::walk::bin_sizes;
use clearheap_text::{DIM, Number, count};
use serde::Serialize;

use super::picture::{Layer, Picture, Piece, State};
use super::topic::Topic;

pub fn bytes(size: usize) -> String {
    count(size as u64, "byte")
}

pub fn number(value: usize) -> Number {
    Number(value as u64)
}

/// A place, as a sentence names it.
pub fn phrase(place: Place) -> String {
    let article = match place {
        Place::Top => "",
        Place::Tcache | Place::Depot | Place::Unsorted | Place::Tree => "the ",
        Place::Fastbin | Place::SmallBin | Place::LargeBin => "a ",
        Place::Slab => "its ",
    };
    format!("{article}{}", Topic::from(place).name())
}

/// What a piece is, in a few words.
pub fn status(piece: &Piece) -> String {
    match piece.state {
        State::InUse { request: Some(request) } => format!("in use, holds {}", bytes(request)),
        State::InUse { request: None } => "in use".into(),
        State::Cached { thread: 1, .. } => "in the tcache".into(),
        State::Cached { thread, .. } => format!("in thread {thread}'s tcache"),
        State::Free(Place::Top) => "top".into(),
        State::Free(Place::Tree) => "free".into(),
        State::Free(place) if place.is_unmerged() => format!("in {}", phrase(place)),
        State::Free(place) => format!("free in {}", phrase(place)),
        State::Slab(slots) => format!(
            "slab: {} of {}, {} in use, {} cached",
            count(slots.count as u64, "slot"),
            number(slots.size),
            number(slots.in_use),
            number(slots.cached)
        ),
        State::Arena { number, by_break } => {
            let arena = if number == 0 { "main arena".into() } else { format!("arena {number}") };
            format!("{arena}, by {}", if by_break { "brk" } else { "mmap" })
        }
        State::Mapping => "a mapping of its own".into(),
    }
}

/// Such as `312 chunks, 290 of them in use`.
pub fn summary(chunks: &[&Piece]) -> String {
    let is_used = |chunk: &&&Piece| matches!(chunk.state, State::InUse { .. } | State::Slab(_));
    let in_use = number(chunks.iter().filter(is_used).count());
    format!("{}, {in_use} of them in use", count(chunks.len() as u64, "chunk"))
}

/// The kinds of piece that are drawn differently. The page has a CSS class for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Look {
    Used,
    Tcache,
    /// In a fastbin or the depot.
    Fastbin,
    Free,
    Top,
    Slab,
    /// Many chunks as one.
    Stretch,
    Brk,
    Mmap,
    Mapping,
}

impl Look {
    pub fn of(piece: &Piece) -> Self {
        match piece.state {
            State::Arena { by_break: true, .. } => Self::Brk,
            State::Arena { .. } => Self::Mmap,
            State::Mapping => Self::Mapping,
            State::InUse { .. } => Self::Used,
            State::Cached { .. } => Self::Tcache,
            State::Free(place) if place.is_unmerged() => Self::Fastbin,
            State::Free(Place::Top) => Self::Top,
            State::Free(_) => Self::Free,
            State::Slab(_) => Self::Slab,
        }
    }

    /// The page's colours, on a terminal.
    pub fn style(self) -> Style {
        match self {
            Self::Used => AnsiColor::Blue.on_default(),
            Self::Tcache => AnsiColor::Yellow.on_default(),
            Self::Fastbin => AnsiColor::Red.on_default(),
            Self::Free => AnsiColor::Green.on_default(),
            Self::Slab => AnsiColor::Magenta.on_default(),
            _ => DIM,
        }
    }
}

/// The list that a free piece waits in. Lists sort in the order in which they are searched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Bin {
    rank: (u8, usize, usize),
    pub label: String,
    /// Whether its members may differ in size.
    pub is_mixed: bool,
}

impl Bin {
    /// The bin of a piece in `picture`. A label names a thread or an arena other than the first.
    /// The tree has no order that a list could show, and so is no bin.
    pub fn of(piece: &Piece, picture: &Picture) -> Option<Self> {
        let (place, owner) = match piece.state {
            State::Cached { thread: 1, .. } => (Place::Tcache, None),
            State::Cached { thread, .. } => (Place::Tcache, Some(("thread", thread))),
            State::Free(Place::Top | Place::Tree) => return None,
            State::Free(place) => match picture.covering(Layer::Region, piece.span.start)?.state {
                State::Arena { number: number @ 1.., .. } => {
                    (place, Some(("arena", number.into())))
                }
                _ => (place, None),
            },
            _ => return None,
        };
        let size = piece.span.len();
        let (size, sizes) = match piece.state {
            State::Cached { size, with_slots, .. } => {
                (size, format!(" {}{}", number(size), if with_slots { ", slots" } else { "" }))
            }
            State::Free(Place::Unsorted) => (0, String::new()),
            State::Free(Place::LargeBin) => match bin_sizes(size).into_inner() {
                (least, usize::MAX) => (least, format!(" from {}", number(least))),
                (least, most) => (least, format!(" {}–{}", number(least), number(most))),
            },
            _ => (size, format!(" {}", number(size))),
        };
        let whose = owner.map(|(kind, number)| format!(", {kind} {number}")).unwrap_or_default();
        Some(Self {
            rank: (place as u8, owner.map_or(0, |owner| owner.1), size),
            label: format!("{}{sizes}{whose}", Topic::from(place).name()),
            is_mixed: matches!(place, Place::Unsorted | Place::LargeBin),
        })
    }
}
