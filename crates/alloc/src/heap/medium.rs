//! Medium sizes, from 1 KiB to 1 MiB: chunks that are rounded to a class and cached while they are hot.
//!
//! A size whose stack is empty *borrows* a block from one of the next larger classes. That spares
//! the arena a visit, and uses memory that would lie idle. Both classes must be hot, or blocks that
//! stay could each take the place of a larger one. A borrow is still a mispredicted branch, so a
//! class that keeps borrowing is now and then given a block of its own.

use super::allocate::Zeros;
use super::{Heap, SharedArena, Tcache};
use crate::address::{Block, Span};
use crate::arena::hole::Request;
use crate::chunk::{ALIGN, Chunk, HEADER, SizeWord};
use crate::observer::{Observer, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, MAX_MEDIUM, MAX_SLOT, MAX_SMALL};
use crate::parts::heat::MISS;
use crate::parts::tcache::Miss;

impl<S: System, O: Observer> Heap<S, O> {
    /// A borrowed block, if the request is a plain one of a medium size.
    #[inline(always)]
    pub(super) fn borrow(&self, tcache: &Tcache, size: usize, align: usize) -> Option<Block> {
        let is_medium = (MAX_SLOT + 1..=MAX_MEDIUM).contains(&size) && align <= ALIGN;
        let class = is_medium.then(|| Class::medium_from(size + HEADER))??;
        let (lender, heat) = (tcache.lender(class)?, &self.arena(tcache.arena.get())?.heat);
        let may = heat.is_hot(class) && heat.is_hot(lender) && tcache.may_borrow(class);
        may.then(|| self.pop(tcache, lender, ALIGN))?
    }

    /// A block for `request`, which `class` is the least to hold.
    #[inline(always)]
    pub(super) fn find_medium(
        &self,
        tcache: &Tcache,
        class: Class,
        request: Request,
        zeros: &mut Zeros,
    ) -> Option<Block> {
        let Some(own) = self.arena_of(tcache) else {
            return self.find_chunk(tcache, request, zeros);
        };
        let (align, is_hot) =
            (request.align, own.heat.is_hot(class) || self.warm_small_aligned(request));
        let lends = |other: &Class| *other == class || is_hot && own.heat.is_hot(*other);
        let has_one = |&other: &Class| tcache.stack(other).raise_aligned(align);
        let lender = if align == ALIGN {
            Some(class)
        } else {
            class.and_lenders().filter(lends).find(has_one)
        };
        if let Some(block) = lender.and_then(|lender| self.pop(tcache, lender, align)) {
            return Some(block);
        }
        own.heat.allocated(class, 1);
        if !is_hot {
            return self.find_chunk(tcache, request, zeros);
        }
        // More room would not have helped a stack whose blocks lack the alignment.
        if tcache.stack(class).count() == 0 {
            self.adapt(tcache, class, Miss::Empty);
        }
        let rounded = Request { size: class.size(), align };
        // Rounding must not be why a block is mapped, fails, or misses another arena's room.
        self.refill_medium(tcache, own, class, rounded, zeros)
            .or_else(|| self.find_chunk(tcache, request, zeros))
    }

    /// Counts a small request that is here for its alignment, and says whether there have been many.
    /// It leaves a gap anyway, so it may as well be of the least medium size.
    #[inline]
    fn warm_small_aligned(&self, request: Request) -> bool {
        request.size < MAX_SMALL && self.settings.fit().is_none() && self.aligned_heat.warm(MISS)
    }

    /// Counts a chunk that its arena gets back, and says whether it is of a hot medium size.
    #[inline]
    pub(super) fn warm_medium(&self, shared: &SharedArena<O>, chunk: Chunk) -> bool {
        let class = Class::medium_from(chunk.size())
            .filter(|_| chunk.size() >= MAX_SMALL && self.settings.fit().is_none());
        // Cached, these would fill the holes that spare a fixed threshold most of its mappings.
        let class = class.filter(|it| !it.is_bulky() || !self.settings.fixes_mmap_threshold());
        class
            .inspect(|&class| shared.heat.freed(class, 1, &self.system))
            .is_some_and(|it| shared.heat.is_hot(it))
    }

    /// A chunk for `request`, which has been rounded to `class`. A plain one brings a batch with it.
    #[inline(never)]
    fn refill_medium(
        &self,
        tcache: &Tcache,
        shared: &SharedArena<O>,
        class: Class,
        request: Request,
        zeros: &mut Zeros,
    ) -> Option<Block> {
        let (stack, is_plain) = (tcache.stack(class), request.align == ALIGN);
        let first = self.with_chunks(shared, Call::Malloc, |chunks| {
            if let Some(block) =
                Self::refill_from_depot(tcache, shared, chunks, class, request.align)
            {
                return Ok(Some(block));
            }
            if self.may_share(request) && chunks.had_better_share(request)? {
                return Ok(None);
            }
            let may_grow = !self.deserves_mapping(request, zeros.are_wanted);
            let first = self.carve_locked(shared, chunks, request, may_grow, &mut zeros.clean)?;
            let Some(first) = first else { return Ok(None) };
            first.add_flag(SizeWord::IS_HOT);
            // Each is placed by itself, as if the program had asked for it.
            let batch = if is_plain { tcache.medium_batch(class) } else { 0 };
            while stack.count() < batch
                && let Some(chunk) = chunks.arena.allocate(request, &mut { Span::EMPTY })?
            {
                if chunk.size() != request.size {
                    // SAFETY: it is new. It has taken in a scrap, and so is of no class.
                    unsafe { chunks.arena.free_merging(chunk) }?;
                    break;
                }
                let block = chunk.block();
                chunk.add_flag(SizeWord::IS_HOT);
                Self::put_key(block, self.key(block));
                stack.push_if(block, || true);
                shared.heat.allocated(class, 1);
                observe!(class.cached(block));
            }
            Ok(Some(first.block()))
        })?;
        self.clear_key(first);
        Some(first)
    }
}
