//! Reading an arena: its regions, chunks and slabs.

use core::iter;
use core::mem::offset_of;

use super::{AnyHeap, Memory, Result, Walk, ensure, guarded};
use crate::address::{Address, Span};
use crate::arena::region;
use crate::chunk::{ALIGN, HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::heap::{Chunks, Line, MAX_ARENAS, SharedArena};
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

    pub(super) fn depot(&self) -> Address {
        self.chunks() + offset_of!(Chunks<()>, depot)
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
    /// In use, or in a tcache, a fastbin or the depot.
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

/// The part of a region that its chunks tile.
pub fn tiled(region: Span) -> Span {
    region::chunks_of(region)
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

    /// Whether `chunk` could be one of this arena's.
    pub(super) fn is_in(&self, arena: &ArenaView, chunk: Address) -> Result<bool> {
        Ok(chunk.is_aligned(ALIGN)
            && chunk.0 >> 48 == 0
            && self.tag(chunk + HEADER)?.0.arena() == Some(arena.number))
    }
}
