//! The buffer heap with nothing but `core`. C's start-up code calls `main`, and that is all.
#![no_std]
#![no_main]

use core::alloc::Layout;
use core::hint::black_box;
use core::mem::MaybeUninit;

use clearheap_alloc::{BufferHeap, Fit};

/// Returns how many blocks of 1000 bytes fit in 8 KiB.
#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut heap = BufferHeap::new(black_box(&mut buffer));
    let layout = Layout::new::<[u8; 1000]>();
    let block = heap.allocate(Layout::new::<u64>()).unwrap();
    // SAFETY: each block is used once.
    unsafe {
        let grown = heap.reallocate(block, layout).unwrap();
        heap.free(grown);
    }
    heap.set_fit(black_box(Some(Fit::First)));
    core::iter::from_fn(|| heap.allocate(layout)).count() as i32
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
