//! Returning a batch of cached blocks to their owners, with one lock for each owner.

use super::{Chunks, Heap, SharedArena, Tcache};
use crate::address::{Address, Block};
use crate::chunk::Chunk;
use crate::fault::{Fault, Misuse};
use crate::list::List;
use crate::observer::{Observer, Place, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::Class;
use crate::parts::relaxed::Word;
use crate::parts::stack::block_in;

/// Offers `take` each block and all from there on. It says how many of those it took, and a block
/// that it leaves moves to the front. Says how many were left.
#[inline(always)]
fn sift(
    blocks: &[Word],
    mut take: impl FnMut(Block, &[Word]) -> Result<usize, Fault>,
) -> Result<usize, Fault> {
    let (mut left, mut next) = (0, 0);
    while let Some(rest @ [first, ..]) = blocks.get(next..) {
        let block = block_in(first);
        let taken = take(block, rest)?;
        if taken == 0 {
            blocks[left].set(block.address().0);
            left += 1;
        }
        next += taken.max(1);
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
            // Another thread may get a block from here on, and must not find it cached.
            stack.keep(&[]);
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
                let left = self.return_chunks(shared, class, blocks, call);
                shared.heat.freed(class, blocks.len() - left, &self.system);
                left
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
    fn return_chunks(
        &self,
        shared: &SharedArena<O>,
        class: Class,
        blocks: &[Word],
        call: Call,
    ) -> usize {
        self.with_chunks(shared, call, |chunks| {
            let Chunks { depot, records, arena, .. } = chunks;
            let stay_whole = shared.heat.is_hot(class)
                && depot.reserve(class, blocks.len(), records, &self.system);
            if !stay_whole {
                blocks.iter().for_each(|place| class.prefetch_next_header(block_in(place)));
            }
            sift(blocks, |block, _| {
                if self.page_map.tag(block.address()).arena() != Some(shared.number) {
                    return Ok(0);
                }
                observe!(Step::Reused { block, from: Place::Tcache });
                if stay_whole {
                    depot.put(class, block);
                    observe!(Step::Kept { block, to: Place::Depot });
                    return Ok(1);
                }
                // SAFETY: it was checked when it was cached, and the page map names its arena.
                unsafe { arena.free(Chunk::of(block)) }.map(|()| 1)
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
            sift(blocks, |block, rest| match self.page_map.slab(block.address()) {
                Some((slab, number)) if number == shared.number => {
                    let count = shelf.give(class, slab, rest, &mut emptied)?;
                    for place in rest.iter().take(count) {
                        observe!(Step::Kept { block: block_in(place), to: Place::Slab });
                    }
                    Ok(count)
                }
                _ => Ok(0),
            })
        });
        if !emptied.is_empty() {
            self.free_slabs(shared, class, emptied, call);
        }
        left
    }
}
