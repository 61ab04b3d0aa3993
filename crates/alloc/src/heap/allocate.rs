//! Finding a block.

use super::identify::Held;
use super::{Chunks, Heap, SharedArena, Tcache};
use crate::address::{Block, Span};
use crate::arena::MAX_CHUNK;
use crate::arena::hole::Request;
use crate::chunk::{self, ALIGN, Chunk};
use crate::fault::Fault;
use crate::observer::{Observer, Place, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, Kind};
use crate::parts::heat::{HIT, MISS};
use crate::parts::tcache::Miss;

/// The faults for a chunk of this size take far longer than asking so many other arenas for room.
const MIN_SHARED: usize = 128 << 10;
const MAX_ASKED: usize = 8;

/// Whether a block is to be filled with zeros, and where it has them already.
pub(super) struct Zeros {
    pub are_wanted: bool,
    pub clean: Span,
}

impl Zeros {
    const fn new(are_wanted: bool) -> Self {
        Self { are_wanted, clean: Span::EMPTY }
    }
}

impl<O: Observer> Chunks<O> {
    /// Whether a large chunk would need fresh pages here. A thread with just a buffer or two is to
    /// have its own all the same, and not a lock to share for good.
    pub(super) fn had_better_share(&mut self, request: Request) -> Result<bool, Fault> {
        self.merge_for(request)?;
        Ok(self.used() / 2 >= request.size && !self.arena.has_resident_room(request)?)
    }
}

impl<S: System, O: Observer> Heap<S, O> {
    /// The fast path: a block of a hot size, if `tcache` has one. `align` is a power of two.
    #[inline(always)]
    pub fn allocate_cached(&self, tcache: &Tcache, size: usize, align: usize) -> Option<Block> {
        if align <= ALIGN {
            self.pop(tcache, Class::hot_for(size)?, ALIGN)
        } else {
            self.pop(tcache, Class::hot_for_aligned(size, align)?, align)
        }
    }

    /// A block of `size` bytes, aligned to `align`, which is a power of two.
    #[inline]
    pub fn allocate(&self, tcache: &Tcache, size: usize, align: usize) -> Option<Block> {
        let block = self.find(tcache, size, align, &mut Zeros::new(false))?;
        if let Some(byte) = self.settings.perturb() {
            // SAFETY: the block is new, and that large.
            unsafe { Span::at(block.address(), size).fill(!byte) };
        }
        Some(block)
    }

    /// As [`Heap::allocate`], filled with zeros. Fresh pages are not touched.
    pub fn allocate_zeroed(&self, tcache: &Tcache, size: usize, align: usize) -> Option<Block> {
        let mut zeros = Zeros::new(true);
        let block = self.find(tcache, size, align, &mut zeros)?;
        let bytes = Span::at(block.address(), size);
        for dirty in bytes.around(zeros.clean.overlap(bytes)) {
            // SAFETY: the block is new, and that large.
            unsafe { dirty.fill(0) };
        }
        Some(block)
    }

    /// Moves the first `size` bytes of `block` to a chunk if it is a slot, so that
    /// [`Heap::free_slot`] never takes it. If there is no memory it stays as it was.
    ///
    /// # Safety
    /// As for [`Heap::reallocate`], and `block` holds that many bytes.
    pub unsafe fn leave_slab(
        &self,
        tcache: &Tcache,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let Some(slots) = self.plain_slot(block) else { return Some(block) };
        let request = Request { size: chunk::size_for(size), align: align.max(ALIGN) };
        let cached =
            Class::of_chunk(request.size).and_then(|it| self.pop(tcache, it, request.align));
        let new = cached.or_else(|| self.find_chunk(tcache, request, &mut Zeros::new(false)))?;
        // SAFETY: both blocks are in use, and hold that many bytes.
        unsafe { new.as_non_null().copy_from_nonoverlapping(block.as_non_null(), size) };
        self.release(tcache, block, Held::Slot(slots));
        Some(new)
    }

    #[inline(always)]
    pub(super) fn pop(&self, tcache: &Tcache, class: Class, align: usize) -> Option<Block> {
        let is_aligned = |block: Block| align == ALIGN || block.address().is_aligned(align);
        let block = tcache.stack(class).pop_if(is_aligned)?;
        self.clear_key(block);
        observe!(Step::Reused { block, from: Place::Tcache });
        Some(block)
    }

    #[inline(always)]
    fn find(&self, tcache: &Tcache, size: usize, align: usize, zeros: &mut Zeros) -> Option<Block> {
        self.borrow(tcache, size, align).or_else(|| self.find_anew(tcache, size, align, zeros))
    }

    #[inline(never)]
    fn find_anew(
        &self,
        tcache: &Tcache,
        size: usize,
        align: usize,
        zeros: &mut Zeros,
    ) -> Option<Block> {
        if size > MAX_CHUNK || align > MAX_CHUNK {
            return None;
        }
        let found = match Class::hot_for_aligned(size, align) {
            Some(class) if class.kind() == Kind::Slot => {
                self.find_small(tcache, class, size, align.max(ALIGN), zeros)
            }
            _ => {
                let request = Request { size: chunk::size_for(size), align: align.max(ALIGN) };
                match Class::medium_from(request.size) {
                    Some(class) => self.find_medium(tcache, class, request, zeros),
                    None => self.find_chunk(tcache, request, zeros),
                }
            }
        };
        self.after_miss(tcache);
        found
    }

    #[inline(always)]
    fn find_small(
        &self,
        tcache: &Tcache,
        slots: Class,
        size: usize,
        align: usize,
        zeros: &mut Zeros,
    ) -> Option<Block> {
        if let Some(block) = self.pop(tcache, slots, align) {
            return Some(block);
        }
        let heat = &self.heat[slots.index()];
        let warm = |weight| self.settings.uses_slabs() && heat.warm(weight);
        if warm(0)
            && let Some(block) = self.refill(tcache, slots, align)
        {
            return Some(block);
        }
        let request = Request { size: chunk::size_for(size), align };
        if let Some(class) = Class::of_chunk(request.size) {
            if let Some(block) = self.pop(tcache, class, align) {
                warm(HIT);
                return Some(block);
            }
            self.adapt(tcache, class, Miss::Empty);
        }
        warm(MISS);
        self.find_chunk(tcache, request, zeros)
    }

    #[inline(never)]
    pub(super) fn find_chunk(
        &self,
        tcache: &Tcache,
        request: Request,
        zeros: &mut Zeros,
    ) -> Option<Block> {
        let deserves_mapping = self.deserves_mapping(request, zeros.are_wanted);
        let found = self
            .arena_of(tcache)
            .map(
                |own| {
                    if self.may_share(request) { self.arena_with_room(own, request) } else { own }
                },
            )
            .and_then(|own| self.carve(own, request, !deserves_mapping, &mut zeros.clean));
        let found = found
            .or_else(|| deserves_mapping.then(|| self.map_chunk(request, zeros))?)
            .or_else(|| self.find_last_resort(tcache, request, zeros))?;
        self.clear_key(found.block());
        Some(found.block())
    }

    /// Whether another arena could be worth asking for `request`.
    #[inline]
    pub(super) fn may_share(&self, request: Request) -> bool {
        request.size >= MIN_SHARED
            && self.arena(1).is_some()
            && self.ledger.idle() >= request.size
            && self.settings.fit().is_none()
    }

    /// The arena to ask for a large chunk. Another's idle memory is better than fresh pages, or the
    /// heap would be as large as all its arenas' peaks together.
    #[inline(never)]
    fn arena_with_room<'heap>(
        &'heap self,
        own: &'heap SharedArena<O>,
        request: Request,
    ) -> &'heap SharedArena<O> {
        if !self.with_chunks(own, Call::Malloc, |chunks| chunks.had_better_share(request)) {
            return own;
        }
        let has_room = |other: &&SharedArena<O>| {
            self.with_chunks(other, Call::Malloc, |chunks| chunks.arena.has_resident_room(request))
        };
        let others = self.arenas_from(own.number).skip(1);
        others.take(MAX_ASKED).find(has_room).unwrap_or(own)
    }

    #[inline(always)]
    fn carve(
        &self,
        shared: &SharedArena<O>,
        request: Request,
        may_grow: bool,
        clean: &mut Span,
    ) -> Option<Chunk> {
        self.with_chunks(shared, Call::Malloc, |c| {
            self.carve_locked(shared, c, request, may_grow, clean)
        })
    }

    #[inline(always)]
    pub(super) fn carve_locked(
        &self,
        shared: &SharedArena<O>,
        chunks: &mut Chunks<O>,
        request: Request,
        may_grow: bool,
        clean: &mut Span,
    ) -> Result<Option<Chunk>, Fault> {
        chunks.is_busy = true;
        if chunks.depot.bytes != 0 {
            chunks.merge_for(request)?;
        }
        loop {
            let found = chunks.arena.allocate(request, clean)?;
            if found.is_some() || !may_grow || !self.grow(shared.number, chunks, request)? {
                return Ok(found);
            }
        }
    }

    /// Before giving up, lets go of all that is free and tries everywhere.
    #[cold]
    fn find_last_resort(
        &self,
        tcache: &Tcache,
        request: Request,
        zeros: &mut Zeros,
    ) -> Option<Chunk> {
        let anywhere = |clean: &mut Span| {
            self.arenas().find_map(|any| {
                let _lending = any.lending.lock();
                self.carve(any, request, false, clean)
            })
        };
        anywhere(&mut zeros.clean).or_else(|| {
            self.trim(tcache, 0);
            anywhere(&mut zeros.clean)
                .or_else(|| {
                    self.deserves_mapping(request, zeros.are_wanted)
                        .then(|| self.map_chunk(request, zeros))?
                })
                .or_else(|| self.carve(self.arena_of(tcache)?, request, true, &mut zeros.clean))
        })
    }
}
