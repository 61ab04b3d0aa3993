//! Reading an arena's free chunks: in its fastbins and its depot, and in its bins or its tree.

use core::mem::offset_of;

use super::arena::field;
use super::{ArenaView, Memory, Result, Walk, ensure};
use crate::address::{Address, Span};
use crate::arena::bins::{self, BINS, Bins};
use crate::arena::fastbins;
use crate::arena::hole::{Fields, FreeChunk};
use crate::arena::tree::{Path, Tree};
use crate::chunk::{ALIGN, HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::list::List;
use crate::observer::Place;
use crate::parts::class::MEDIUM_CLASSES;
use crate::parts::depot::{Depot, Pile};

const LINKS: usize = HEADER + offset_of!(Fields, links);
/// Two chunks' paths part long before this.
const MAX_DEPTH: u32 = u128::BITS;

/// Where an arena's [`Bins`] or its [`Tree`] lie.
#[derive(Clone, Copy)]
pub(super) enum IndexView {
    Bins(Address),
    Tree(Address),
}

impl<M: Memory + ?Sized> Walk<'_, M> {
    /// Visits each free chunk of an arena but top, with its place and its bin's number: the unmerged,
    /// then the unsorted and the sorted bins or else the tree, each bin from its first chunk.
    pub fn binned(
        &self,
        arena: &ArenaView,
        mut visit: impl FnMut(Place, usize, Span) -> Result,
    ) -> Result {
        self.unmerged(arena, &mut visit)?;
        match self.index(arena)? {
            IndexView::Bins(bins) => {
                let mut visit_list = |list, place, number| {
                    let is_chunk = |chunk| self.is_in(arena, chunk);
                    self.list(list, LINKS, is_chunk, |chunk| {
                        visit(place, number, self.free_chunk(arena, chunk)?)
                    })
                };
                visit_list(bins + offset_of!(Bins, unsorted), Place::Unsorted, 0)?;
                (0..BINS).try_for_each(|bin| {
                    let list = bins + offset_of!(Bins, sorted) + bin * size_of::<List<FreeChunk>>();
                    visit_list(list, bins::place_of(bin * ALIGN), bin)
                })
            }
            IndexView::Tree(tree) => (0..BINS).try_for_each(|bin| {
                let link = tree + offset_of!(Tree, lowest) + (BINS + bin) * WORD;
                let Some(root) = self.linked(arena, link, link)? else { return Ok(()) };
                self.subtree(arena, root, 0, &mut |chunk| visit(Place::Tree, bin, chunk))
            }),
        }
    }

    /// Visits each chunk in an arena's fastbins and depot, as [`Walk::binned`] does.
    pub fn unmerged(
        &self,
        arena: &ArenaView,
        mut visit: impl FnMut(Place, usize, Span) -> Result,
    ) -> Result {
        for index in 0..fastbins::FASTBINS {
            let first = self.address(field!(arena, fast.first) + index * WORD);
            let next = |chunk: Address| {
                let next = Address(fastbins::mask(chunk + HEADER, self.word(chunk + HEADER)?));
                ensure(next.0 == 0 || self.is_in(arena, next)?, "bad link", chunk).map(|()| next)
            };
            self.follow(first, next).try_for_each(|chunk| {
                visit(Place::Fastbin, index, self.free_chunk(arena, chunk?)?)
            })?;
        }
        for index in 0..MEDIUM_CLASSES {
            let pile = arena.depot() + offset_of!(Depot, stacks) + index * size_of::<Pile>();
            self.stack(pile + offset_of!(Pile, top), pile + offset_of!(Pile, limits), |block| {
                let chunk = block.address() - HEADER;
                ensure(self.is_in(arena, chunk)?, "bad link", pile)?;
                visit(Place::Depot, index, self.free_chunk(arena, chunk)?)
            })?;
        }
        Ok(())
    }

    pub(super) fn index(&self, arena: &ArenaView) -> Result<IndexView> {
        let tag = field!(arena, index);
        let is_tree = self.word(tag)?;
        ensure(is_tree <= 1, "bad arena record", arena.address)?;
        let fields = tag + align_of::<Bins>().max(WORD);
        Ok(if is_tree == 1 { IndexView::Tree(fields) } else { IndexView::Bins(fields) })
    }

    /// Each child must be higher than its parent and on its own path, so none is reached twice.
    fn subtree(
        &self,
        arena: &ArenaView,
        parent: Span,
        depth: u32,
        visit: &mut dyn FnMut(Span) -> Result,
    ) -> Result {
        visit(parent)?;
        for side in 0..2 {
            let link = parent.start + LINKS + side * WORD;
            let Some(child) = self.linked(arena, link, parent.start)? else { continue };
            let is_in_place = child.start > parent.start
                && depth < MAX_DEPTH
                && Path::of(child).follows(Path::of(parent), depth)
                && Path::of(child).side(depth) == side;
            ensure(is_in_place, "bad link", parent.start)?;
            self.subtree(arena, child, depth + 1, visit)?;
        }
        Ok(())
    }

    /// The free chunk that `link`, a field of `owner`, leads to.
    fn linked(&self, arena: &ArenaView, link: Address, owner: Address) -> Result<Option<Span>> {
        match self.address(link)? {
            Address(0) => Ok(None),
            chunk => {
                ensure(self.is_in(arena, chunk)?, "bad link", owner)?;
                self.free_chunk(arena, chunk).map(Some)
            }
        }
    }

    fn free_chunk(&self, arena: &ArenaView, chunk: Address) -> Result<Span> {
        let word = SizeWord(self.word(chunk + WORD)?);
        ensure(
            word.is_plausible(arena.flag(), MIN_CHUNK, arena.footprint),
            "bad size word",
            chunk,
        )?;
        Ok(Span::at(chunk, word.size()))
    }
}
