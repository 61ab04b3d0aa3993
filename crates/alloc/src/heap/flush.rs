//! Returning a batch of cached blocks to their owners, with one lock for each owner.

use super::{Heap, SharedArena, Tcache};
use crate::address::{Address, Block};
use crate::chunk::Chunk;
use crate::fault::{Fault, Misuse};
use crate::list::List;
use crate::observer::{Observer, Place, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::Class;
use crate::parts::relaxed::Word;

/// Offers `take` each block, and moves those that it leaves to the front. Says how many it left.
#[inline(always)]
fn sift(
    blocks: &[Word],
    mut take: impl FnMut(Block) -> Result<bool, Fault>,
) -> Result<usize, Fault> {
    let mut left = 0;
    for place in blocks {
        // SAFETY: a stack holds only blocks.
        let block = unsafe { Block::at_unchecked(Address(place.get())) };
        if !take(block)? {
            blocks[left].set(block.address().0);
            left += 1;
        }
    }
    Ok(left)
}

impl<S: System, O: Observer> Heap<S, O> {
    /// Returns the oldest `count` blocks of a stack.
    #[inline(never)]
    pub(super) fn flush(&self, tcache: &Tcache, class: Class, count: usize, call: Call) {
        if count > 0 {
            let stack = tcache.stack(class);
            let (oldest, kept) = stack.blocks().split_at(count);
            self.return_blocks(class, oldest, call);
            stack.keep(kept);
        }
    }

    /// Frees blocks of `class` in their slabs and arenas. It leaves `blocks` in disorder.
    #[inline(never)]
    pub(super) fn return_blocks(&self, class: Class, mut blocks: &[Word], call: Call) {
        while let Some(first) = blocks.first().map(|place| Address(place.get())) {
            let chunk_owner = || self.page_map.tag(first).arena();
            let slab_owner = || self.page_map.slab(first).map(|(_, number)| number);
            // In this order, since a slab may turn into chunks meanwhile.
            let left = if let Some(shared) = chunk_owner().and_then(|number| self.arena(number)) {
                self.return_chunks(shared, blocks, call)
            } else if let Some(shared) = slab_owner().and_then(|number| self.arena(number)) {
                self.return_slots(shared, class, blocks, call)
            } else if chunk_owner().is_some() {
                continue;
            } else {
                call.abort(Fault { misuse: Misuse::DoubleFree, at: first })
            };
            blocks = &blocks[..left];
        }
    }

    #[inline(never)]
    fn return_chunks(&self, shared: &SharedArena<O>, blocks: &[Word], call: Call) -> usize {
        self.with_chunks(shared, call, |chunks| {
            sift(blocks, |block| {
                if self.page_map.tag(block.address()).arena() != Some(shared.number) {
                    return Ok(false);
                }
                observe!(Step::Reused { block, from: Place::Tcache });
                // SAFETY: it was checked when it was cached, and the page map names its arena.
                unsafe { chunks.arena.free(Chunk::of(block)) }.map(|()| true)
            })
        })
    }

    #[inline(always)]
    fn return_slots(
        &self,
        shared: &SharedArena<O>,
        class: Class,
        blocks: &[Word],
        call: Call,
    ) -> usize {
        let mut emptied = List::new();
        let left = self.with_shelf(shared, class, call, |shelf| {
            sift(blocks, |block| match self.page_map.slab(block.address()) {
                Some((slab, number)) if number == shared.number => {
                    observe!(Step::Kept { block, to: Place::Slab });
                    shelf.give(class, slab, block.address(), &mut emptied).map(|()| true)
                }
                _ => Ok(false),
            })
        });
        if !emptied.is_empty() {
            self.free_slabs(shared, class, emptied, call);
        }
        left
    }
}
