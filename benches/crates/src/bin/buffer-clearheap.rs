use std::alloc::Layout;
use std::ptr::NonNull;

use clearheap_alloc::BufferHeap;

struct Heap(BufferHeap<'static>);

impl bench_crates::Heap for Heap {
    #[inline]
    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.0.allocate(layout)
    }

    #[inline]
    unsafe fn free(&mut self, block: NonNull<u8>, _: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.free(block) }
    }

    #[inline]
    unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        _: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.reallocate(block, new) }
    }
}

fn main() {
    bench_crates::buffer(|buffer| Heap(BufferHeap::new(buffer)));
}
