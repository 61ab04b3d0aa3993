//! Checking that a heap's tags, lists, bitmaps and totals all agree.
//!
//! It allocates nothing, so a heap can check itself. Where two ways of finding a set of chunks must
//! agree, their tallies are compared.

use core::mem::offset_of;

use super::arena::field;
use super::bins::IndexView;
use super::{ArenaView, Cached, ChunkState, Memory, Result, SlabView, Walk, ensure, guarded};
use crate::address::{Address, Span};
use crate::arena::bins::{self, BINS, BinSet, Bins};
use crate::arena::hole::{Fields, Hole, IdleChunk};
use crate::arena::tree::Tree;
use crate::arena::{fastbins, idle, region};
use crate::chunk::{HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::heap::mapped::Mappings;
use crate::list::List;
use crate::observer::Place;
use crate::parts::class::{Class, SLOT_CLASSES};
use crate::parts::depot::Depot;
use crate::parts::shelf::Shelf;
use crate::parts::slab::{Record, SLAB, State};
use crate::setting::Fit;

/// Stands for a set of things, each with an address and a size.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Tally {
    count: usize,
    bytes: usize,
    hash: u64,
}

impl Tally {
    fn add(&mut self, address: Address, bytes: usize) {
        self.count += 1;
        self.bytes = self.bytes.wrapping_add(bytes);
        self.hash = self.hash.wrapping_add(address.hash());
    }
}

/// What a walk in address order has found in an arena.
struct Found {
    free: Tally,
    idle: Tally,
    /// For each class, the slabs that belong on a list, with their free slots.
    listed: [Tally; SLOT_CLASSES],
    /// For each class, all free slots and the unswept ones.
    slots: [(usize, usize); SLOT_CLASSES],
}

impl<M: Memory + ?Sized> Walk<'_, M> {
    /// Checks the whole heap, and returns the first damage.
    pub fn verify(&self) -> Result {
        for arena in self.arenas() {
            let arena = arena?;
            let found = self.verify_regions(&arena)?;
            self.verify_bins(&arena, &found)?;
            self.verify_shelves(&arena, &found)?;
        }
        for tcache in self.tcaches() {
            self.cached(&tcache?, |cached| self.verify_cached(cached))?;
        }
        self.verify_mapped()
    }

    /// Checks that the header after a free chunk repeats its size.
    #[inline]
    pub fn check_copy_of_size(&self, free: Span) -> Result {
        ensure(self.word(free.end)? == free.len(), "bad prev_size", free.end)
    }

    fn verify_regions(&self, arena: &ArenaView) -> Result<Found> {
        let none = Tally::default();
        let mut found = Found { free: none, idle: none, listed: [none; _], slots: [(0, 0); _] };
        let (page, mut footprint) = (self.word(field!(arena, page))?, 0_usize);
        ensure(page.is_power_of_two(), "bad arena record", arena.address)?;
        for (age, region) in self.regions(arena).enumerate() {
            let region = region?;
            footprint = footprint.wrapping_add(region.len());
            let mut below = ChunkState::InUse;
            for chunk in self.chunks(arena, region) {
                let chunk = chunk?;
                let (start, size) = (chunk.span.start, chunk.span.len());
                ensure(
                    chunk.word.has(SizeWord::PREV_INUSE) == (below != ChunkState::Free),
                    "bad size word",
                    start,
                )?;
                match chunk.state {
                    ChunkState::Slab => self.verify_slab(chunk.span, &mut found)?,
                    ChunkState::InUse => {
                        ensure(self.is_in(arena, start)?, "bad page map tag", start)?
                    }
                    ChunkState::Top | ChunkState::Free => {
                        ensure(below != ChunkState::Free, "two free chunks touch", start)?;
                    }
                }
                if chunk.state == ChunkState::Free {
                    self.check_copy_of_size(chunk.span)?;
                    found.free.add(start, size);
                    if let idle @ 1.. = self.idle_in(chunk.span, page)? {
                        found.idle.add(start, idle);
                    }
                }
                below = chunk.state;
            }
            let end = region::chunks_of(region).end;
            ensure((below == ChunkState::Top) == (age == 0), "top is out of place", end)?;
            if age > 0 {
                let fence = SizeWord(self.word(end + WORD)?);
                ensure(fence.is_plausible(arena.flag(), HEADER, HEADER), "bad size word", end)?;
            }
        }
        ensure(footprint == arena.footprint, "regions do not add up", arena.address)?;
        Ok(found)
    }

    fn idle_in(&self, span: Span, page: usize) -> Result<usize> {
        if span.len() <= page {
            return Ok(0);
        }
        let clean = self.span(span.start + HEADER + offset_of!(Fields, clean))?;
        ensure(
            clean.is_empty() || clean.whole(page) == clean,
            "free chunk written over",
            span.start,
        )?;
        Ok(Hole { span, clean }.idle(page))
    }

    fn verify_bins(&self, arena: &ArenaView, found: &Found) -> Result {
        let [mut free, mut fast, mut depot] = [Tally::default(); _];
        let mut filled = BinSet::new();
        self.binned(arena, |place, number, chunk| {
            let belongs = match place {
                Place::Fastbin => chunk.len() == fastbins::size_at(number),
                Place::Depot => chunk.len() == Class::medium_at(number).size(),
                Place::SmallBin | Place::LargeBin | Place::Tree => {
                    filled.insert(number);
                    bins::bin_of(chunk.len()) == number
                }
                _ => true,
            };
            ensure(belongs, "chunk in the wrong bin", chunk.start)?;
            let is_marked_free = !SizeWord(self.word(chunk.end + WORD)?).has(SizeWord::PREV_INUSE);
            ensure(is_marked_free != place.is_unmerged(), "bad PREV_INUSE", chunk.end)?;
            match place {
                Place::Fastbin => &mut fast,
                Place::Depot => &mut depot,
                _ => &mut free,
            }
            .add(chunk.start, chunk.len());
            Ok(())
        })?;
        ensure(free == found.free, "a free chunk is in no bin", arena.address)?;

        let page = self.word(field!(arena, page))?;
        let mut idle = Tally::default();
        for number in 0..idle::LISTS {
            let list = field!(arena, idle.lists) + number * size_of::<List<IdleChunk>>();
            let links = HEADER + offset_of!(Fields, idle_links);
            self.list(
                list,
                links,
                |chunk| self.is_in(arena, chunk),
                |chunk| {
                    let size = SizeWord(self.word(chunk + WORD)?).size();
                    idle.add(chunk, self.idle_in(Span::at(chunk, size), page)?);
                    Ok(())
                },
            )?;
        }
        ensure(idle == found.idle, "the idle lists are wrong", arena.address)?;

        let totals = [
            (field!(arena, free_chunks), free.count),
            (field!(arena, free_bytes), free.bytes),
            (field!(arena, fast.count), fast.count),
            (field!(arena, fast.bytes), fast.bytes),
            (arena.depot() + offset_of!(Depot, bytes), depot.bytes),
            (field!(arena, idle.bytes), idle.bytes),
        ];
        let bitmap = match self.index(arena)? {
            IndexView::Bins(bins) => bins + offset_of!(Bins, filled),
            IndexView::Tree(tree) => {
                self.verify_tournament(tree)?;
                tree + offset_of!(Tree, filled)
            }
        };
        let bitmap =
            (0..).zip(filled.0).map(|(index, bits)| (bitmap + index * WORD, bits as usize));
        totals.into_iter().chain(bitmap).try_for_each(|(at, sum)| {
            ensure(self.word(at)? == sum, "an arena's total is wrong", at)
        })
    }

    fn verify_tournament(&self, tree: Address) -> Result {
        if self.byte(tree + offset_of!(Tree, fit))? != Fit::First as u8 {
            return Ok(());
        }
        let at = |place: usize| tree + offset_of!(Tree, lowest) + place * WORD;
        // Null comes last.
        let rank = |place| Ok(self.address(at(place))? - 1);
        (1..BINS).try_for_each(|place| {
            let lower = rank(2 * place)?.min(rank(2 * place + 1)?);
            ensure(rank(place)? == lower, "an arena's total is wrong", at(place))
        })
    }

    fn verify_slab(&self, chunk: Span, found: &mut Found) -> Result {
        let Some(slab) = self.slab(chunk.start + HEADER)? else { return Ok(()) };
        let SlabView { record, base, slots, .. } = slab;
        ensure((SLAB..SLAB + MIN_CHUNK).contains(&chunk.len()), "bad size word", chunk.start)?;
        let (free, swept) = (slab.free(), self.quarter(record + offset_of!(Record, swept))?);
        let filled =
            slab.bitmap.iter().rev().fold(0, |bits, &word| bits << 1 | usize::from(word != 0));
        let state = self.byte(record + offset_of!(Record, state))?;
        let is_sound = self.quarter(record + offset_of!(Record, free))? == free
            && self.quarter(record + offset_of!(Record, slots))? == slots
            && self.half(record + offset_of!(Record, filled))? == filled
            && (0..slots).filter(|&slot| slab.is_free(slot)).count() == free
            && swept <= free;
        ensure(is_sound, "bad slab record", base)?;
        let class = Class::slots().take_while(|class| class.slot_size() < slab.slot_size).count();
        // A slab that is being made, swept or freed is on no list.
        if state == State::Full as u8 && free == slots {
            return Ok(());
        }
        ensure((state == State::Full as u8) == (free == 0), "slab on the wrong list", base)?;
        if state == State::Unswept as u8 || state == State::Swept as u8 {
            found.listed[class].add(record, free);
        }
        found.slots[class].0 += free;
        found.slots[class].1 += free - swept;
        Ok(())
    }

    fn verify_shelves(&self, arena: &ArenaView, found: &Found) -> Result {
        for (class, (expected, slots)) in Class::slots().zip(found.listed.iter().zip(found.slots)) {
            let shelf = guarded::<Shelf>(arena.shelf_lock(class));
            let mut listed = Tally::default();
            for (list, state) in [
                (offset_of!(Shelf, unswept), State::Unswept),
                (offset_of!(Shelf, swept), State::Swept),
            ] {
                let is_record =
                    |record| Ok(self.byte(record + offset_of!(Record, state))? == state as u8);
                self.list(shelf + list, offset_of!(Record, links), is_record, |record| {
                    listed.add(record, self.quarter(record + offset_of!(Record, free))?);
                    Ok(())
                })?;
            }
            let totals = (
                self.word(shelf + offset_of!(Shelf, free_slots))?,
                self.word(shelf + offset_of!(Shelf, unswept_slots))?,
            );
            ensure(listed == *expected && totals == slots, "a shelf's slabs do not add up", shelf)?;
        }
        Ok(())
    }

    fn verify_cached(&self, Cached { block, size, is_slot }: Cached) -> Result {
        let at = block.address();
        let is_in_use = if is_slot {
            self.slab(at)?.is_some_and(|slab| {
                let (slot, inside) = ((at - slab.base) / size, (at - slab.base) % size);
                slab.slot_size == size && inside == 0 && slot < slab.slots && !slab.is_free(slot)
            })
        } else {
            self.tag(at)?.0.arena().is_some() && {
                let chunk = SizeWord(self.word(at - WORD)?).size();
                (size..size + size / 8 + 2 * MIN_CHUNK).contains(&chunk)
                    && SizeWord(self.word(at + chunk - WORD)?).has(SizeWord::PREV_INUSE)
            }
        };
        ensure(is_in_use, "a tcache holds a block that is not in use", at)
    }

    fn verify_mapped(&self) -> Result {
        let mut mapped = Tally::default();
        for view in self.mapped() {
            let view = view?;
            let chunk = view.block - HEADER;
            ensure(self.word(chunk)? == chunk - view.mapping.start, "bad prev_size", chunk)?;
            ensure(
                self.word(chunk + WORD)? == (view.mapping.end - chunk) | SizeWord::IS_MMAPPED,
                "bad size word",
                chunk,
            )?;
            mapped.add(chunk, view.mapping.len());
        }
        let at = self.mappings();
        let totals = (
            self.word(at + offset_of!(Mappings, count))?,
            self.word(at + offset_of!(Mappings, bytes))?,
        );
        ensure(totals == (mapped.count, mapped.bytes), "the mapped chunks do not add up", at)
    }
}
