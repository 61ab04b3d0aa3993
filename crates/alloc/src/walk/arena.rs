//! Reading an arena: its regions, chunks, slabs and bins.

use core::iter;
use core::mem::offset_of;

use super::{AnyHeap, Damage, Memory, Result, Walk, ensure, guarded};
use crate::address::{Address, Span};
use crate::arena::bins::{self, BINS};
use crate::arena::hole::{Fields, FreeChunk};
use crate::arena::{fastbins, region};
use crate::chunk::{ALIGN, HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::heap::{Chunks, Line, MAX_ARENAS, SharedArena};
use crate::list::{Links, List};
use crate::observer::Place;
use crate::os::lock::Lock;
use crate::parts::class::Class;
use crate::parts::page_map;
use crate::parts::shelf::Shelf;
use crate::parts::slab::{self, SLAB};

/// The address of a field of the arena.
macro_rules! field {
    ($view:expr, $($path:tt)+) => {
        $view.arena() + core::mem::offset_of!(crate::arena::Arena<()>, $($path)+)
    };
}
pub(super) use field;

pub(super) const NEXT: usize =
    HEADER + offset_of!(Fields, links) + offset_of!(Links<FreeChunk>, next);
pub(super) const PREV: usize =
    HEADER + offset_of!(Fields, links) + offset_of!(Links<FreeChunk>, prev);
/// No treap of as many chunks as fit in memory is this deep.
const MAX_DEPTH: usize = 200;

/// An arena.
#[derive(Clone, Copy, Debug)]
pub struct ArenaView {
    /// 0 for the main arena.
    pub number: u8,
    /// Where its record lies.
    pub address: Address,
    /// Its top chunk; empty until it has memory.
    pub top: Span,
    /// The bytes of its regions.
    pub footprint: usize,
    /// Whether a thread is changing its chunks or slabs, which may then look damaged.
    pub is_locked: bool,
}

impl ArenaView {
    fn chunks(&self) -> Address {
        guarded::<Chunks<()>>(self.address + offset_of!(SharedArena<()>, chunks))
    }

    pub(super) fn arena(&self) -> Address {
        self.chunks() + offset_of!(Chunks<()>, arena)
    }

    pub(super) fn records(&self) -> Address {
        self.chunks() + offset_of!(Chunks<()>, records)
    }

    pub(super) fn shelf_lock(&self, class: Class) -> Address {
        let stride = size_of::<Line<Lock<Shelf>>>();
        self.address + offset_of!(SharedArena<()>, shelves) + (class.index() - 1) * stride
    }

    pub(super) fn flag(&self) -> usize {
        if self.number == 0 { 0 } else { SizeWord::NON_MAIN_ARENA }
    }
}

/// What a chunk's neighbours and the page map say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkState {
    /// In use, or in a tcache or a fastbin.
    InUse,
    /// In a bin.
    Free,
    /// The arena's top.
    Top,
    /// Cut into slots; see [`Walk::slab`].
    Slab,
}

/// A chunk in an arena.
#[derive(Clone, Copy, Debug)]
pub struct ChunkView {
    /// From its header to the next.
    pub span: Span,
    /// Its size and flags.
    pub word: SizeWord,
    /// What it is.
    pub state: ChunkState,
}

/// A slab. Slots in a tcache are not free here.
#[derive(Clone, Copy, Debug)]
pub struct SlabView {
    /// Where its record lies.
    pub record: Address,
    /// Where its first slot lies.
    pub base: Address,
    /// The bytes of a slot.
    pub slot_size: usize,
    /// How many slots it has.
    pub slots: usize,
    /// A bit for each free slot.
    pub bitmap: [u64; SLAB / ALIGN / 64],
}

impl SlabView {
    /// Whether the slot with this number is free.
    pub fn is_free(&self, slot: usize) -> bool {
        self.bitmap.get(slot / 64).is_some_and(|word| word >> (slot % 64) & 1 != 0)
    }

    /// How many slots are free.
    pub fn free(&self) -> usize {
        self.bitmap.iter().map(|word| word.count_ones() as usize).sum()
    }
}

impl<M: Memory + ?Sized> Walk<'_, M> {
    /// The arenas, from the main one.
    pub fn arenas(&self) -> impl Iterator<Item = Result<ArenaView>> {
        (0..MAX_ARENAS).map_while(|number| {
            match self.address(self.heap + offset_of!(AnyHeap, arenas) + number * WORD) {
                Ok(Address(0)) => None,
                address => Some(address.and_then(|address| self.arena(number as u8, address))),
            }
        })
    }

    fn arena(&self, number: u8, address: Address) -> Result<ArenaView> {
        let mut view =
            ArenaView { number, address, top: Span::EMPTY, footprint: 0, is_locked: false };
        view.top = self.span(field!(view, top.span))?;
        view.footprint = self.word(field!(view, footprint))?;
        let main_lock = address + offset_of!(SharedArena<()>, chunks);
        for lock in Class::slots().map(move |class| view.shelf_lock(class)).chain([main_lock]) {
            view.is_locked |= self.half(lock)? != 0;
        }
        Ok(view)
    }

    /// An arena's regions, from the one that holds top to the oldest.
    pub fn regions(&self, arena: &ArenaView) -> impl Iterator<Item = Result<Span>> {
        let footprint = arena.footprint;
        self.chain(self.address(field!(arena, newest)), offset_of!(region::Record, older)).map(
            move |start| {
                let start = start?;
                let region =
                    Span { start, end: self.address(start + offset_of!(region::Record, end))? };
                let chunks = region::chunks_of(region);
                let is_sound = region.whole(ALIGN) == region && chunks.len() >= MIN_CHUNK;
                ensure(
                    is_sound && (chunks.len()..=footprint).contains(&region.len()),
                    "bad region record",
                    start,
                )?;
                Ok(region)
            },
        )
    }

    /// The chunks of a region, in address order, up to the first damage.
    pub fn chunks(
        &self,
        arena: &ArenaView,
        region: Span,
    ) -> impl Iterator<Item = Result<ChunkView>> {
        self.chunks_from(arena, region, region::chunks_of(region).start)
    }

    /// The part of a region that its chunks tile.
    pub fn tiled(region: Span) -> Span {
        region::chunks_of(region)
    }

    /// The chunks from `first` on, which is aligned and may or may not be a chunk.
    pub fn chunks_from(
        &self,
        arena: &ArenaView,
        region: Span,
        first: Address,
    ) -> impl Iterator<Item = Result<ChunkView>> {
        let (arena, all) = (*arena, region::chunks_of(region));
        let mut next = all.contains(first).then(|| (first, self.word(first + WORD)));
        iter::from_fn(move || {
            let (start, word) = next.take()?;
            Some(word.map(SizeWord).and_then(|word| {
                ensure(
                    word.is_plausible(arena.flag(), MIN_CHUNK, all.end - start),
                    "bad size word",
                    start,
                )?;
                let span = Span::at(start, word.size());
                if start == arena.top.start {
                    ensure(span == arena.top, "bad size word", start)?;
                    return Ok(ChunkView { span, word, state: ChunkState::Top });
                }
                let above = self.word(span.end + WORD)?;
                let state = if !SizeWord(above).has(SizeWord::PREV_INUSE) {
                    ChunkState::Free
                } else if (start + HEADER).is_aligned(SLAB)
                    && self.tag(start + HEADER)?.0.class().is_some()
                {
                    ChunkState::Slab
                } else {
                    ChunkState::InUse
                };
                next = (span.end < all.end).then_some((span.end, Ok(above)));
                Ok(ChunkView { span, word, state })
            }))
        })
    }

    /// The slab that holds `address`, if there is one.
    pub fn slab(&self, address: Address) -> Result<Option<SlabView>> {
        let (tag, link) = self.tag(address)?;
        let Some(class) = tag.class() else { return Ok(None) };
        let (record, base, slots) =
            (page_map::record_of(self.word(link)?), address.align_down(SLAB), slab::slots(class));
        ensure(
            self.address(record + offset_of!(slab::Record, base))? == base,
            "bad slab record",
            base,
        )?;
        let mut bitmap = [0; _];
        for (index, word) in bitmap.iter_mut().take(slots.div_ceil(64)).enumerate() {
            *word = self.word(record + size_of::<slab::Record>() + index * WORD)? as u64;
        }
        Ok(Some(SlabView { record, base, slot_size: class.slot_size(), slots, bitmap }))
    }

    /// Visits each free chunk of an arena but top, with its place and that place's number: fastbins,
    /// unsorted, then the sorted bins or the tree, each in the order of being searched.
    pub fn binned(
        &self,
        arena: &ArenaView,
        mut visit: impl FnMut(Place, usize, Span) -> Result,
    ) -> Result {
        self.fastbins(arena, |number, chunk| visit(Place::Fastbin, number, chunk))?;
        let mut visit = |place, number, chunk| visit(place, number, self.free_chunk(arena, chunk)?);
        let is_chunk = |chunk| self.is_in(arena, chunk);
        self.list(field!(arena, bins.unsorted), NEXT, is_chunk, |chunk| {
            visit(Place::Unsorted, 0, chunk)
        })?;
        for bin in 0..BINS {
            let list = field!(arena, bins.sorted) + bin * size_of::<List<FreeChunk>>();
            self.list(list, NEXT, is_chunk, |chunk| {
                visit(bins::place_of(bin * ALIGN), bin, chunk)
            })?;
        }
        for root in 0..2 {
            let tree = self.address(field!(arena, tree.roots) + root * WORD)?;
            let mut left = self.word(field!(arena, free_chunks))?.min(arena.footprint / MIN_CHUNK);
            self.tree(arena, tree, MAX_DEPTH, &mut left, &mut |chunk| {
                visit(Place::Tree, root, chunk)
            })?;
        }
        Ok(())
    }

    /// Visits each chunk in an arena's fastbins, with the number of its fastbin.
    pub fn fastbins(
        &self,
        arena: &ArenaView,
        mut visit: impl FnMut(usize, Span) -> Result,
    ) -> Result {
        for index in 0..fastbins::FASTBINS {
            let first = self.address(field!(arena, fast.first) + index * WORD);
            let next = |chunk: Address| {
                let next = Address(fastbins::mask(chunk + HEADER, self.word(chunk + HEADER)?));
                ensure(next.0 == 0 || self.is_in(arena, next)?, "bad link", chunk).map(|()| next)
            };
            self.follow(first, next)
                .try_for_each(|chunk| visit(index, self.free_chunk(arena, chunk?)?))?;
        }
        Ok(())
    }

    /// Whether `chunk` could be one of this arena's.
    pub(super) fn is_in(&self, arena: &ArenaView, chunk: Address) -> Result<bool> {
        Ok(chunk.is_aligned(ALIGN)
            && chunk.0 >> 48 == 0
            && self.tag(chunk + HEADER)?.0.arena() == Some(arena.number))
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

    /// Visits a [`List`] whose nodes have their links at `offset`. Each must point back at the one
    /// before, which rules out a cycle.
    pub(super) fn list(
        &self,
        list: Address,
        offset: usize,
        is_node: impl Fn(Address) -> Result<bool>,
        mut visit: impl FnMut(Address) -> Result,
    ) -> Result {
        let ends = self.span(list)?;
        let (mut prev, mut node) = (Address(0), ends.start);
        while node.0 != 0 {
            ensure(is_node(node)?, "bad link", if prev.0 == 0 { list } else { prev })?;
            let links = self.span(node + offset)?;
            ensure(links.end == prev, "bad link", node)?;
            visit(node)?;
            (prev, node) = (node, links.start);
        }
        ensure(prev == ends.end, "bad link", if prev.0 == 0 { list } else { prev })
    }

    fn tree(
        &self,
        arena: &ArenaView,
        node: Address,
        depth: usize,
        left: &mut usize,
        visit: &mut dyn FnMut(Address) -> Result,
    ) -> Result {
        if node.0 == 0 {
            return Ok(());
        }
        let broken = Damage { what: "bad link", at: node };
        *left = left.checked_sub(1).filter(|_| depth > 0).ok_or(broken)?;
        for link in [PREV, NEXT] {
            let child = self.address(node + link)?;
            ensure(child.0 == 0 || self.is_in(arena, child)?, "bad link", node)?;
            self.tree(arena, child, depth - 1, left, visit)?;
            if link == PREV {
                visit(node)?;
            }
        }
        Ok(())
    }
}
