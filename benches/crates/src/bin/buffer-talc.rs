use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use bench_crates::Block;
use talc::TalcCell;
use talc::source::Manual;

struct Heap(TalcCell<Manual>);

impl bench_crates::Heap for Heap {
    #[inline]
    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: no pattern asks for zero bytes.
        NonNull::new(unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn free(&mut self, block: Block) {
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block.start.as_ptr(), block.layout) }
    }

    #[inline]
    unsafe fn reallocate(&mut self, block: Block, new: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        NonNull::new(unsafe { self.0.realloc(block.start.as_ptr(), block.layout, new.size()) })
    }
}

fn main() {
    bench_crates::buffer(|buffer| {
        let heap = TalcCell::new(Manual);
        // SAFETY: the buffer is borrowed for good.
        unsafe { heap.claim(buffer.as_mut_ptr().cast(), buffer.len()) }.unwrap();
        Heap(heap)
    });
}
