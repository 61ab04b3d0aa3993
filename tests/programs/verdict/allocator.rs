//! A global allocator that passes requests on to malloc, or with `--cfg own` serves them itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static USED: AtomicUsize = AtomicUsize::new(0);
static mut ROOM: [u128; 1 << 16] = [0; 1 << 16];

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = USED.fetch_add(layout.size().div_ceil(16), Relaxed);
        #[cfg(own)]
        return (&raw mut ROOM[start]).cast();
        #[cfg(not(own))]
        return System.alloc(layout);
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        #[cfg(not(own))]
        System.dealloc(block, layout);
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() {
    black_box(std::thread::current());
    for _ in 0..10 {
        std::mem::forget(black_box(vec![1u8; 100])); // lost
    }
}
