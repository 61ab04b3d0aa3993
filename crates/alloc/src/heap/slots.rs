//! Moving slots between tcaches and shelves, and slabs between shelves and arenas.

use core::slice;

use super::{Heap, SharedArena, Tcache};
use crate::address::{Address, Block};
use crate::arena::hole::Request;
use crate::chunk::{self, Chunk};
use crate::fault::{Fault, Misuse};
use crate::list::List;
use crate::observer::{Observer, Place, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::Class;
use crate::parts::page_map::Tag;
use crate::parts::relaxed::Word;
use crate::parts::slab::{self, SLAB, Slab};
use crate::parts::tcache::Miss;

impl<S: System, O: Observer> Heap<S, O> {
    /// Takes a batch of slots for an empty stack, and returns the lowest.
    #[inline(never)]
    pub(super) fn refill(&self, tcache: &Tcache, class: Class) -> Option<Block> {
        let (stack, shared) = (tcache.stack(class), self.arena_of(tcache)?);
        if stack.capacity() == 0 {
            self.drop_small_chunks(tcache, class);
        }
        self.adapt(tcache, class, Miss::Empty);
        let single = Word::zero();
        let places = if stack.capacity() == 0 { slice::from_ref(&single) } else { stack.batch() };
        let take = |new: Option<Slab>| {
            self.with_shelf(shared, class, Call::Malloc, |shelf| {
                new.inspect(|&slab| shelf.add(slab));
                shelf.take(class, places)
            })
        };
        let mut new = None;
        let count = loop {
            match take(new) {
                0 => new = Some(self.make_slab(shared, class)?),
                count => break count,
            }
        };
        let (lowest, rest) = places[places.len() - count..].split_last()?;
        let block = Block::at(Address(lowest.get()))?;
        if O::is_watching() {
            for block in rest.iter().filter_map(|place| Block::at(Address(place.get()))) {
                observe!(Step::Kept { block, to: Place::Tcache });
            }
        }
        if count == places.len() && count > 1 {
            stack.count.set(rest.len() as u32);
        } else if count > 1 {
            stack.keep(rest);
        }
        self.clear_key(block);
        observe!(Step::Reused { block, from: Place::Slab });
        Some(block)
    }

    /// Frees the chunks that served this class's requests while it was cold.
    #[cold]
    fn drop_small_chunks(&self, tcache: &Tcache, slots: Class) {
        for size in [slots.slot_size(), chunk::size_for(slots.slot_size())] {
            if let Some(class) = Class::of_chunk(size)
                && tcache.stack(class).capacity() != 0
            {
                self.resize_stack(tcache, class, 0, Call::Malloc);
            }
        }
    }

    #[inline(never)]
    fn make_slab(&self, shared: &SharedArena<O>, class: Class) -> Option<Slab> {
        let request = Request { size: SLAB, align: SLAB };
        self.with_chunks(shared, Call::Malloc, |chunks| {
            let bytes = slab::record_bytes(class);
            let Some(record) = chunks.records.take(&self.system, bytes) else { return Ok(None) };
            let Some(found) = self.carve_locked(shared, chunks, request, true)? else {
                // SAFETY: it was taken just now.
                unsafe { chunks.records.give(record, bytes) };
                return Ok(None);
            };
            let block = found.chunk.block();
            // SAFETY: the record has that many bytes.
            let slab = unsafe { Slab::new(record, block.address(), class, shared.number) };
            self.page_map.set(slab.base, Tag(class.index() as u8), Some(slab));
            observe!(Step::SlabMade { block, size: class.slot_size(), count: slab::slots(class) });
            Ok(Some(slab))
        })
    }

    /// Frees the chunks of empty slabs, which have left their shelf.
    #[inline(never)]
    pub(super) fn free_slabs(
        &self,
        shared: &SharedArena<O>,
        class: Class,
        mut slabs: List<Slab>,
        call: Call,
    ) {
        self.with_chunks(shared, call, |chunks| {
            while let Some(slab) = slabs.pop_front()?
                && let Some(block) = Block::at(slab.base)
            {
                self.page_map.set(slab.base, Tag::of_arena(shared.number), None);
                observe!(Step::SlabEmptied(block));
                // SAFETY: both came from this arena, and no slot is in use.
                unsafe {
                    chunks.records.give(slab.0, slab::record_bytes(class));
                    chunks.arena.free(Chunk::of(block))?;
                }
            }
            Ok(())
        });
    }

    /// Marks slots free in their slabs, with one lock for each arena among them. It leaves
    /// `blocks` in disorder.
    #[inline(never)]
    pub(super) fn return_slots(&self, class: Class, mut blocks: &[Word], call: Call) {
        // Its slab is gone if the slot was freed once too often.
        let slab_of = |at| self.page_map.slab(at).ok_or(Fault { misuse: Misuse::DoubleFree, at });
        while let Some(first) = blocks.first()
            && let Some(shared) = self.arena(call.check(slab_of(Address(first.get()))).arena)
        {
            let (mut emptied, mut others) = (List::new(), 0);
            self.with_shelf(shared, class, call, |shelf| {
                for place in blocks {
                    let address = Address(place.get());
                    let slab = slab_of(address)?;
                    if slab.arena == shared.number {
                        shelf.give(class, slab, address, &mut emptied)?;
                        if let Some(block) = Block::at(address) {
                            observe!(Step::Kept { block, to: Place::Slab });
                        }
                    } else {
                        blocks[others].set(address.0);
                        others += 1;
                    }
                }
                Ok(())
            });
            if !emptied.is_empty() {
                self.free_slabs(shared, class, emptied, call);
            }
            blocks = &blocks[..others];
        }
    }
}
