//! Filling an empty stack of a hot small size with a batch.
//!
//! The batch is of slots, in address order. But an arena with much memory in holes too small for a
//! slab fills those first, with chunks, or a size that follows another would double the heap.

use core::slice;

use super::{Chunks, Heap, SharedArena, Tcache};
use crate::address::{Address, Block};
use crate::arena::hole::Request;
use crate::chunk::{self, ALIGN, HEADER, SizeWord, WORD};
use crate::fault::Fault;
use crate::observer::{Observer, Place, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::Class;
use crate::parts::relaxed::Word;
use crate::parts::slab::Slab;
use crate::parts::tcache::Miss;

/// Holes are filled while they hold this much and a sixteenth of the arena.
const MIN_HOLES: usize = 1 << 20;

/// What an arena gives a shelf that has run out.
enum Stock {
    Slab(Slab),
    /// So many chunks, put straight into the batch.
    Chunks(usize),
}

impl<S: System, O: Observer> Heap<S, O> {
    /// Takes a batch for a stack that has no block with this alignment, and returns the lowest.
    #[inline(never)]
    pub(super) fn refill(&self, tcache: &Tcache, class: Class, align: usize) -> Option<Block> {
        let (stack, shared) = (tcache.stack(class), self.arena_of(tcache)?);
        if stack.capacity() == 0 {
            self.drop_small_chunks(tcache, class);
        } else if stack.count() != 0 {
            self.flush(tcache, class, stack.count(), Call::Malloc);
        }
        self.adapt(tcache, class, Miss::Empty);
        let single = Word::zero();
        let places =
            if stack.capacity() == 0 { slice::from_ref(&single) } else { tcache.batch(class) };
        let mut new = None;
        let count = loop {
            let taken = self.with_shelf(shared, class, Call::Malloc, |shelf| {
                new.inspect(|&slab| shelf.add(slab));
                shelf.take(class, places)
            });
            if taken > 0 {
                break taken;
            }
            match self.restock(shared, class, if align == ALIGN { places } else { &[] })? {
                Stock::Slab(slab) => new = Some(slab),
                Stock::Chunks(count) => break count,
            }
        };
        let (lowest, rest) = places[places.len() - count..].split_last()?;
        let block = Block::at(Address(lowest.get()))?;
        if count > 1 {
            stack.keep(rest);
        }
        self.clear_key(block);
        if O::is_watching() {
            self.observe_refill(class, block, stack.blocks());
        }
        Some(block)
    }

    fn observe_refill(&self, class: Class, first: Block, kept: &[Word]) {
        for block in kept.iter().filter_map(|place| Block::at(Address(place.get()))) {
            O::observe(class.cached(block));
        }
        if self.page_map.slab(first.address()).is_some() {
            O::observe(Step::Reused { block: first, from: Place::Slab });
        }
    }

    /// Frees the chunks that served this class's requests while it was cold.
    #[cold]
    fn drop_small_chunks(&self, tcache: &Tcache, slots: Class) {
        let requests = (1..=slots.slot_size()).rev().step_by(WORD);
        let requests = requests.take_while(|&request| Class::slot_for(request) == Some(slots));
        for class in requests.filter_map(|request| Class::of_chunk(chunk::size_for(request))) {
            if tcache.stack(class).capacity() != 0 {
                self.resize_stack(tcache, class, 0, Call::Malloc);
            }
        }
    }

    #[inline(never)]
    fn restock(&self, shared: &SharedArena<O>, class: Class, places: &[Word]) -> Option<Stock> {
        self.with_chunks(shared, Call::Malloc, |chunks| {
            chunks.merge_for(Self::SLAB_REQUEST)?;
            let arena = &mut chunks.arena;
            if arena.free_bytes.saturating_sub(arena.clean) > MIN_HOLES + arena.footprint / 16
                && !arena.has_resident_room(Self::SLAB_REQUEST)?
                && let count @ 1.. = Self::cut_batch(chunks, class, places)?
            {
                return Ok(Some(Stock::Chunks(count)));
            }
            Ok(self.make_slab(shared, chunks, class)?.map(Stock::Slab))
        })
    }

    /// Cuts a hole into chunks for `class`, and puts them in `places` from the end down. Says how
    /// many.
    fn cut_batch(chunks: &mut Chunks<O>, class: Class, places: &[Word]) -> Result<usize, Fault> {
        let (arena, size) = (&mut chunks.arena, class.slot_size() + HEADER);
        let mut count = places.len();
        while count > 0 {
            if let Some(mut rest) =
                arena.allocate_binned(Request::plain(count * size), Self::SLAB_REQUEST)?
            {
                for (number, place) in places.iter().rev().take(count).enumerate() {
                    let chunk = rest;
                    if number + 1 < count {
                        // SAFETY: `chunk` is new, and holds two of this size or more.
                        rest = unsafe { arena.split(chunk, size) };
                    }
                    chunk.add_flag(SizeWord::STAND_IN);
                    observe!(Step::StandsIn(chunk.span()));
                    place.set(chunk.block().address().0);
                }
                break;
            }
            count = if count == 1 { 0 } else { count.div_ceil(4) };
        }
        Ok(count)
    }
}
