//! A slab's life: cut from an arena, swept while it has free slots, and in the end a chunk again.
//!
//! A sparse slab need not wait for its last slots. It is *dissolved*: each slot that is still taken
//! gets a header where it lies and becomes a chunk, and the memory between them serves any size.
//!
//! ```text
//!  slab:       | free | free | free | taken | free | free | free | free | taken | free |
//!  dissolved:  | free chunk       |h| taken | free chunk              |h| taken | free |
//! ```

use super::{Chunks, Heap, SharedArena};
use crate::address::{Block, Span};
use crate::arena::hole::Request;
use crate::chunk::{Chunk, HEADER, SizeWord};
use crate::fault::Fault;
use crate::list::List;
use crate::observer::{Observer, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::Class;
use crate::parts::shelf::Shelf;
use crate::parts::slab::{self, SLAB, Slab};

/// A growing arena leaves a shelf with less than this unswept alone: its size is in ordinary use.
const WORTH_DISSOLVING: usize = 256 << 10;
/// It gives a shelf up after so many slabs in a row that cannot be dissolved.
const PATIENCE: usize = 16;

fn chunk_of(slab: Slab) -> Chunk {
    // SAFETY: a slab is the block of a chunk.
    unsafe { Chunk::of(Block::at_unchecked(slab.base)) }
}

impl<S: System, O: Observer> Heap<S, O> {
    pub(super) const SLAB_REQUEST: Request = Request { size: SLAB, align: SLAB };

    /// A new slab, which is on no shelf yet.
    pub(super) fn make_slab(
        &self,
        shared: &SharedArena<O>,
        chunks: &mut Chunks<O>,
        class: Class,
    ) -> Result<Option<Slab>, Fault> {
        let bytes = slab::record_bytes(class);
        let Some(record) = chunks.records.take(&self.system, bytes) else { return Ok(None) };
        let found =
            self.carve_locked(shared, chunks, Self::SLAB_REQUEST, true, &mut { Span::EMPTY })?;
        let Some(chunk) = found else {
            // SAFETY: it was taken just now.
            unsafe { chunks.records.give(record, bytes) };
            return Ok(None);
        };
        let block = chunk.block();
        // SAFETY: the record has that many bytes.
        let slab = unsafe { Slab::new(record, block.address(), class) };
        self.page_map.add_slab(slab, class, shared.number);
        observe!(Step::SlabMade { block, size: class.slot_size(), count: slab::slots(class) });
        Ok(Some(slab))
    }

    /// Frees empty slabs, which have left their shelf.
    #[inline(never)]
    pub(super) fn free_slabs(
        &self,
        shared: &SharedArena<O>,
        class: Class,
        mut slabs: List<Slab>,
        call: Call,
    ) {
        self.with_chunks(shared, call, |chunks| {
            while let Some(slab) = slabs.pop_front()? {
                observe!(Step::SlabEmptied(chunk_of(slab).block()));
                // SAFETY: the slab is this arena's, and no slot is taken.
                unsafe { chunks.arena.free_merging(chunk_of(slab)) }?;
                self.forget_slab(shared, chunks, class, slab);
            }
            Ok(())
        });
    }

    fn forget_slab(
        &self,
        shared: &SharedArena<O>,
        chunks: &mut Chunks<O>,
        class: Class,
        slab: Slab,
    ) {
        self.page_map.remove_slab(slab, shared.number);
        // SAFETY: the record came from this pool, and the page map no longer leads to it.
        unsafe { chunks.records.give(slab.0, slab::record_bytes(class)) };
    }

    /// Dissolves a slab of `shelf` if it is empty or sparse. The shelf's lock keeps its bitmap still.
    fn dissolve(
        &self,
        shared: &SharedArena<O>,
        shelf: &mut Shelf,
        class: Class,
        slab: Slab,
        call: Call,
    ) -> Result<bool, Fault> {
        let whole = chunk_of(slab);
        if !slab.can_dissolve(class, whole.span().end) {
            return Ok(false);
        }
        shelf.remove(slab)?;
        observe!(if slab.is_empty() {
            Step::SlabEmptied(whole.block())
        } else {
            Step::SlabDissolved(whole.block())
        });
        self.with_chunks(shared, call, |chunks| {
            let (arena, size) = (&mut chunks.arena, class.slot_size() + HEADER);
            let mut rest = Some(whole);
            for block in slab.taken(class) {
                let Some(mut chunk) = rest else { break };
                // SAFETY: `can_dissolve` has seen that every piece is large enough for a chunk, and
                // that each new header lies in a free slot.
                unsafe {
                    if let below @ 1.. = block - chunk.block().address() {
                        let gap = chunk;
                        chunk = arena.split(gap, below);
                        arena.free_merging(gap)?;
                    }
                    rest = (chunk.size() > size).then(|| arena.split(chunk, size));
                }
                chunk.add_flag(SizeWord::STAND_IN);
                observe!(Step::StandsIn(chunk.span()));
            }
            // SAFETY: no slot there is taken.
            rest.map(|gap| unsafe { arena.free_merging(gap) }).transpose()?;
            self.forget_slab(shared, chunks, class, slab);
            Ok(())
        });
        Ok(true)
    }

    /// Dissolves what it can of a shelf that has much lying free. Says how many bytes that freed.
    pub(super) fn dissolve_sparse(&self, shared: &SharedArena<O>, class: Class) -> usize {
        self.with_shelf(shared, class, Call::Malloc, |shelf| {
            let (mut freed, mut patience) = (0, PATIENCE);
            let mut next = shelf.unswept.last;
            while let Some(slab) = next
                && patience > 0
                && shelf.unswept_slots * class.slot_size() >= WORTH_DISSOLVING
            {
                next = slab.links.prev.get();
                let free = usize::from(slab.free.get()) * class.slot_size();
                if self.dissolve(shared, shelf, class, slab, Call::Malloc)? {
                    (freed, patience) = (freed + free, PATIENCE);
                } else {
                    patience -= 1;
                }
            }
            Ok(freed)
        })
    }

    /// Sweeps a shelf until about `wanted` free bytes have been looked at: each slab is dissolved, or
    /// has its free pages purged. One in a huge page must have `least_in_huge` bytes of them. Says
    /// how many bytes were purged.
    pub(super) fn sweep(
        &self,
        shared: &SharedArena<O>,
        class: Class,
        wanted: usize,
        least_in_huge: usize,
        call: Call,
    ) -> usize {
        if wanted == 0 {
            return 0;
        }
        // A slab that has no unswept slot still counts for one, which bounds the work.
        let mut slots_left =
            (wanted / class.slot_size()).min(shared.shelf(class).lock().free_slots) + 1;
        let mut purged = 0;
        while slots_left > 0 {
            let _lending = shared.lending.lock();
            let lent = self.with_shelf(shared, class, call, |shelf| {
                let Some(slab) = shelf.unswept.last else {
                    slots_left = 0;
                    return Ok(None);
                };
                slots_left = slots_left.saturating_sub(slab.unswept().max(1));
                if self.dissolve(shared, shelf, class, slab, call)? {
                    return Ok(None);
                }
                let least = if self.is_huge(slab.base) { least_in_huge } else { 0 };
                let mask = shelf.sweep(class, slab, shared.page, least)?;
                Ok((mask != 0).then_some((slab, mask)))
            });
            let Some((slab, mask)) = lent else { continue };
            for pages in slab.runs(mask, shared.page) {
                self.purge(pages);
                purged += pages.len();
            }
            shared.shelf(class).lock().take_back(slab);
        }
        purged
    }
}
