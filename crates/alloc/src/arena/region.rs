//! Regions: the contiguous runs of memory that an arena owns.
//!
//! ```text
//!  newest:  | record | chunk | chunk | ... | top         | room for a fence |
//!  older:   | record | chunk | chunk | ... | chunk       | 0x11   | 0x01    |
//! ```
//!
//! The fence is a header-only chunk that is always in use, so nothing merges past a region's end.

use core::cell::Cell;
use core::iter;
use core::ptr::NonNull;

use super::Arena;
use super::hole::{Hole, Request};
use crate::address::{Address, Span};
use crate::chunk::{ALIGN, Chunk, HEADER, MIN_CHUNK};
use crate::fault::Fault;
use crate::observer::{Observer, Place, Step, observe};

pub(crate) const FENCE: usize = 2 * HEADER;
/// The bytes of a region that no request can have.
const OVERHEAD: usize = size_of::<Record>() + FENCE + MIN_CHUNK;

#[repr(C)]
pub(crate) struct Record {
    pub older: Cell<Option<Region>>,
    pub end: Cell<Address>,
}

const _: () = assert!(size_of::<Record>() == ALIGN);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Region(pub NonNull<Record>);

impl Region {
    fn record(&self) -> &Record {
        // SAFETY: `add_memory` wrote the record, and it stays until the region is unlinked.
        unsafe { self.0.as_ref() }
    }

    pub fn span(self) -> Span {
        Span { start: Address::of(self.0.as_ptr()), end: self.record().end.get() }
    }
}

/// The part of `region` that chunks tile.
pub(crate) fn chunks_of(region: Span) -> Span {
    Span { start: region.start + size_of::<Record>(), end: region.end - FENCE }
}

impl<O: Observer, const HOSTED: bool> Arena<O, HOSTED> {
    pub fn regions(&self) -> impl Iterator<Item = Region> + use<O, HOSTED> {
        iter::successors(self.newest, |region| region.record().older.get())
    }

    /// Where memory would continue the newest region.
    pub fn end(&self) -> Option<Address> {
        self.newest.map(|region| region.span().end)
    }

    /// The bytes to add so that top fits `request`, if they begin at `start`.
    pub fn shortfall(&self, request: Request, start: Option<Address>) -> usize {
        let at_hand = if start == self.end() { self.top.span.len() } else { 0 };
        request.sure_size().saturating_add(OVERHEAD + ALIGN).saturating_sub(at_hand)
    }

    /// Makes `memory` a part of top, or the new top if it does not follow the old one. It is
    /// `clean` if it is fresh from the kernel. Memory too small for a chunk is ignored.
    ///
    /// # Safety
    /// The arena may use `memory` until it lets go of it or is dropped.
    pub unsafe fn add_memory(&mut self, memory: Span, clean: bool) -> Result<(), Fault> {
        let memory = memory.whole(ALIGN);
        let clean = if clean { memory.whole(self.page) } else { Span::EMPTY };
        match self.newest {
            Some(newest) if newest.span().end == memory.start => self.extend(newest, memory, clean),
            _ if memory.len() >= OVERHEAD => self.begin_region(memory, clean)?,
            _ => return Ok(()),
        }
        self.footprint += memory.len();
        Ok(())
    }

    fn extend(&mut self, region: Region, memory: Span, mut clean: Span) {
        let old = self.top;
        observe!(Step::Took { chunk: old.span, from: Place::Top });
        if !old.clean.is_empty() && old.clean.end + self.page == clean.start {
            // Only the page with the fence's room parts two clean runs. Zeroing it joins them.
            // SAFETY: that page lies between two pages of top.
            unsafe { Span { start: old.clean.end, end: clean.start }.fill(0) };
            clean.start = old.clean.start;
        }
        region.record().end.set(memory.end);
        let span = Span { start: old.span.end, end: memory.end - FENCE };
        self.set_top(old.join(Hole { span, clean }));
    }

    fn begin_region(&mut self, memory: Span, clean: Span) -> Result<(), Fault> {
        let record = memory.start.as_ptr::<Record>();
        let older = Cell::new(self.newest);
        // SAFETY: the arena owns `memory`, which is aligned and large enough.
        unsafe { record.write(Record { older, end: Cell::new(memory.end) }) };
        self.newest = NonNull::new(record).map(Region);
        let old = self.top;
        if !old.span.is_empty() {
            observe!(Step::Took { chunk: old.span, from: Place::Top });
        }
        self.set_top(Hole { span: chunks_of(memory), clean });
        if old.span.is_empty() {
            return Ok(());
        }
        // SAFETY: top leaves room for the fence's two headers.
        let fence = unsafe { Chunk::at(old.span.end) };
        fence.set_word(HEADER, self.flags());
        fence.next().set_word(0, self.flags());
        self.put(old, Place::Unsorted)
    }

    /// Offers `release` the clean end of top beyond `pad` bytes, cut at a multiple of `unit`, and
    /// each older region that is wholly free. What it accepts leaves the arena.
    pub fn shed(
        &mut self,
        pad: usize,
        unit: usize,
        mut release: impl FnMut(Span) -> bool,
    ) -> Result<(), Fault> {
        let Some(newest) = self.newest else { return Ok(()) };
        let (top, end) = (self.top, newest.span().end);
        let keep = top.span.start + (pad.min(top.span.len()) + MIN_CHUNK + FENCE);
        let spare = Span { start: keep.max(top.clean.start).align_up(unit), end };
        if !spare.is_empty() && top.clean.end == top.pages(self.page).end && release(spare) {
            observe!(Step::Took { chunk: top.span, from: Place::Top });
            newest.record().end.set(spare.start);
            self.set_top(top.part(Span { start: top.span.start, end: spare.start - FENCE }));
            self.lose(spare);
        }
        let mut newer = newest;
        while let Some(region) = newer.record().older.get() {
            let (memory, older) = (region.span(), region.record().older.get());
            // SAFETY: a region begins with a chunk.
            let first = unsafe { Chunk::at(chunks_of(memory).start) };
            if first.span() == chunks_of(memory) && !first.next().prev_inuse() {
                let hole = self.take(first)?;
                if hole.idle(self.page) == 0 && release(memory) {
                    newer.record().older.set(older);
                    self.lose(memory);
                    continue;
                }
                self.put(hole, Place::Unsorted)?;
            }
            newer = region;
        }
        Ok(())
    }

    fn lose(&mut self, memory: Span) {
        self.footprint -= memory.len();
        observe!(Step::Shrank(memory));
    }
}
