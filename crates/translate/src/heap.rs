//! The translator's own heap. Any other may be locked by the very code that is being translated.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{NonNull, null_mut};
use core::slice;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clearheap_alloc::BufferHeap;
use clearheap_alloc::os::lock::Lock;
use rustix::io;
use rustix::mm::{self, MapFlags, ProtFlags};

/// More than the records of a full cache take.
const SIZE: usize = 2 << 30;

static HEAP: Lock<BufferHeap> = Lock::new(BufferHeap::empty());
static START: AtomicU64 = AtomicU64::new(0);

/// The global allocator for a library in which only the translator allocates.
pub struct Heap;

pub fn map() -> io::Result<()> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: the kernel chooses a free place, which stays mapped and is used nowhere else.
    let memory = unsafe {
        let start = mm::mmap_anonymous(null_mut(), SIZE, access, flags | MapFlags::NORESERVE)?;
        slice::from_raw_parts_mut(start.cast(), SIZE)
    };
    START.store(memory.as_ptr() as u64, Relaxed);
    HEAP.lock().add(memory);
    Ok(())
}

pub fn span() -> Range<u64> {
    START.load(Relaxed)..START.load(Relaxed) + SIZE as u64
}

// SAFETY: a `BufferHeap` keeps the same promises.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.lock().allocate(layout).map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller's promise.
        unsafe { HEAP.lock().free(NonNull::new_unchecked(block)) }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let moved = unsafe {
            let layout = Layout::from_size_align_unchecked(size, old.align());
            HEAP.lock().reallocate(NonNull::new_unchecked(block), layout)
        };
        moved.map_or(null_mut(), NonNull::as_ptr)
    }
}
