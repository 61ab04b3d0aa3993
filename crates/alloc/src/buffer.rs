//! A heap over memory that the caller provides. It needs no operating system.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use crate::address::{Address, Block, Span};
use crate::arena::Arena;
use crate::arena::hole::Request;
use crate::chunk::{self, ALIGN, Chunk};
use crate::fault::Fault;
use crate::observer::Observer;
use crate::setting::Fit;

/// One arena over the caller's buffers: chunks, bins and top, with no tcache, slab or lock.
///
/// Every method panics if it finds that a header or link has been written over.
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
pub struct BufferHeap<'buffer, O: Observer = ()> {
    pub(crate) arena: Arena<O>,
    buffers: PhantomData<&'buffer mut [u8]>,
}

impl<'buffer> BufferHeap<'buffer> {
    /// A heap over `buffer`.
    pub fn new(buffer: &'buffer mut [MaybeUninit<u8>]) -> Self {
        let mut heap = Self::empty();
        heap.add(buffer);
        heap
    }
}

impl<'buffer, O: Observer> BufferHeap<'buffer, O> {
    /// A heap with no memory yet, as a `static` needs.
    pub const fn empty() -> Self {
        Self { arena: Arena::new(), buffers: PhantomData }
    }

    /// Gives the heap one more buffer. Ten words of it serve the heap itself.
    pub fn add(&mut self, buffer: &'buffer mut [MaybeUninit<u8>]) {
        let memory = Span::at(Address::of(buffer.as_mut_ptr()), buffer.len());
        // SAFETY: the buffer is borrowed for as long as the heap lives.
        sound(unsafe { self.arena.add_memory(memory, false) });
    }

    /// Places blocks exactly by `fit` from now on. `None`, the default, is best fit to within a
    /// sixteenth, in constant time.
    pub fn set_fit(&mut self, fit: Option<Fit>) {
        sound(self.arena.configure(fit, 0));
    }

    /// The bytes in blocks and their headers.
    pub fn used(&self) -> usize {
        self.arena.used()
    }

    /// A block for `layout`, if there is room.
    #[inline]
    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let size = chunk::size_for(layout.size());
        let request = Request { size, align: layout.align().max(ALIGN) };
        Some(sound(self.arena.allocate(request))?.chunk.block().as_non_null())
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` came from this heap, and is not used again.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        sound(unsafe { self.arena.free(Chunk::of(Block::from(block))) });
    }

    /// Makes a block fit `layout`, in place if it can, and keeps its contents. If there is no room
    /// the old block stays as it was.
    ///
    /// # Safety
    /// `block` came from this heap, and is not used again unless the result is `None`.
    pub unsafe fn reallocate(&mut self, block: NonNull<u8>, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        let chunk = unsafe { Chunk::of(Block::from(block)) };
        if chunk.block().address().is_aligned(layout.align())
            // SAFETY: the caller's promise.
            && sound(unsafe { self.arena.resize(chunk, chunk::size_for(layout.size())) })
        {
            return Some(block);
        }
        let moved = self.allocate(layout)?;
        // SAFETY: both blocks are in use and hold that many bytes, and the old one is given up.
        unsafe {
            moved.copy_from_nonoverlapping(block, chunk.usable().min(layout.size()));
            self.free(block);
        }
        Some(moved)
    }
}

#[inline]
fn sound<T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| panic!("clearheap: {fault}"))
}
