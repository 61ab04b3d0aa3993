//! Changing a block's size.

use super::identify::Held;
use super::{Heap, SharedArena, Tcache};
use crate::address::{Block, Span};
use crate::arena::MAX_CHUNK;
use crate::arena::hole::Request;
use crate::chunk::{self, ALIGN, Chunk, HEADER};
use crate::observer::Observer;
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, Kind};
use crate::parts::heat::MISS;

/// Whether a block of `usable` bytes is near enough for `size`. The margin holds the headroom.
#[inline(always)]
fn is_near(usable: usize, size: usize) -> bool {
    // One comparison, for whether a block grows or shrinks is hard to predict.
    usable.wrapping_sub(size.min(MAX_CHUNK)) <= usable / 4 + ALIGN
}

impl<S: System, O: Observer> Heap<S, O> {
    /// The fast path: whether `block` is a slot that can stay as it is to hold `size` bytes.
    ///
    /// # Safety
    /// As for [`Heap::reallocate`].
    #[inline(always)]
    pub unsafe fn slot_holds(&self, block: Block, size: usize) -> bool {
        self.plain_slot(block).is_some_and(|class| is_near(class.slot_size(), size))
    }

    /// The same for a chunk, in a program that grows blocks by small steps.
    #[inline(always)]
    fn chunk_holds(&self, block: Block, size: usize) -> bool {
        self.likely_chunk(block).is_some_and(|(word, _)| is_near(word.usable(), size))
            && self.is_creeping()
    }

    #[inline(always)]
    fn is_creeping(&self) -> bool {
        self.creep_heat.warm(0) && self.settings.fit().is_none()
    }

    /// Makes a block `size` bytes long, in place if it can, and keeps its contents. If there is no
    /// memory the old block stays as it was.
    ///
    /// # Safety
    /// `block` is in use in this heap, is aligned to `align`, and is not used again unless the
    /// result is `None`.
    #[inline]
    pub unsafe fn reallocate(
        &self,
        tcache: &Tcache,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        if self.chunk_holds(block, size) {
            return Some(block);
        }
        let held = self.identify(block, Call::Realloc);
        let old = held.usable();
        if is_near(old, size) && (matches!(held, Held::Slot(_)) || self.is_creeping()) {
            return Some(block);
        }
        if size > MAX_CHUNK {
            return None;
        }
        let roomy = self.with_headroom(old, size);
        let resized = match held {
            Held::Slot(_) => None,
            Held::Chunk(chunk, shared) if self.is_better_moved(shared, chunk, size) => None,
            Held::Chunk(chunk, shared) => self.resize_chunk(shared, chunk, roomy).then_some(block),
            Held::Mapped(chunk) => self.remap_chunk(chunk, roomy, align),
        };
        let new = match resized {
            Some(new) => new,
            None => {
                let allocate = |size| self.allocate(tcache, size, align);
                let cached = self.allocate_cached(tcache, roomy, align);
                let Some(new) = cached.or_else(|| allocate(roomy)).or_else(|| allocate(size))
                else {
                    return (size <= old).then_some(block);
                };
                // SAFETY: both blocks are in use, and hold that many bytes.
                unsafe {
                    new.as_non_null().copy_from_nonoverlapping(block.as_non_null(), old.min(size))
                };
                self.release(tcache, block, held);
                return Some(new);
            }
        };
        if let Some(byte) = self.settings.perturb() {
            // SAFETY: the block has grown by these bytes.
            unsafe { Span { start: new.address() + old, end: new.address() + size }.fill(!byte) };
        }
        self.after_miss(tcache);
        Some(new)
    }

    /// In a program that grows blocks by small steps, each step makes room for the next few.
    #[inline]
    fn with_headroom(&self, old: usize, size: usize) -> usize {
        let is_small_step = size.wrapping_sub(old + 1) < old / 8;
        if is_small_step && self.settings.fit().is_none() && self.creep_heat.warm(MISS) {
            // A medium class near by lets the tcache serve the move.
            let roomy = old + old / 4;
            let class = Class::hot_for(roomy - roomy / 16).filter(|it| it.kind() == Kind::Medium);
            class.map_or(roomy, |class| class.size() - HEADER)
        } else {
            size
        }
    }

    /// Whether `chunk` is of a hot size, and has little to copy. Resized in place it would be of no
    /// class, whereas the tcache can serve both ends of a move.
    #[inline]
    fn is_better_moved(&self, shared: &SharedArena<O>, chunk: Chunk, size: usize) -> bool {
        /// Copying so much takes about as long as splitting a chunk.
        const MAX_COPY: usize = 4 << 10;
        size.min(chunk.size() - HEADER) <= MAX_COPY && self.warm_medium(shared, chunk)
    }

    #[inline(never)]
    fn resize_chunk(&self, shared: &SharedArena<O>, chunk: Chunk, size: usize) -> bool {
        let size = chunk::size_for(size);
        self.with_chunks(shared, Call::Realloc, |chunks| {
            loop {
                // SAFETY: the page map says that the chunk is this arena's.
                if unsafe { chunks.arena.resize(chunk, size) }? {
                    return Ok(true);
                }
                let lacking = Request::plain(size - chunk.size());
                if !chunks.arena.is_last(chunk)
                    || self.deserves_mapping(Request::plain(size), false)
                    || !self.grow(shared.number, chunks, lacking)?
                {
                    return Ok(false);
                }
            }
        })
    }
}
