//! The one doorway for a program's pointer: what it is, or why it is nothing.
//!
//! A freed block carries a *key*, the heap's secret mixed with its address, in its second word.
//! The key is cleared when the block is handed out. A program may still copy an old key back, as
//! padding, so a match is only a reason to look closely.

use core::hint::select_unpredictable;

use super::{Heap, SharedArena};
use crate::address::{Address, Block};
use crate::arena::MAX_CHUNK;
use crate::chunk::{ALIGN, Chunk, HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::fault::{Fault, Misuse};
use crate::observer::Observer;
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::Class;
use crate::parts::page_map::Tag;
use crate::parts::relaxed::Word;
use crate::parts::slab::SLAB;

/// A block that is in use.
pub(super) enum Held<'heap, O> {
    Slot(Class),
    Chunk(Chunk, &'heap SharedArena<O>),
    Mapped(Chunk),
}

impl<O> Held<'_, O> {
    #[inline]
    pub fn usable(&self) -> usize {
        match self {
            Self::Slot(class) => class.slot_size(),
            Self::Chunk(chunk, _) | Self::Mapped(chunk) => chunk.usable(),
        }
    }
}

#[inline(always)]
fn key_word(block: Block) -> *mut usize {
    (block.address() + WORD).as_ptr()
}

impl<S: System, O: Observer> Heap<S, O> {
    #[inline(always)]
    pub(super) fn key(&self, block: Block) -> usize {
        self.secret.get() ^ block.address().0
    }

    /// Whether `block`, which lies in an arena, holds `key`.
    #[inline(always)]
    pub(super) fn holds_key(block: Block, key: usize) -> bool {
        // SAFETY: every block has two words. The read is volatile as the program may not have
        // written them.
        unsafe { key_word(block).read_volatile() == key }
    }

    /// Marks `block`, which the program has given up.
    #[inline(always)]
    pub(super) fn put_key(block: Block, key: usize) {
        // SAFETY: every block has two words.
        unsafe { key_word(block).write(key) }
    }

    /// Unmarks `block`, which is about to be handed out.
    #[inline(always)]
    pub(super) fn clear_key(&self, block: Block) {
        Self::put_key(block, 0);
    }

    /// The class of `block`, if it is plainly a slot in use.
    #[inline(always)]
    pub(super) fn plain_slot(&self, block: Block) -> Option<Class> {
        let class = self.page_map.slot_at(block.address())?;
        (!Self::holds_key(block, self.key(block))).then_some(class)
    }

    /// The class of the block `at`, if that is of a hot size up to 64 KiB, and whether it is a chunk.
    /// No branch asks that: a slot is given the size word of a chunk that stands in for it.
    #[inline(always)]
    pub(super) fn hot_class(&self, at: Address) -> Option<(Class, bool)> {
        let tag = self.page_map.tag_in_leaf(at)?;
        let is_chunk = tag.arena().is_some();
        // A chunk's block may begin wherever one of the smallest slots could.
        let slots = Class::slot_at(select_unpredictable(is_chunk, 1, tag.0), (at.0 % SLAB) as u32)?;
        let word = select_unpredictable(is_chunk, at - WORD, Address::of(slots.stand_in_word()));
        // SAFETY: it is in the table, or else the granule is an arena's, and a region begins with a
        // record and a header.
        let word = SizeWord(unsafe { &*word.as_ptr::<Word>() }.get());
        Some((Class::of_hot_chunk(word)?, is_chunk))
    }

    /// The size word of `block` and its arena's number, if it is plainly a chunk in use.
    #[inline(always)]
    pub(super) fn plain_chunk(&self, block: Block) -> Option<(SizeWord, u8)> {
        let (word, number) = self.likely_chunk(block)?;
        // The next header is often a cache miss, and is checked when either chunk is merged.
        if word.has(SizeWord::IS_HOT) {
            return Some((word, number));
        }
        let end = block.address() + word.size();
        if self.page_map.tag(end) == Tag::NONE {
            return None;
        }
        // SAFETY: the granule is an arena's.
        let next = unsafe { Chunk::at(end - HEADER) }.word();
        let flag = word.0 & SizeWord::NON_MAIN_ARENA;
        (next.is_plausible(flag, HEADER, MAX_CHUNK) && next.has(SizeWord::PREV_INUSE))
            .then_some((word, number))
    }

    /// As [`Heap::plain_chunk`], but never with a look at the next header.
    #[inline(always)]
    pub(super) fn likely_chunk(&self, block: Block) -> Option<(SizeWord, u8)> {
        let number = self.page_map.tag(block.address()).arena()?;
        if !block.address().is_aligned(ALIGN) {
            return None;
        }
        let flag = if number == 0 { 0 } else { SizeWord::NON_MAIN_ARENA };
        // SAFETY: the granule is an arena's, and a region begins with a record and a header.
        let word = unsafe { Chunk::of(block) }.word();
        (word.is_plausible(flag, MIN_CHUNK, MAX_CHUNK) && !Self::holds_key(block, self.key(block)))
            .then_some((word, number))
    }

    /// What `block` is. Aborts unless it is in use.
    #[inline(always)]
    pub(super) fn identify(&self, block: Block, call: Call) -> Held<'_, O> {
        if let Some(class) = self.plain_slot(block) {
            Held::Slot(class)
        } else if let Some((_, number)) = self.plain_chunk(block)
            && let Some(shared) = self.arena(number)
        {
            // SAFETY: it has a header.
            Held::Chunk(unsafe { Chunk::of(block) }, shared)
        } else {
            call.check(self.examine(block))
        }
    }

    /// The sure way, for mapped chunks and for whatever looks wrong.
    #[inline(never)]
    fn examine(&self, block: Block) -> Result<Held<'_, O>, Fault> {
        let at = block.address();
        let fault = |misuse| Err(Fault { misuse, at });
        if let Some(class) = self.page_map.tag(at).class()
            && let Some(shared) = self.page_map.slab(at).and_then(|(_, number)| self.arena(number))
        {
            let is_free = {
                let _shelf = shared.shelf(class).lock();
                self.page_map.slab(at).map(|(slab, _)| slab.is_free(class, block))
            };
            match is_free {
                // It has been dissolved meanwhile.
                None => {}
                Some(_) if Class::slot_at(class.index() as u8, (at.0 % SLAB) as u32).is_none() => {
                    return fault(Misuse::InteriorPointer);
                }
                Some(false) if !self.is_cached(block, class.slot_size()) => {
                    return Ok(Held::Slot(class));
                }
                Some(_) => return fault(Misuse::DoubleFree),
            }
        }
        // A mapping may share a granule with the end of the break.
        if let Some(chunk) = self.mapped_chunk(block)? {
            return Ok(Held::Mapped(chunk));
        }
        let Some(shared) = self.page_map.tag(at).arena().and_then(|number| self.arena(number))
        else {
            return fault(self.misuse_outside_arenas(at));
        };
        let chunks = shared.chunks.0.lock();
        chunks.arena.diagnose(block)?;
        // SAFETY: the arena has found the chunk.
        let chunk = unsafe { Chunk::of(block) };
        let is_in_depot = chunks.depot.holds(block, chunk.size());
        drop(chunks);
        if is_in_depot || self.is_cached(block, chunk.size()) {
            return fault(Misuse::DoubleFree);
        }
        Ok(Held::Chunk(chunk, shared))
    }

    /// How many bytes the program may use in a block.
    ///
    /// # Safety
    /// `block` is in use in this heap. Most blocks that are not abort the process.
    #[inline]
    pub unsafe fn usable_size(&self, block: Block) -> usize {
        // Reading a slot's key would often be a cache miss, and nothing is harmed without it.
        match self.page_map.slot_at(block.address()) {
            Some(class) => class.slot_size(),
            None => self.identify(block, Call::UsableSize).usable(),
        }
    }
}
