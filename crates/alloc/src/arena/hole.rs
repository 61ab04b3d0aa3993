//! Free memory, as a value while it is worked on and as a chunk while it waits.
//!
//! ```text
//!  | header | bin or tree links | idle links | clean | idle ... | clean ... | idle ... |
//!                               '- only if it holds -'|<--------- whole pages -------->|
//!                                   a whole page
//! ```
//!
//! A page of a hole is *clean* if it is known to hold zeros and no memory, and otherwise *idle*.
//! A hole remembers one run of clean pages. When two holes merge, the shorter run is forgotten:
//! it may be purged twice, but no idle page ever passes for clean.

use core::cell::Cell;

use crate::address::{Address, Span};
use crate::chunk::{ALIGN, Chunk, HEADER, MIN_CHUNK};
use crate::fault::{Fault, Misuse};
use crate::list::{Links, Node};

/// The fields of a free chunk. The smallest chunks have room for `links` only.
#[repr(C)]
pub(crate) struct Fields {
    /// The neighbours in a bin, or the children in a tree.
    pub links: Links<FreeChunk>,
    pub idle_links: Links<IdleChunk>,
    pub clean: Cell<Span>,
}

/// Where a free chunk's purgeable bytes begin.
pub(crate) const BODY: usize = HEADER + size_of::<Fields>();

/// A borrow of one of the [`Fields`] alone, since the chunk may be too small for the others.
macro_rules! field {
    ($chunk:expr, $name:ident) => {
        // SAFETY: the arena owns a free chunk's bytes, and asks only for fields that fit.
        unsafe { &(*$chunk.block().address().as_ptr::<Fields>()).$name }
    };
}

/// A chunk in a bin or a tree. Only this type can reach the links.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct FreeChunk(pub Chunk);

impl FreeChunk {
    /// In a tree, the link to its left (0) or right (1) child. It lasts while the chunk is free.
    #[inline(always)]
    pub fn child<'free>(self, side: usize) -> &'free Cell<Option<Self>> {
        // SAFETY: the arena owns a free chunk's bytes, which begin with two links.
        let links = unsafe { &*self.0.block().address().as_ptr::<[Cell<Option<Self>>; 2]>() };
        &links[side]
    }

    #[inline(always)]
    pub fn set_children(self, [left, right]: [Option<Self>; 2]) {
        self.child(0).set(left);
        self.child(1).set(right);
    }

    /// Whether a link is null, or aligned and outside the kernel's part of the address space.
    #[inline(always)]
    pub fn has_plausible_bits(link: Option<Self>) -> bool {
        const UNUSED_BITS: usize = !((1_u64 << 48) - 1) as usize;
        link.map_or(0, |chunk| chunk.0.address().0) & (UNUSED_BITS | (ALIGN - 1)) == 0
    }

    #[inline]
    pub fn clean(&self) -> &Cell<Span> {
        field!(self.0, clean)
    }
}

impl Node for FreeChunk {
    #[inline]
    fn links(&self) -> &Links<Self> {
        field!(self.0, links)
    }

    #[inline]
    fn is_plausible(self) -> bool {
        Self::has_plausible_bits(Some(self)) && (self.0.address().0 >= 4096 || !cfg!(unix))
    }

    #[cold]
    fn broken(self) -> Fault {
        self.0.fault(Misuse::CorruptLink)
    }
}

/// A free chunk with idle pages, as a member of an idle list.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct IdleChunk(pub FreeChunk);

impl Node for IdleChunk {
    #[inline]
    fn links(&self) -> &Links<Self> {
        field!(self.0.0, idle_links)
    }

    #[inline]
    fn is_plausible(self) -> bool {
        self.0.is_plausible()
    }

    #[cold]
    fn broken(self) -> Fault {
        self.0.broken()
    }
}

/// Free memory that is on no list.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Hole {
    pub span: Span,
    /// Page-aligned. Only what lies within [`Hole::pages`] counts.
    pub clean: Span,
}

impl Hole {
    /// Memory that a program has used.
    #[inline]
    pub const fn dirty(span: Span) -> Self {
        Self { span, clean: Span::EMPTY }
    }

    /// The pages that could be purged without losing the chunk's fields.
    #[inline]
    pub fn pages(self, page: usize) -> Span {
        Span { start: self.span.start + BODY, end: self.span.end }.whole(page)
    }

    /// The bytes of its idle pages.
    #[inline]
    pub fn idle(self, page: usize) -> usize {
        let pages = self.pages(page);
        pages.len() - self.clean.overlap(pages).len()
    }

    /// The piece of it that covers `span`.
    #[inline]
    pub fn part(self, span: Span) -> Self {
        Self { span, clean: self.clean }
    }

    /// It and the hole that follows, as one.
    #[inline]
    pub fn join(self, upper: Self) -> Self {
        let span = Span { start: self.span.start, end: upper.span.end };
        Self {
            span,
            clean: if self.clean.len() > upper.clean.len() { self.clean } else { upper.clean },
        }
    }
}

/// A chunk that is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// A chunk size.
    pub size: usize,
    /// Of its block: a power of two, at least [`ALIGN`].
    pub align: usize,
}

impl Request {
    /// A request with the usual alignment.
    #[inline]
    pub const fn plain(size: usize) -> Self {
        Self { size, align: ALIGN }
    }

    /// A hole of this size fits the request wherever it lies.
    #[inline]
    pub const fn sure_size(self) -> usize {
        if self.align == ALIGN { self.size } else { self.size.saturating_add(self.align + ALIGN) }
    }

    /// The lowest address from `start` for the chunk. What it skips is large enough to be a chunk.
    #[inline]
    pub fn lowest_from(self, start: Address) -> Address {
        if self.align == ALIGN {
            return start;
        }
        let at = (start + HEADER).align_up(self.align) - HEADER;
        if at != start && at - start < MIN_CHUNK { at + self.align } else { at }
    }

    /// Whether the chunk can be cut from `span`.
    #[inline]
    pub fn fits(self, span: Span) -> bool {
        (self.lowest_from(span.start) - span.start).saturating_add(self.size) <= span.len()
    }
}
