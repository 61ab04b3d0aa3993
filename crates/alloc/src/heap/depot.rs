//! Taking chunks out of an arena's [`Depot`](crate::parts::depot): to use them, or to merge them.

use super::{Chunks, Heap, SharedArena, Tcache};
use crate::address::Block;
use crate::arena::hole::Request;
use crate::chunk::{Chunk, WORD};
use crate::fault::Fault;
use crate::observer::{Observer, Place, Step, observe};
use crate::os::System;
use crate::parts::class::Class;

/// The chunks of each class that are merged between two looks for room.
const MERGE_STEP: usize = 128;
/// So many merges take as long as a cache miss.
const PREFETCH_DISTANCE: usize = 8;

impl<S: System, O: Observer> Heap<S, O> {
    /// Moves a batch of `class`, or of one that lends to it, to the tcache. Returns one chunk more,
    /// which has this alignment.
    #[inline(always)]
    pub(super) fn refill_from_depot(
        tcache: &Tcache,
        shared: &SharedArena<O>,
        chunks: &mut Chunks<O>,
        class: Class,
        align: usize,
    ) -> Option<Block> {
        let lends = |&other: &Class| {
            shared.heat.is_hot(other) && chunks.depot.stack(other).raise_aligned(align)
        };
        let class = class.and_lenders().find(lends)?;
        chunks.is_busy = true;
        let (stack, before) = (tcache.stack(class), tcache.stack(class).count());
        let first = chunks.depot.take(class, 1).next()?;
        observe!(Step::Reused { block: first, from: Place::Depot });
        let batch = tcache.batch(class).len().saturating_sub(before);
        for block in chunks.depot.take(class, batch) {
            observe!(Step::Reused { block, from: Place::Depot });
            stack.push_if(block, || true);
            observe!(class.cached(block));
        }
        shared.heat.allocated(class, stack.count() - before);
        Some(first)
    }
}

impl<O: Observer> Chunks<O> {
    /// Merges chunks of the depot until `request` needs no fresh pages, or none is left.
    #[inline(never)]
    pub(super) fn merge_for(&mut self, request: Request) -> Result<(), Fault> {
        while self.depot.bytes != 0 && !self.arena.has_resident_room(request)? {
            self.merge_depot(MERGE_STEP)?;
        }
        Ok(())
    }

    pub(super) fn empty_depot(&mut self) -> Result<(), Fault> {
        self.merge_depot(usize::MAX)
    }

    /// Frees at most `count` chunks of each class in the arena.
    #[inline(never)]
    fn merge_depot(&mut self, count: usize) -> Result<(), Fault> {
        for class in self.depot.classes() {
            let blocks = self.depot.take(class, count);
            let mut ahead = blocks.clone().skip(PREFETCH_DISTANCE);
            for block in blocks {
                if let Some(later) = ahead.next() {
                    (later.address() - WORD).prefetch_for_write();
                    class.prefetch_next_header(later);
                }
                observe!(Step::Reused { block, from: Place::Depot });
                // SAFETY: it was freed when it entered the depot.
                unsafe { self.arena.free_merging(Chunk::of(block)) }?;
            }
        }
        Ok(())
    }
}
