//! An arena: the classic boundary-tag heap. It has no lock and makes no system call; its owner
//! hands it memory, and takes memory away.
//!
//! ```text
//!  allocate:  fastbin -> unsorted -> small or large bin -> top -> None (the owner adds memory)
//!  free:      fastbin, or merge with both neighbours -> unsorted, or top
//! ```
//!
//! Two free chunks never touch, and no free chunk touches top. Under a [`Fit`] a tree stands in
//! for all the bins. Every header and link is checked before it is trusted.

pub(crate) mod bins;
mod check;
pub(crate) mod fastbins;
pub(crate) mod hole;
pub(crate) mod idle;
pub(crate) mod index;
pub(crate) mod loan;
pub(crate) mod region;
pub(crate) mod tree;

use core::marker::PhantomData;
use core::ops::RangeInclusive;

use self::bins::{Bins, MIN_LARGE};
use self::fastbins::Fastbins;
use self::hole::{FreeChunk, Hole, Request};
use self::idle::IdleLists;
use self::index::Index;
use self::region::Region;
use crate::address::{Address, Span};
use crate::chunk::{ALIGN, Chunk, HEADER, MIN_CHUNK, SizeWord};
use crate::fault::{Fault, Misuse};
use crate::observer::{Observer, Place, Step, observe};
use crate::setting::Fit;

/// No chunk is larger than the address space that the kernel hands out unasked.
pub(crate) const MAX_CHUNK: usize = usize::MAX >> if usize::BITS == 64 { 16 } else { 1 };
/// The fastbins are merged when they hold this much, so that no single call merges more.
const MAX_FAST_BYTES: usize = 64 << 10;
/// A page size that no hole reaches, for memory that cannot be purged.
pub(crate) const NO_PAGES: usize = 1 << (usize::BITS - 1);

#[inline]
fn is_free_size(size: usize) -> bool {
    size.is_multiple_of(ALIGN) && (MIN_CHUNK..=MAX_CHUNK).contains(&size)
}

/// Unless it is `HOSTED` it has no pages to purge, no fastbins and no unsorted bin.
#[repr(C)]
pub(crate) struct Arena<O, const HOSTED: bool = true> {
    pub top: Hole,
    /// The bytes of all regions.
    pub footprint: usize,
    /// The chunks in the bins or the tree, and their bytes.
    pub free_chunks: usize,
    pub free_bytes: usize,
    /// The bytes of the free chunks that are on loan.
    pub lent: usize,
    /// The bytes of the clean pages in all free chunks but top.
    pub clean: usize,
    /// `NON_MAIN_ARENA` or 0, in every header.
    pub flag: usize,
    pub page: usize,
    /// The largest chunk that goes to a fastbin.
    max_fast: usize,
    pub newest: Option<Region>,
    pub idle: IdleLists,
    pub fast: Fastbins,
    pub index: Index,
    observer: PhantomData<O>,
}

// SAFETY: an arena's pointers lead only to memory that it owns.
unsafe impl<O, const HOSTED: bool> Send for Arena<O, HOSTED> {}

impl<O: Observer, const HOSTED: bool> Arena<O, HOSTED> {
    /// An arena with no memory and no fastbins.
    pub const fn new() -> Self {
        Self {
            top: Hole::dirty(Span::EMPTY),
            footprint: 0,
            free_chunks: 0,
            free_bytes: 0,
            lent: 0,
            clean: 0,
            flag: 0,
            page: NO_PAGES,
            max_fast: 0,
            newest: None,
            idle: IdleLists::new(),
            fast: Fastbins::new(),
            index: Index::Bins(Bins::new()),
            observer: PhantomData,
        }
    }

    /// Changes the placement policy and the fastbins' limit, with chunks in use or not.
    pub fn configure(&mut self, fit: Option<Fit>, mxfast: usize) -> Result<(), Fault> {
        self.consolidate()?;
        self.max_fast = if fit.is_some() { 0 } else { fastbins::max_size(mxfast) };
        if fit == self.index.fit() { Ok(()) } else { self.index.rebuild::<O, HOSTED>(fit) }
    }

    /// The bytes that are in no free chunk.
    #[inline]
    pub fn used(&self) -> usize {
        self.footprint - self.free_bytes - self.lent - self.fast.bytes - self.top.span.len()
    }

    /// The bytes of free pages that could be purged.
    #[inline]
    pub fn idle(&self) -> usize {
        self.idle.bytes + self.top.idle(self.page)
    }

    /// The bytes that are not known to be clean.
    #[inline]
    pub fn resident(&self) -> usize {
        self.footprint.saturating_sub(self.clean + self.top.clean.len())
    }

    /// Whether `request` would be cut from memory that is mostly resident.
    pub fn has_resident_room(&mut self, request: Request) -> Result<bool, Fault> {
        let hole = match self.find(request)? {
            Some(chunk) if chunk.0.size() > self.page => {
                Hole { span: chunk.0.span(), clean: chunk.clean().get() }
            }
            Some(_) => return Ok(true),
            None if self.top_fits(request) => self.top,
            None => return Ok(false),
        };
        let wanted = Span::at(request.lowest_from(hole.span.start), request.size);
        Ok(hole.clean.overlap(wanted).len() < request.size / 2)
    }

    /// A chunk from the bins alone, unless the best hole for it would also fit `larger`.
    pub fn allocate_binned(
        &mut self,
        request: Request,
        larger: Request,
    ) -> Result<Option<Chunk>, Fault> {
        let hole = self.find(request)?.filter(|hole| !larger.fits(hole.0.span()));
        hole.map(|chunk| self.allocate_from(chunk, request)).transpose()
    }

    /// Cuts a chunk from a free one of this arena, which `request` fits.
    #[inline(always)]
    pub fn allocate_from(&mut self, chunk: FreeChunk, request: Request) -> Result<Chunk, Fault> {
        let hole = self.take(chunk.0)?;
        self.carve(hole, request)
    }

    /// Cuts a chunk that is in use in two, and returns the one that begins `size` bytes in.
    ///
    /// # Safety
    /// Both are of a valid size, and nobody uses the bytes of the new header.
    #[inline]
    pub unsafe fn split(&mut self, chunk: Chunk, size: usize) -> Chunk {
        let (start, word) = (chunk.address(), chunk.word());
        let upper = Self::after(Span::at(start, size));
        chunk.set_word(size, word.0 - word.size());
        upper.set_word(word.size() - size, self.flags());
        observe!(Step::Carved { chunk: Span::at(start, size), from: Span::at(start, word.size()) });
        upper
    }

    /// Finds a chunk in the memory at hand. Whatever of it lies in `clean`, if that is set, holds
    /// zeros. It is no part of the result, which would then pass through memory and stall.
    #[inline]
    pub fn allocate(&mut self, request: Request, clean: &mut Span) -> Result<Option<Chunk>, Fault> {
        if HOSTED && self.fast.count != 0 {
            if request.align == ALIGN
                && let Some(chunk) = self.fast.pop(request.size)?
            {
                observe!(Step::Reused { block: chunk.block(), from: Place::Fastbin });
                return Ok(Some(chunk));
            }
            // Merging may make room for a large request, and comes before growing for any.
            if request.size >= MIN_LARGE || !self.top_fits(request) {
                self.consolidate()?;
            }
        }
        let hole = match self.find(request)? {
            Some(chunk) => self.take(chunk.0)?,
            None if self.top_fits(request) => self.take_top()?,
            None => return Ok(None),
        };
        *clean = hole.clean;
        self.carve(hole, request).map(Some)
    }

    /// Frees a chunk, into a fastbin if it is small.
    ///
    /// # Safety
    /// `chunk` lies in this arena, and the program has given it up.
    #[inline]
    pub unsafe fn free(&mut self, chunk: Chunk) -> Result<(), Fault> {
        let span = self.check_in_use(chunk)?;
        // One that stood in for a slot is of a hot size, which never looks in the fastbins.
        let is_fast = span.len() <= self.max_fast && !chunk.word().has(SizeWord::IS_HOT);
        if is_fast && self.fast.push(chunk) {
            observe!(Step::Kept { block: chunk.block(), to: Place::Fastbin });
            return if self.fast.bytes > MAX_FAST_BYTES { self.consolidate() } else { Ok(()) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.merge(chunk, Hole::dirty(span)) }
    }

    /// Frees a chunk, and merges it however small it is.
    ///
    /// # Safety
    /// As for [`Arena::free`].
    #[inline(never)]
    pub unsafe fn free_merging(&mut self, chunk: Chunk) -> Result<(), Fault> {
        let span = self.check_in_use(chunk)?;
        // SAFETY: the caller's promise.
        unsafe { self.merge(chunk, Hole::dirty(span)) }
    }

    /// Makes a chunk `size` bytes long where it lies, if its neighbour allows.
    ///
    /// # Safety
    /// `chunk` lies in this arena, and the program has given up what lies past `size`.
    pub unsafe fn resize(&mut self, chunk: Chunk, size: usize) -> Result<bool, Fault> {
        self.check_in_use(chunk)?;
        // SAFETY: the caller's promise.
        unsafe { self.resize_within(chunk, size..=size) }
    }

    /// As [`Arena::resize`], to the largest of `sizes` that there is room for.
    ///
    /// # Safety
    /// As for that, with the smallest of `sizes`; and `chunk` has been checked.
    #[inline(always)]
    pub unsafe fn resize_within(
        &mut self,
        chunk: Chunk,
        sizes: RangeInclusive<usize>,
    ) -> Result<bool, Fault> {
        let (size, most) = sizes.into_inner();
        let (old, next) = (Hole::dirty(chunk.span()), chunk.next());
        let lacking = size.saturating_sub(old.span.len());
        let hole = if self.is_top(next) && lacking <= self.top.span.len() - MIN_CHUNK {
            self.join(old, self.take_top()?)
        } else if !self.is_top(next) && lacking <= next.size() && !next.next().prev_inuse() {
            let upper = self.take(next)?;
            self.join(old, upper)
        } else if lacking == 0 {
            old
        } else {
            return Ok(false);
        };
        let prev_inuse = chunk.prev_inuse();
        let room = hole.span.len() - if hole.span.end == self.top.span.end { MIN_CHUNK } else { 0 };
        self.carve(hole, Request::plain(most.min(room)))?.set_prev_inuse(prev_inuse);
        Ok(true)
    }

    /// Whether only top lies above `chunk`, so that it can grow as far as the arena does.
    pub fn is_last(&self, chunk: Chunk) -> bool {
        self.is_top(chunk.next())
    }

    /// Empties the fastbins, and merges their chunks.
    #[inline(never)]
    pub fn consolidate(&mut self) -> Result<(), Fault> {
        if self.fast.count != 0 {
            observe!(Step::Consolidating);
        }
        for index in 0..self.fast.first.len() {
            while let Some(chunk) = self.fast.pop(fastbins::size_at(index))? {
                observe!(Step::Reused { block: chunk.block(), from: Place::Fastbin });
                // SAFETY: it was freed when it entered the fastbin.
                unsafe { self.free_merging(chunk) }?;
            }
        }
        Ok(())
    }

    /// The flags of a chunk above one that is in use.
    #[inline(always)]
    fn flags(&self) -> usize {
        SizeWord::PREV_INUSE | if HOSTED { self.flag } else { 0 }
    }

    #[inline]
    fn is_top(&self, chunk: Chunk) -> bool {
        chunk.address() == self.top.span.start
    }

    /// Top always keeps a chunk's worth, for its header.
    #[inline]
    fn top_fits(&self, request: Request) -> bool {
        request.fits(Span { start: self.top.span.start, end: self.top.span.end - MIN_CHUNK })
            && !self.top.span.is_empty()
    }

    /// The chunk that follows one other than top.
    #[inline(always)]
    fn after(chunk: Span) -> Chunk {
        // SAFETY: every region ends in room for a fence, so a header follows each chunk.
        unsafe { Chunk::at(chunk.end) }
    }

    /// Frees `chunk` together with its free neighbours.
    ///
    /// # Safety
    /// It is in use and covers `hole`, has been checked, and is given up.
    #[inline]
    pub unsafe fn merge(&mut self, chunk: Chunk, mut hole: Hole) -> Result<(), Fault> {
        observe!(Step::Freed(hole.span));
        let next = Self::after(hole.span);
        if !chunk.prev_inuse() {
            let size = chunk.prev_size();
            if !size.is_multiple_of(ALIGN) || size < MIN_CHUNK || size > self.footprint {
                return Err(chunk.fault(Misuse::CorruptHeader));
            }
            // SAFETY: a free chunk's size stands in its upper neighbour.
            let prev = unsafe { Chunk::at(chunk.address() - size) };
            if prev.word().0 != size | self.flags() {
                return Err(chunk.fault(Misuse::CorruptHeader));
            }
            if HOSTED {
                // The header that is merged away must not vouch for a second free.
                chunk.set_word(hole.span.len(), self.flag);
            }
            let lower = self.withdraw(prev, size)?;
            hole = self.join(lower, hole);
        }
        if self.is_top(next) {
            hole = self.join(hole, self.take_top()?);
            // The header that is merged away still tells a second free of `chunk`.
            next.set_prev_inuse(false);
        } else if let (size, after) = (next.size(), next.next())
            && !after.prev_inuse()
        {
            if after.prev_size() != size {
                return Err(next.fault(Misuse::CorruptHeader));
            }
            let upper = self.withdraw(next, size)?;
            hole = self.join(hole, upper);
            next.set_prev_inuse(false);
        }
        self.put(hole, Place::Unsorted)
    }

    #[inline]
    fn join(&self, lower: Hole, upper: Hole) -> Hole {
        observe!(Step::Merged { lower: lower.span, upper: upper.span });
        lower.join(upper)
    }

    /// Cuts a chunk from a hole that fits it, and puts back what is left on either side.
    #[inline(always)]
    fn carve(&mut self, hole: Hole, request: Request) -> Result<Chunk, Fault> {
        let start = request.lowest_from(hole.span.start);
        let mut tail = Span { start: start + request.size, end: hole.span.end };
        if tail.len() < MIN_CHUNK {
            tail.start = tail.end;
        }
        // SAFETY: `start` is aligned, and the chunk fits the hole.
        let chunk = unsafe { Chunk::at(start) };
        chunk.set_word(tail.start - start, self.flags());
        observe!(Step::Carved { chunk: chunk.span(), from: hole.span });
        if start != hole.span.start {
            self.put_lead(hole.part(Span { start: hole.span.start, end: start }))?;
        }
        if tail.is_empty() {
            Self::mark_prev(tail.end, true);
        } else {
            self.put(hole.part(tail), bins::place_of(tail.len()))?;
        }
        Ok(chunk)
    }

    #[inline(never)]
    fn put_lead(&mut self, lead: Hole) -> Result<(), Fault> {
        self.put(lead, bins::place_of(lead.span.len()))
    }

    /// Sets `PREV_INUSE` in the chunk at `address`.
    #[inline]
    fn mark_prev(address: Address, set: bool) -> Chunk {
        // SAFETY: callers pass the end of a chunk other than top, where another begins.
        let chunk = unsafe { Chunk::at(address) };
        if O::is_watching() && chunk.prev_inuse() != set {
            observe!(Step::PrevInuse { chunk: address, set });
        }
        chunk.set_prev_inuse(set);
        chunk
    }

    /// Makes a hole, whose neighbours are in use, a free chunk in `place` or else top.
    #[inline(always)]
    fn put(&mut self, hole: Hole, place: Place) -> Result<(), Fault> {
        if hole.span.end == self.top.span.end {
            self.set_top(hole);
            return Ok(());
        }
        let size = hole.span.end - hole.span.start;
        // SAFETY: the arena owns the hole.
        let chunk = FreeChunk(unsafe { Chunk::at(hole.span.start) });
        chunk.0.set_word(size, self.flags());
        Self::mark_prev(hole.span.end, false).set_prev_size(size);
        if HOSTED && size > self.page {
            let pages = hole.pages(self.page);
            let clean = hole.clean.overlap(pages);
            chunk.clean().set(clean);
            self.clean += clean.len();
            if let idle @ 1.. = pages.len() - clean.len() {
                self.idle.add(chunk, idle);
            }
        }
        self.free_chunks += 1;
        self.free_bytes += size;
        self.index.insert::<O, HOSTED>(chunk, size, place)
    }

    /// Undoes `put`.
    #[inline(always)]
    fn take(&mut self, chunk: Chunk) -> Result<Hole, Fault> {
        let size = self.check_header(chunk, MIN_CHUNK)?.size();
        let next = Self::after(Span::at(chunk.address(), size));
        if next.prev_size() != size || next.prev_inuse() {
            return Err(chunk.fault(Misuse::CorruptHeader));
        }
        self.check_header(next, HEADER)?;
        self.withdraw(chunk, size)
    }

    /// [`Arena::take`], for a chunk whose size has been checked at both ends.
    #[inline(always)]
    fn withdraw(&mut self, chunk: Chunk, size: usize) -> Result<Hole, Fault> {
        let mut hole = Hole::dirty(Span::at(chunk.address(), size));
        let chunk = FreeChunk(chunk);
        self.index.remove::<O, HOSTED>(chunk, size)?;
        self.free_chunks -= 1;
        self.free_bytes -= size;
        if HOSTED && size > self.page {
            let pages = hole.pages(self.page);
            hole.clean = chunk.clean().get().overlap(pages);
            self.clean = self.clean.saturating_sub(hole.clean.len());
            if let idle @ 1.. = pages.len() - hole.clean.len() {
                self.idle.remove(chunk, idle)?;
            }
        }
        Ok(hole)
    }

    #[inline]
    fn set_top(&mut self, hole: Hole) {
        // SAFETY: the arena owns the hole.
        let chunk = unsafe { Chunk::at(hole.span.start) };
        chunk.set_word(hole.span.len(), self.flags());
        self.top.span = hole.span;
        if HOSTED {
            self.top.clean = hole.clean.overlap(hole.pages(self.page));
        }
        observe!(Step::Put { chunk: hole.span, to: Place::Top });
    }

    /// Top, which is not empty. It stays top until a part of it is put back.
    #[inline]
    fn take_top(&self) -> Result<Hole, Fault> {
        // SAFETY: `set_top` wrote the header.
        let chunk = unsafe { Chunk::at(self.top.span.start) };
        if chunk.size() != self.top.span.len() {
            return Err(chunk.fault(Misuse::CorruptHeader));
        }
        observe!(Step::Took { chunk: self.top.span, from: Place::Top });
        Ok(self.top)
    }

    #[inline(always)]
    fn find(&mut self, request: Request) -> Result<Option<FreeChunk>, Fault> {
        self.index.find::<O, HOSTED>(request)
    }
}
