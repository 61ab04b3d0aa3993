//! A heap over memory that the caller provides. It needs no operating system.
//!
//! ```text
//!  allocate:  cache -> spare -> arena -> let go of both, and ask the arena again
//!  free:      join the spare, or cache, or merge in the arena: in a run of frees, by way of a queue
//! ```
//!
//! The *spare* is one chunk that the arena takes to be in use. Small requests are cut from it and
//! its freed neighbours join it, which costs two headers and no bin. It is what a small request
//! left of its hole, or the start of a run of frees in address order.

mod cache;
mod queue;

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ptr::NonNull;

use self::cache::Cache;
use self::queue::Queue;
use crate::address::{Address, Block, Span};
use crate::arena::Arena;
use crate::arena::bins::MIN_LARGE;
use crate::arena::hole::{Hole, Request};
use crate::chunk::{self, ALIGN, Chunk, MIN_CHUNK};
use crate::fault::{Fault, Misuse};
use crate::setting::Fit;

/// The cache and the spare may each hold one part in so many of what is free, so that they cost
/// little room as the buffers fill up.
const SHARE: usize = 32;
/// The cache is emptied when it holds this much, and half as much as the blocks in use.
const MIN_CACHE: usize = 4 << 10;
/// A chunk may be larger than it need be by one part in so many.
const SLACK: usize = 16;
/// Large requests cannot use the spare, so it stays small.
const MAX_SPARE: usize = 32 << 10;

/// One arena over the caller's buffers, with a small cache and no slab or lock.
///
/// Every method panics if it finds a double free, or a header or link that has been written over.
///
/// ```
/// use clearheap_alloc::BufferHeap;
/// use core::{alloc::Layout, mem::MaybeUninit};
///
/// let mut buffer = [MaybeUninit::uninit(); 4096];
/// let mut heap = BufferHeap::new(&mut buffer);
/// let block = heap.allocate(Layout::new::<[u64; 100]>()).expect("there is room");
/// assert!(heap.allocate(Layout::new::<[u64; 450]>()).is_none());
/// // SAFETY: `block` came from this heap, and is not used again.
/// unsafe { heap.free(block) };
/// assert!(heap.allocate(Layout::new::<[u64; 450]>()).is_some());
/// ```
pub struct BufferHeap<'buffer> {
    arena: Arena<(), false>,
    cache: Cache,
    queue: Queue,
    spare: Span,
    max_spare: usize,
    /// The small chunk that was merged last.
    merged: Span,
    buffers: PhantomData<&'buffer mut [u8]>,
}

impl<'buffer> BufferHeap<'buffer> {
    /// A heap over `buffer`.
    pub fn new(buffer: &'buffer mut [MaybeUninit<u8>]) -> Self {
        let mut heap = Self::empty();
        heap.add(buffer);
        heap
    }

    /// A heap with no memory yet, as a `static` needs.
    pub const fn empty() -> Self {
        Self {
            arena: Arena::new(),
            cache: Cache::new(),
            queue: Queue::new(),
            spare: Span::EMPTY,
            max_spare: 0,
            merged: Span::EMPTY,
            buffers: PhantomData,
        }
    }

    /// Gives the heap one more buffer. Ten words of it serve the heap itself.
    pub fn add(&mut self, buffer: &'buffer mut [MaybeUninit<u8>]) {
        let memory = Span::at(Address::of(buffer.as_mut_ptr()), buffer.len());
        // SAFETY: the buffer is borrowed for as long as the heap lives.
        sound(unsafe { self.arena.add_memory(memory, false) });
        self.set_budgets();
    }

    /// Places blocks exactly by `fit` from now on, and merges each as it is freed. `None`, the
    /// default, is several times as fast.
    pub fn set_fit(&mut self, fit: Option<Fit>) {
        self.flush();
        sound(self.arena.configure(fit, 0));
        self.set_budgets();
    }

    /// The bytes in blocks and their headers, with six words for each buffer.
    pub fn used(&self) -> usize {
        let queued: usize = self.queue.chunks().iter().map(|chunk| chunk.len()).sum();
        self.arena.used() - self.cache.bytes - self.spare.len() - queued
    }

    /// A block for `layout`, if there is room.
    #[inline]
    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let (size, align) = (chunk::size_for(layout.size()), layout.align());
        let chunk = if align <= ALIGN {
            sound(self.cache.pop(size, ALIGN))
                .or_else(|| self.cut(size))
                .or_else(|| self.carve(size))
        } else {
            sound(self.cache.pop(size, align))
                .or_else(|| self.carve_aligned(Request { size, align }))
        };
        Some(chunk?.block().as_non_null())
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` came from this heap, and is not used again.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe {
            let chunk = Chunk::of(Block::from(block));
            let span = sound(self.check_in_use(chunk));
            let size = span.end - span.start;
            if size >= MIN_LARGE || !(self.join(span) || self.cache.push(chunk, size)) {
                self.merge(span);
            }
        }
    }

    /// Makes a block fit `layout`, in place if it can, and keeps its contents. If there is no room
    /// the old block stays as it was.
    ///
    /// # Safety
    /// `block` came from this heap, and is not used again unless the result is `None`.
    #[inline]
    pub unsafe fn reallocate(&mut self, block: NonNull<u8>, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        let chunk = unsafe { Chunk::of(Block::from(block)) };
        sound(self.check_in_use(chunk));
        // SAFETY: the caller's promise.
        if unsafe { self.resize(chunk, layout) } {
            return Some(block);
        }
        let Some(moved) = self.allocate(layout) else {
            // SAFETY: as above. The failure has emptied the cache, which may have held a neighbour.
            return unsafe { self.resize(chunk, layout) }.then_some(block);
        };
        // SAFETY: both blocks are in use and hold that many bytes, and the old one is given up.
        unsafe {
            moved.copy_from_nonoverlapping(block, chunk.usable().min(layout.size()));
            self.free(block);
        }
        Some(moved)
    }

    #[inline]
    fn set_budgets(&mut self) {
        let free = self.arena.free_bytes + self.arena.top.span.len();
        self.cache.budget = if self.arena.index.fit().is_some() { 0 } else { free / SHARE };
        self.max_spare = self.cache.budget.min(MAX_SPARE) / ALIGN * ALIGN;
    }

    /// Under a policy, or with half of the room gone, only the best hole will do.
    #[inline]
    fn is_thrifty(&self) -> bool {
        self.cache.budget <= self.arena.footprint / 2 / SHARE
    }

    #[inline(always)]
    fn check_in_use(&self, chunk: Chunk) -> Result<Span, Fault> {
        let span = self.arena.check_in_use(chunk)?;
        if span.end == self.spare.end || cache::has_key(chunk) && self.is_waiting(chunk)? {
            return Err(chunk.fault(Misuse::DoubleFree));
        }
        Ok(span)
    }

    #[cold]
    fn is_waiting(&self, chunk: Chunk) -> Result<bool, Fault> {
        Ok(self.queue.chunks().contains(&chunk.span()) || self.cache.holds(chunk)?)
    }

    /// The spare's chunk, which exists.
    #[inline(always)]
    fn spare_chunk(&self) -> Chunk {
        // SAFETY: the spare begins with a header.
        let chunk = unsafe { Chunk::at(self.spare.start) };
        if chunk.size() != self.spare.end - self.spare.start {
            fail(chunk.fault(Misuse::CorruptHeader));
        }
        chunk
    }

    /// A small chunk from the low end of the spare.
    #[inline(always)]
    fn cut(&mut self, size: usize) -> Option<Chunk> {
        let rest =
            (self.spare.end - self.spare.start).checked_sub(size).filter(|_| size < MIN_LARGE)?;
        let chunk = self.spare_chunk();
        if rest < MIN_CHUNK {
            self.spare = Span::EMPTY;
        } else {
            // SAFETY: nobody uses the spare, and both pieces are large enough.
            self.spare.start = unsafe { self.arena.split(chunk, size) }.address();
        }
        Some(chunk)
    }

    /// Adds a chunk to the spare, if they touch.
    ///
    /// # Safety
    /// The program has given it up, and it has been checked.
    #[inline(always)]
    unsafe fn join(&mut self, span: Span) -> bool {
        let (start, middle, end) = match self.spare {
            spare if spare.end == span.start => (spare.start, span.start, span.end),
            spare if spare.start == span.end => (span.start, span.end, spare.end),
            _ => return false,
        };
        let fits = end - start <= self.max_spare;
        if fits {
            // SAFETY: a chunk begins at each.
            let [lower, upper] = [start, middle].map(|at| unsafe { Chunk::at(at) });
            lower.set_word(end - start, lower.prev_inuse().into());
            // The header that is merged away still tells a second free of the block below it.
            upper.set_prev_inuse(false);
            self.spare = Span { start, end };
        }
        fits
    }

    /// Merges a chunk in the arena, or makes it the spare if it continues a run.
    ///
    /// # Safety
    /// As for [`BufferHeap::join`].
    #[inline(never)]
    unsafe fn merge(&mut self, span: Span) {
        if span.len() < MIN_LARGE.min(self.max_spare) {
            // Cached chunks would keep the holes of a heap that has drained apart.
            if self.cache.bytes > self.arena.used() / 2 + MIN_CACHE {
                self.flush();
            }
            let before = mem::replace(&mut self.merged, span);
            if before.end == span.start || before.start == span.end {
                self.release_spare();
                self.spare = span;
                return;
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            let chunk = Chunk::at(span.start);
            if mem::replace(&mut self.queue.is_in_run, self.cache.budget > 0) {
                self.enqueue(chunk);
            } else {
                sound(self.arena.merge(chunk, Hole::dirty(span)));
            }
        }
    }

    /// # Safety
    /// As for [`BufferHeap::join`].
    #[inline(always)]
    unsafe fn enqueue(&mut self, chunk: Chunk) {
        // SAFETY: the caller's promise.
        unsafe { cache::put_key(chunk) };
        if !self.queue.push(chunk) {
            self.merge_queue();
        }
    }

    #[inline(never)]
    fn merge_queue(&mut self) {
        for &span in self.queue.drain() {
            // SAFETY: it was freed when it entered the queue.
            unsafe {
                let chunk = Chunk::at(span.start);
                cache::clear_key(chunk);
                sound(self.arena.free_merging(chunk));
            }
        }
    }

    /// Comes before the arena is asked for room.
    #[inline(always)]
    fn end_run(&mut self) {
        self.queue.is_in_run = false;
        if !self.queue.is_empty() {
            self.merge_queue();
        }
    }

    /// The usual request. A small one makes the rest of its hole the spare, and a large one keeps a
    /// rest that would be of little use.
    #[inline(never)]
    fn carve(&mut self, size: usize) -> Option<Chunk> {
        self.end_run();
        self.set_budgets();
        if self.is_thrifty() {
            return self.carve_any(Request::plain(size));
        }
        let found = self.arena.index.bins()?.sure_fit(size);
        let half_of_top = || self.arena.top.span.len() / 2 / ALIGN * ALIGN;
        let room = found.map_or_else(half_of_top, |hole| hole.0.size());
        let wanted = Request::plain(match size {
            ..MIN_LARGE => room.min(self.max_spare).max(size),
            _ if room.wrapping_sub(size) <= size / SLACK => room,
            _ => size,
        });
        let chunk = match found {
            Some(hole) => sound(self.arena.allocate_from(hole, wanted)),
            None => self.carve_any(wanted)?,
        };
        if size < MIN_LARGE && wanted.size >= size + MIN_CHUNK {
            self.release_spare();
            // SAFETY: the chunk is new, and both pieces are large enough.
            self.spare = unsafe { self.arena.split(chunk, size) }.span();
        }
        Some(chunk)
    }

    #[inline(never)]
    fn carve_aligned(&mut self, request: Request) -> Option<Chunk> {
        self.end_run();
        self.set_budgets();
        let bins = self.arena.index.bins().filter(|_| !self.is_thrifty());
        match bins.and_then(|bins| bins.sure_fit(request.sure_size())) {
            Some(hole) => Some(sound(self.arena.allocate_from(hole, request))),
            None => self.carve_any(request),
        }
    }

    #[inline(never)]
    fn carve_any(&mut self, request: Request) -> Option<Chunk> {
        loop {
            let found = sound(self.arena.allocate(request, &mut { Span::EMPTY }));
            if found.is_some() || !self.flush() {
                return found;
            }
        }
    }

    /// # Safety
    /// `chunk` is in use, and the program has given up what `layout` does not cover.
    #[inline(always)]
    unsafe fn resize(&mut self, chunk: Chunk, layout: Layout) -> bool {
        let size = chunk::size_for(layout.size());
        if !chunk.block().address().is_aligned(layout.align()) {
            return false;
        }
        // A block that grows often grows again, so it may keep some room. A sliver may add to that.
        let room = if self.is_thrifty() { 0 } else { (size / SLACK / ALIGN).saturating_sub(1) };
        let ample = size + room * ALIGN;
        if (size..=ample).contains(&chunk.size()) {
            return true;
        }
        self.end_run();
        if self.spare.start == chunk.next().address() {
            self.release_spare();
        }
        let wanted = if size > chunk.size() { size..=ample } else { size..=size };
        // SAFETY: the caller's promise.
        sound(unsafe { self.arena.resize_within(chunk, wanted) })
    }

    fn release_spare(&mut self) {
        if !self.spare.is_empty() {
            // SAFETY: nobody uses the spare.
            sound(unsafe { self.arena.free_merging(self.spare_chunk()) });
            self.spare = Span::EMPTY;
        }
    }

    /// Merges the spare and all that is cached or queued. Says whether there was anything.
    #[cold]
    fn flush(&mut self) -> bool {
        let had_any = !self.spare.is_empty() || self.cache.bytes > 0 || !self.queue.is_empty();
        self.end_run();
        self.release_spare();
        for size in (MIN_CHUNK..MIN_LARGE).step_by(ALIGN) {
            while let Some(chunk) = sound(self.cache.pop(size, ALIGN)) {
                // SAFETY: it was freed when it entered the cache.
                sound(unsafe { self.arena.free_merging(chunk) });
            }
        }
        had_any
    }
}

#[inline]
fn sound<T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| fail(fault))
}

#[cold]
#[inline(never)]
fn fail(fault: Fault) -> ! {
    panic!("clearheap: {fault}")
}
