use std::alloc::Layout;
use std::ptr::NonNull;

use bench_crates::Block;
use rlsf::Tlsf;

struct Heap(Tlsf<'static, u32, u32, 28, 32>);

impl bench_crates::Heap for Heap {
    #[inline]
    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.0.allocate(layout)
    }

    #[inline]
    unsafe fn free(&mut self, block: Block) {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(block.start, block.layout.align()) }
    }

    #[inline]
    unsafe fn reallocate(&mut self, block: Block, new: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.reallocate(block.start, new) }
    }
}

fn main() {
    bench_crates::buffer(|buffer| {
        let mut heap = Tlsf::new();
        heap.insert_free_block(buffer);
        Heap(heap)
    });
}
