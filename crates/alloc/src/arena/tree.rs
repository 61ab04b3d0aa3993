//! The index of free chunks under an exact placement policy.
//!
//! It is a treap, ordered by address for first fit and by size for the others, in which each node
//! knows the largest size below it. Every policy is then one search: the leftmost chunk of at
//! least some size. The smallest chunks have no word for that figure and need none, so they form
//! a treap of their own.

use core::cell::Cell;

use super::hole::{FreeChunk, Request};
use crate::chunk::MIN_CHUNK;
use crate::fault::Fault;
use crate::list::Node;
use crate::observer::{Observer, Step, observe};
use crate::setting::Fit;

type Link = Option<FreeChunk>;

#[repr(C)]
pub(crate) struct Tree {
    /// Of the chunks of `MIN_CHUNK` bytes, and of the rest.
    pub roots: [Link; 2],
}

impl Tree {
    pub const fn new() -> Self {
        Self { roots: [None; 2] }
    }

    #[inline(never)]
    pub fn insert(&mut self, fit: Fit, chunk: FreeChunk) -> Result<(), Fault> {
        let size = chunk.0.size();
        let stays_above = |node: FreeChunk| {
            let stays = outranks(node, chunk);
            if stays && size > MIN_CHUNK {
                node.largest().set(node.largest().get().max(size));
            }
            stays
        };
        self.change(fit, chunk, stays_above, |tree| insert(fit, tree, chunk).map(Some))
    }

    #[inline(never)]
    pub fn remove(&mut self, fit: Fit, chunk: FreeChunk) -> Result<(), Fault> {
        let size = chunk.0.size();
        let keeps_largest =
            |node: FreeChunk| node != chunk && (size == MIN_CHUNK || node.largest().get() > size);
        self.change(fit, chunk, keeps_largest, |tree| remove(fit, tree, chunk))
    }

    /// Goes towards `chunk` while `is_settled` holds, and rebuilds only the subtree there, which is
    /// mostly a few nodes.
    #[inline(always)]
    fn change(
        &mut self,
        fit: Fit,
        chunk: FreeChunk,
        is_settled: impl Fn(FreeChunk) -> bool,
        rebuild: impl FnOnce(Link) -> Result<Link, Fault>,
    ) -> Result<(), Fault> {
        let root = &mut self.roots[usize::from(chunk.0.size() > MIN_CHUNK)];
        let (mut parent, mut tree) = (None, *root);
        while let Some(node) = tree.filter(|&node| is_settled(node)) {
            let side = Side::of(fit, chunk, node);
            (parent, tree) = (Some((node, side)), child(node, side)?);
        }
        let tree = rebuild(tree)?;
        match parent {
            Some((node, side)) => side.link(&node).set(tree),
            None => *root = tree,
        }
        Ok(())
    }

    /// The chunk that `fit` chooses for `request`, which stays in the tree.
    #[inline(never)]
    pub fn find<O: Observer>(&self, fit: Fit, request: Request) -> Result<Link, Fault> {
        let most = largest(self.roots[0]).max(largest(self.roots[1]));
        for size in [request.size, request.sure_size()] {
            let size = if fit == Fit::Worst { size.max(most) } else { size };
            let found = [leftmost::<O>(self.roots[0], size)?, leftmost::<O>(self.roots[1], size)?];
            let choice = found.into_iter().flatten().min_by_key(|&chunk| key(fit, chunk));
            if choice.is_none_or(|chunk| request.fits(chunk.0.span())) {
                return Ok(choice);
            }
        }
        Ok(None)
    }
}

/// One number, so that a comparison needs no branch.
fn key(fit: Fit, chunk: FreeChunk) -> u128 {
    let size = if fit == Fit::First { 0 } else { chunk.0.size() };
    (size as u128) << u64::BITS | chunk.0.address().0 as u128
}

/// Whether `a` belongs nearer the root than `b`.
fn outranks(a: FreeChunk, b: FreeChunk) -> bool {
    a.0.address().hash() > b.0.address().hash()
}

#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
}

impl Side {
    /// The side of `node` on which `chunk` belongs.
    fn of(fit: Fit, chunk: FreeChunk, node: FreeChunk) -> Self {
        if key(fit, chunk) < key(fit, node) { Self::Left } else { Self::Right }
    }

    fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    fn link(self, node: &FreeChunk) -> &Cell<Link> {
        match self {
            Self::Left => &node.links().prev,
            Self::Right => &node.links().next,
        }
    }
}

/// Ranks fall strictly towards the leaves, so a smashed link cannot make a search go round.
fn child(node: FreeChunk, side: Side) -> Result<Link, Fault> {
    match side.link(&node).get() {
        Some(child) if !(child.is_plausible() && outranks(node, child)) => Err(node.broken()),
        child => Ok(child),
    }
}

fn largest(tree: Link) -> usize {
    tree.map_or(0, |n| if n.0.size() == MIN_CHUNK { MIN_CHUNK } else { n.largest().get() })
}

/// Gives `node` a new child on one side.
fn adopt(node: FreeChunk, side: Side, tree: Link) -> Result<FreeChunk, Fault> {
    side.link(&node).set(tree);
    if node.0.size() > MIN_CHUNK {
        let below = largest(tree).max(largest(child(node, side.other())?));
        node.largest().set(below.max(node.0.size()));
    }
    Ok(node)
}

fn insert(fit: Fit, tree: Link, chunk: FreeChunk) -> Result<FreeChunk, Fault> {
    let Some(node) = tree else {
        Side::Left.link(&chunk).set(None);
        return adopt(chunk, Side::Right, None);
    };
    let side = Side::of(fit, chunk, node);
    let below = insert(fit, child(node, side)?, chunk)?;
    if outranks(node, below) {
        return adopt(node, side, Some(below));
    }
    let node = adopt(node, side, child(below, side.other())?)?;
    adopt(below, side.other(), Some(node))
}

fn remove(fit: Fit, tree: Link, chunk: FreeChunk) -> Result<Link, Fault> {
    let node = tree.ok_or_else(|| chunk.broken())?;
    if node == chunk {
        return join(child(node, Side::Left)?, child(node, Side::Right)?);
    }
    let side = Side::of(fit, chunk, node);
    adopt(node, side, remove(fit, child(node, side)?, chunk)?).map(Some)
}

/// One tree from two, where all of `low` comes before all of `high`.
fn join(low: Link, high: Link) -> Result<Link, Fault> {
    let (Some(left), Some(right)) = (low, high) else { return Ok(low.or(high)) };
    let root = if outranks(left, right) {
        adopt(left, Side::Right, join(child(left, Side::Right)?, high)?)
    } else {
        adopt(right, Side::Left, join(low, child(right, Side::Left)?)?)
    };
    root.map(Some)
}

/// The first chunk, in the tree's order, of at least `size` bytes.
fn leftmost<O: Observer>(mut tree: Link, size: usize) -> Result<Link, Fault> {
    while let Some(node) = tree.filter(|_| largest(tree) >= size) {
        observe!(Step::Probed(node.0.span()));
        let left = child(node, Side::Left)?;
        tree = if largest(left) >= size {
            left
        } else if node.0.size() >= size {
            return Ok(tree);
        } else {
            child(node, Side::Right)?
        };
    }
    Ok(None)
}
