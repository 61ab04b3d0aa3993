//! Taking a block back.

use super::identify::Held;
use super::{Heap, Tcache};
use crate::address::{Address, Block, Span};
use crate::chunk::SizeWord;
use crate::observer::{Observer, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, Kind};
use crate::parts::relaxed::Word;
use crate::parts::tcache::Miss;

/// The stack for a freed chunk.
#[inline(always)]
fn class_of(word: SizeWord) -> Option<Class> {
    if word.has(SizeWord::IS_SLOT) {
        Class::slot_within(word.size())
    } else {
        Class::of_chunk(word.size())
    }
}

impl<S: System, O: Observer> Heap<S, O> {
    /// The fast path: frees `address` if it is a slot that `tcache` has room for.
    ///
    /// # Safety
    /// `address` is null, or as for [`Heap::free`].
    #[inline(always)]
    pub unsafe fn free_slot(&self, tcache: &Tcache, address: Address) -> bool {
        // SAFETY: the caller's promise.
        self.page_map
            .slot_at(address)
            .is_some_and(|class| unsafe { self.push_unless_freed(tcache, class, address) })
    }

    /// The second path: the same for a slot or a chunk of a hot size. It is a little longer, but does
    /// not branch on which of the two it has.
    ///
    /// # Safety
    /// As for [`Heap::free_slot`].
    #[inline(always)]
    pub unsafe fn free_hot(&self, tcache: &Tcache, address: Address) -> bool {
        let Some((class, is_chunk)) = self.hot_class(address) else { return false };
        // SAFETY: the caller's promise.
        let is_cached = unsafe { self.push_unless_freed(tcache, class, address) };
        if is_cached {
            tcache.chunk_frees.update(|count| count + u32::from(is_chunk));
        }
        is_cached
    }

    /// # Safety
    /// A block of `class` lies at `address`, and the program has given it up.
    #[inline(always)]
    unsafe fn push_unless_freed(&self, tcache: &Tcache, class: Class, address: Address) -> bool {
        // SAFETY: no block lies at null.
        let block = unsafe { Block::at_unchecked(address) };
        let key = self.key(block);
        !Self::holds_key(block, key) && self.push(tcache, class, block, key)
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` is in use in this heap, and is not used again. Most blocks that are not in use abort
    /// the process.
    #[inline]
    pub unsafe fn free(&self, tcache: &Tcache, block: Block) {
        // Most chunks of cold and of bulky sizes need none of the chores.
        let class = self.plain_chunk(block).and_then(|(word, _)| class_of(word));
        if !class.is_some_and(|class| self.push(tcache, class, block, self.key(block))) {
            self.free_slowly(tcache, block);
        }
    }

    #[inline(never)]
    fn free_slowly(&self, tcache: &Tcache, block: Block) {
        self.release(tcache, block, self.identify(block, Call::Free));
    }

    #[inline(always)]
    pub(super) fn push(&self, tcache: &Tcache, class: Class, block: Block, key: usize) -> bool {
        tcache.stack(class).push_if(block, || tcache.count_down(1)) && {
            Self::put_key(block, key);
            observe!(class.cached(block));
            true
        }
    }

    /// Frees `block`, which the program has given up.
    #[inline(always)]
    pub(super) fn release(&self, tcache: &Tcache, block: Block, held: Held<'_, O>) {
        // Before the push, for it may empty the tcache, and the block is to be the next one out.
        self.tick_if_due(tcache);
        let class = match held {
            Held::Slot(class) => Some(class),
            Held::Chunk(chunk, shared) => class_of(chunk.word())
                .filter(|&class| class.kind() != Kind::Medium || shared.heat.is_hot(class)),
            Held::Mapped(chunk) => return self.unmap_chunk(chunk),
        };
        let key = self.key(block);
        let is_cached = class.is_some_and(|class| {
            (tcache.stack(class).has_room() || self.make_room(tcache, class))
                && self.push(tcache, class, block, key)
        });
        if !is_cached {
            observe!(Step::Refused { held: class.map_or(0, |class| tcache.stack(class).count()) });
            if let Some(byte) = self.settings.perturb() {
                // SAFETY: the block is the heap's again.
                unsafe { Span::at(block.address(), held.usable()).fill(byte) };
            }
            Self::put_key(block, key);
            match held {
                Held::Chunk(chunk, shared) => {
                    self.warm_medium(shared, chunk);
                    // SAFETY: the page map says that the chunk is this arena's.
                    self.with_chunks(shared, Call::Free, |c| unsafe { c.arena.free(chunk) });
                }
                _ => self.return_one_slot(class, block),
            }
        }
        self.relieve_if_alarmed(tcache);
    }

    #[cold]
    fn return_one_slot(&self, class: Option<Class>, block: Block) {
        let place = Word::zero();
        place.set(block.address().0);
        class.inspect(|&class| self.return_blocks(class, &[place], Call::Free));
    }

    /// Gives a full stack more capacity, or empties half of it. False if it is to hold nothing.
    #[inline(never)]
    fn make_room(&self, tcache: &Tcache, class: Class) -> bool {
        self.adapt(tcache, class, Miss::Full);
        let stack = tcache.stack(class);
        if !stack.has_room() && class.kind() != Kind::Small {
            self.flush(tcache, class, stack.count().div_ceil(2), Call::Free);
        }
        stack.has_room()
    }
}
