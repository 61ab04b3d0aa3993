//! Getting memory for an arena, and letting it go.
//!
//! The main arena moves the break while it can. Otherwise an arena maps memory at its own end, so
//! that it too stays one region. For that to work it starts in a *lane*: empty address space well
//! below the kernel's own choices. Nothing is reserved, and a taken address only starts a new region.

use core::sync::atomic::Ordering::Relaxed;

use super::huge::Pages;
use super::{Chunks, Heap};
use crate::address::{Address, HUGE_PAGE, Span};
use crate::arena::MAX_CHUNK;
use crate::arena::hole::Request;
use crate::fault::{Fault, Misuse};
use crate::observer::{Observer, Step, observe};
use crate::os::message::Call;
use crate::os::{self, System};
use crate::parts::page_map::{GRANULE, Tag};

/// The distance between lanes, and from the kernel's choices to the first.
const LANE: usize = 1 << 30;
const FIRST_LANE: usize = 64 * LANE;
/// A large arena grows by a sixteenth of itself, up to this.
const MAX_STEP: usize = 32 << 20;

/// How an arena has grown.
#[repr(C)]
pub(crate) struct Growth {
    /// From the first to the last byte that it got from the break.
    by_break: Span,
    pub peak_footprint: usize,
}

impl Growth {
    pub const fn new() -> Self {
        Self { by_break: Span::EMPTY, peak_footprint: 0 }
    }
}

impl<S: System, O: Observer> Heap<S, O> {
    /// Gives an arena memory for `request`, with some to spare if that can be had.
    #[inline(never)]
    pub(super) fn grow(
        &self,
        number: u8,
        chunks: &mut Chunks<O>,
        request: Request,
    ) -> Result<bool, Fault> {
        let (page, footprint) = (chunks.arena.page, chunks.arena.footprint);
        let pages = self.pages_for(number, footprint, request.size);
        let pad = self.settings.top_pad().max((footprint / 16).min(MAX_STEP)).min(MAX_CHUNK);
        let mut obtain = |pad, unit: usize| {
            let by_break =
                if number == 0 { self.move_break(chunks, request, pad, unit) } else { None };
            let memory =
                by_break.or_else(|| self.map_region(chunks, request, pad, unit.max(GRANULE)))?;
            Some((memory, by_break.is_some()))
        };
        let obtained = obtain(pad, if pages == Pages::Huge { HUGE_PAGE } else { page })
            .or_else(|| obtain(0, page));
        let Some((memory, by_break)) = obtained else { return Ok(false) };
        if self.page_map.prepare(&self.system, memory).is_none() {
            self.release_memory(&mut chunks.growth, memory);
            return Ok(false);
        }
        self.page_map.set_tags(memory, Tag::of_arena(number));
        // SAFETY: the memory is fresh, and not yet in the arena.
        unsafe { self.advise_arena(memory, request.size, pages) };
        observe!(Step::Grew { arena: number, memory, by_break });
        // SAFETY: the memory is fresh, and is released only when the arena sheds it.
        unsafe { chunks.arena.add_memory(memory, true) }?;
        chunks.growth.peak_footprint = chunks.growth.peak_footprint.max(chunks.arena.footprint);
        Ok(true)
    }

    fn move_break(
        &self,
        chunks: &mut Chunks<O>,
        request: Request,
        pad: usize,
        unit: usize,
    ) -> Option<Span> {
        // SAFETY: the break only stays or rises.
        let raise = |bytes: usize| unsafe { self.system.move_break(bytes.try_into().ok()?) };
        let expected = raise(0)?;
        if expected < chunks.growth.by_break.end {
            // The program has lowered the break into the heap.
            Call::Malloc.abort(Fault { misuse: Misuse::CorruptHeader, at: expected });
        }
        // A new region starts a granule, or the page map would take the end of bss for the heap's.
        let gap = if chunks.arena.end() == Some(expected) {
            0
        } else {
            expected.align_up(GRANULE) - expected
        };
        let start = expected + gap;
        let len =
            (start + chunks.arena.shortfall(request, Some(start)) + pad).align_up(unit) - start;
        let memory = Span::at(raise(gap + len)? + gap, len);
        let all = &mut chunks.growth.by_break;
        *all =
            Span { start: if all.is_empty() { memory.start } else { all.start }, end: memory.end };
        if memory.start == start {
            return Some(memory);
        }
        // Other code has moved the break between the two calls. The region must still start a
        // granule, and end with a page, or purging top could reach the header that a loan leaves.
        Some(memory.whole(chunks.arena.page.max(GRANULE))).filter(|memory| !memory.is_empty())
    }

    fn map_region(
        &self,
        chunks: &Chunks<O>,
        request: Request,
        pad: usize,
        unit: usize,
    ) -> Option<Span> {
        let arena = &chunks.arena;
        if let Some(end) = arena.end().filter(|&end| end != chunks.growth.by_break.end) {
            let len = (end + arena.shortfall(request, Some(end)) + pad).align_up(unit) - end;
            let memory = Span::at(self.system.map(end, len)?, len);
            if memory.start == end {
                return Some(memory);
            }
            // SAFETY: it was mapped just now.
            unsafe { self.system.unmap(memory) };
        }
        let len = (arena.shortfall(request, None) + pad).next_multiple_of(unit.max(arena.page));
        let (start, _) =
            os::map_aligned(&self.system, self.next_lane(len), len, unit.max(arena.page), 0)?;
        Some(Span::at(start, len))
    }

    /// Where a new region of `len` bytes should start. Null leaves it to the kernel.
    fn next_lane(&self, len: usize) -> Address {
        // The first arena's record was placed by the kernel, and the secret parts two heaps.
        let anchor = Address::of(self.arenas[0].load(Relaxed)).align_down(HUGE_PAGE);
        let lanes = len / LANE + 1;
        let offset = FIRST_LANE + Address(self.secret.get()).hash() as usize % 256 * LANE;
        let start = |taken: usize| anchor.0.checked_sub(offset + (taken + lanes) * LANE);
        // A region for which there is no room takes none, so an absurd request spoils nothing.
        let take = |taken| start(taken).map(|_| taken + lanes);
        Address(self.lanes.fetch_update(Relaxed, Relaxed, take).ok().and_then(start).unwrap_or(0))
    }

    /// Lets go of the clean end of top beyond `pad`, and of regions that are wholly free.
    pub(super) fn shed(&self, number: u8, chunks: &mut Chunks<O>, pad: usize) -> Result<(), Fault> {
        let Chunks { arena, growth, .. } = chunks;
        // A mapped region keeps whole granules, so that no other arena's can share one.
        let is_by_break = arena.end() == Some(growth.by_break.end);
        arena.shed(pad, if is_by_break { arena.page } else { arena.page.max(GRANULE) }, |memory| {
            // The tags go first: once it is unmapped, the memory may become another arena's.
            let granules = Span { start: memory.start.align_up(GRANULE), end: memory.end };
            self.page_map.set_tags(granules, Tag::NONE);
            self.note_huge(memory, false);
            let is_gone = self.release_memory(growth, memory);
            if !is_gone {
                self.page_map.set_tags(memory, Tag::of_arena(number));
            }
            is_gone
        })
    }

    fn release_memory(&self, growth: &mut Growth, memory: Span) -> bool {
        let all = &mut growth.by_break;
        // SAFETY: the arena does not use the memory. The break falls only if it ends there.
        unsafe {
            if memory.overlap(*all).is_empty() {
                return self.system.unmap(memory);
            }
            let is_gone = all.start <= memory.start
                && self.system.move_break(0) == Some(memory.end)
                && self.system.move_break(-(memory.len() as isize)).is_some();
            if is_gone {
                all.end = memory.start;
            }
            is_gone
        }
    }
}
