//! The index of free chunks under an exact placement policy.
//!
//! ```text
//!                   lowest                a tournament, for first fit only
//!             lowest      lowest
//!           root  root  root  root        one for each bin
//!           /  \        /
//!         ...  ...    ...                 that bin's chunks, linked through themselves
//! ```
//!
//! Each bin is a priority search trie. A chunk lies somewhere on its [`Path`], and above all chunks
//! with higher addresses. So a root is its bin's lowest chunk, and smaller sizes lie to the left.
//! A search goes only as deep as sizes differ within the bin, which for a small bin is not at all.

use core::cell::Cell;
use core::hint::select_unpredictable;

use super::MAX_CHUNK;
use super::bins::{self, BINS, BinSet, bin_of};
use super::hole::{FreeChunk, Request};
use crate::address::{Address, Span};
use crate::fault::{Fault, Misuse};
use crate::list::Node;
use crate::observer::{Observer, Step, observe};
use crate::setting::Fit;

type Link = Option<FreeChunk>;

const LEFT: usize = 0;
const RIGHT: usize = 1;

#[repr(C)]
pub(crate) struct Tree {
    pub fit: Fit,
    pub filled: BinSet,
    /// The roots, from `BINS` on. Under first fit, each `n` before them has the lower of `2n` and
    /// `2n + 1`.
    pub lowest: [Link; 2 * BINS],
}

impl Tree {
    pub const fn new(fit: Fit) -> Self {
        Self { fit, filled: BinSet::new(), lowest: [None; _] }
    }

    #[inline(never)]
    pub fn insert(&mut self, chunk: FreeChunk, size: usize) -> Result<(), Fault> {
        let bin = bin_of(size);
        let (link, mut depth) = descend(&mut self.lowest[BINS + bin], chunk, size)?;
        let is_root = depth == 0;
        // Each chunk from here on gives up its place, and goes one step further on its own path.
        let (mut moving, mut next) = (chunk, link.replace(Some(chunk)));
        while let Some(displaced) = next {
            let (below, side) = (children(displaced)?, Path::of(displaced.0.span()).side(depth));
            moving.set_children(below);
            moving.child(side).set(next);
            next = select_unpredictable(side == LEFT, below[LEFT], below[RIGHT]);
            (moving, depth) = (displaced, depth + 1);
        }
        moving.set_children([None; 2]);
        if is_root {
            self.note_root(bin);
        }
        Ok(())
    }

    #[inline(never)]
    pub fn remove(&mut self, chunk: FreeChunk, size: usize) -> Result<(), Fault> {
        let bin = bin_of(size);
        let (mut link, depth) = descend(&mut self.lowest[BINS + bin], chunk, size)?;
        if link.get() != Some(chunk) {
            return Err(chunk.broken());
        }
        // The lower child takes each place that is left empty.
        let mut orphans = children(chunk)?;
        loop {
            let side = usize::from(rank(orphans[RIGHT]) < rank(orphans[LEFT]));
            link.set(orphans[side]);
            let Some(heir) = orphans[side] else { break };
            let sibling = orphans[1 - side];
            orphans = children(heir)?;
            heir.child(1 - side).set(sibling);
            link = heir.child(side);
        }
        if depth == 0 {
            self.note_root(bin);
        }
        Ok(())
    }

    /// The chunk that the policy chooses for `request`, which stays in the tree.
    #[inline(never)]
    pub fn find<O: Observer>(&self, request: Request) -> Result<Link, Fault> {
        for size in [request.size, request.sure_size()] {
            if size > MAX_CHUNK {
                break;
            }
            let choice = match self.fit {
                Fit::First => self.first::<O>(size)?,
                Fit::Best => self.best::<O>(size)?,
                Fit::Worst => self.worst::<O>()?.filter(|chunk| chunk.0.size() >= size),
            };
            match choice {
                Some(chunk) if chunk.0.size() < size => {
                    return Err(chunk.0.fault(Misuse::CorruptHeader));
                }
                Some(chunk) if !request.fits(chunk.0.span()) => {}
                _ => return Ok(choice),
            }
        }
        Ok(None)
    }

    fn first<O: Observer>(&self, size: usize) -> Result<Link, Fault> {
        let (bin, path) = (bin_of(size), Path::to_size(size));
        let (mut choice, mut link, mut depth) = (self.lowest_from(bin + 1), self.root(bin), 0);
        while let Some(chunk) = link.filter(|_| rank(link) < rank(choice)) {
            if probe::<O>(chunk) >= size {
                return Ok(link);
            }
            let (side, below) = (path.side(depth), children(chunk)?);
            if side == LEFT {
                choice = lower(choice, below[RIGHT]);
            }
            (link, depth) = (below[side], depth + 1);
        }
        choice.map(probe::<O>);
        Ok(choice)
    }

    fn best<O: Observer>(&self, size: usize) -> Result<Link, Fault> {
        let (bin, path) = (bin_of(size), Path::to_size(size));
        let (mut choice, mut link, mut depth) = (None, self.root(bin), 0);
        // The last subtree that was passed on the right, all of whose chunks are large enough.
        let mut larger = (None, 0);
        while let Some(chunk) = link {
            match probe::<O>(chunk) {
                found if found == size => return Ok(link),
                found if found > size => choice = prefer(LEFT, choice, link),
                _ => {}
            }
            let (side, below) = (path.side(depth), children(chunk)?);
            (link, depth) = (below[side], depth + 1);
            if side == LEFT && below[RIGHT].is_some() {
                larger = (below[RIGHT], depth);
            }
        }
        if choice.or(larger.0).is_none() {
            larger = (self.filled.first_from(bin + 1).and_then(|bin| self.root(bin)), 0);
        }
        Ok(prefer(LEFT, choice, outermost::<O>(LEFT, larger.0, larger.1)?))
    }

    fn worst<O: Observer>(&self) -> Result<Link, Fault> {
        outermost::<O>(RIGHT, self.filled.last().and_then(|bin| self.root(bin)), 0)
    }

    #[inline]
    fn root(&self, bin: usize) -> Link {
        self.lowest[BINS + bin]
    }

    /// The lowest chunk in `bin` and all later ones.
    #[inline]
    fn lowest_from(&self, bin: usize) -> Link {
        let (mut from, mut to, mut lowest) = (BINS + bin, 2 * BINS, None);
        while from < to {
            lowest = lower(lowest, lower(self.lowest[from], self.lowest[to - 1]));
            (from, to) = (from.div_ceil(2), to / 2);
        }
        lowest
    }

    /// Follows a change of a bin's root.
    #[inline]
    fn note_root(&mut self, bin: usize) {
        let (mut place, mut lowest) = (BINS + bin, self.root(bin));
        self.filled.insert(bin);
        self.filled.remove_if(bin, lowest.is_none());
        while self.fit == Fit::First && place > 1 {
            lowest = lower(lowest, self.lowest[place ^ 1]);
            place /= 2;
            self.lowest[place] = lowest;
        }
    }
}

/// A way down from a root, with a bit for each step: first the bits in which the sizes of that bin
/// differ, and then a hash of the address, which keeps the chunks of one size in balance.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    bits: u64,
    size_steps: u32,
}

impl Path {
    #[inline]
    pub fn of(chunk: Span) -> Self {
        let Self { bits, size_steps } = Self::to_size(chunk.end - chunk.start);
        Self { bits: bits | chunk.start.hash() >> size_steps, size_steps }
    }

    #[inline]
    fn to_size(size: usize) -> Self {
        let (offset, size_steps) = bins::within_bin(size);
        Self { bits: (offset as u64).rotate_right(size_steps), size_steps }
    }

    /// Which child comes after the place at `depth`. A path that has run out begins again.
    #[inline]
    pub fn side(self, depth: u32) -> usize {
        (self.bits.rotate_left(depth) >> (u64::BITS - 1)) as usize
    }

    /// Whether it leads to the same place at `depth` as `other` does.
    pub fn follows(self, other: Self, depth: u32) -> bool {
        (self.bits ^ other.bits).leading_zeros() >= depth.min(u64::BITS)
    }
}

/// The first place on the path of `chunk` that holds no lower chunk, and its depth.
#[inline(always)]
fn descend(root: &mut Link, chunk: FreeChunk, size: usize) -> Result<(&Cell<Link>, u32), Fault> {
    let path = Path::of(Span::at(chunk.0.address(), size));
    let (mut link, mut depth) = (Cell::from_mut(root), 0);
    while let Some(above) = link.get().filter(|&above| rank(Some(above)) < rank(Some(chunk))) {
        link = above.child(path.side(depth));
        check(above, link.get())?;
        depth += 1;
    }
    Ok((link, depth))
}

/// The smallest (`LEFT`) or largest (`RIGHT`) chunk of a subtree at `depth`; of equals, the lowest.
#[inline(always)]
fn outermost<O: Observer>(side: usize, subtree: Link, depth: u32) -> Result<Link, Fault> {
    let Some(mut chunk) = subtree else { return Ok(None) };
    let mut choice = subtree;
    for _ in depth..Path::to_size(probe::<O>(chunk)).size_steps {
        let below = children(chunk)?;
        let Some(next) = below[side].or(below[1 - side]) else { break };
        probe::<O>(next);
        (chunk, choice) = (next, prefer(side, choice, Some(next)));
    }
    Ok(choice)
}

/// The smaller (`LEFT`) or larger (`RIGHT`) chunk; of equals, the lower.
#[inline(always)]
fn prefer(side: usize, a: Link, b: Link) -> Link {
    let key = |chunk: &FreeChunk| {
        (if side == LEFT { chunk.0.size() } else { !chunk.0.size() }, chunk.0.address())
    };
    a.into_iter().chain(b).min_by_key(key)
}

/// The size of a chunk that a search looks at.
#[inline(always)]
fn probe<O: Observer>(chunk: FreeChunk) -> usize {
    observe!(Step::Probed(chunk.0.span()));
    chunk.0.size()
}

/// Orders chunks by address, with no chunk last.
#[inline(always)]
fn rank(link: Link) -> Address {
    link.map_or(Address(0), |chunk| chunk.0.address()) - 1
}

#[inline(always)]
fn lower(a: Link, b: Link) -> Link {
    select_unpredictable(rank(b) < rank(a), b, a)
}

#[inline(always)]
fn children(parent: FreeChunk) -> Result<[Link; 2], Fault> {
    Ok([check(parent, parent.child(LEFT).get())?, check(parent, parent.child(RIGHT).get())?])
}

/// Addresses rise strictly towards the leaves, so a smashed link cannot make a search go round.
#[inline(always)]
fn check(parent: FreeChunk, child: Link) -> Result<Link, Fault> {
    let is_sound = (rank(child) > rank(Some(parent))) & FreeChunk::has_plausible_bits(child);
    if is_sound { Ok(child) } else { Err(parent.broken()) }
}
