//! The heap as a Rust program's global allocator.

use core::alloc::{GlobalAlloc, Layout};

use crate::address::{Address, Block};
use crate::process::{ForkHandlers, ProcessHeap};
use crate::walk::{Damage, Root};

/// clearheap as the global allocator.
///
/// It serves Rust's allocations only, and leaves `malloc` and the program break to whoever has
/// them. It reads the same `CLEARHEAP_*` variables as the C library.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: clearheap_alloc::Clearheap = clearheap_alloc::Clearheap;
///
/// let squares: Vec<u64> = (0..1000).map(|n| n * n).collect();
/// assert!(ALLOCATOR.figures().arenas.used() >= size_of_val(&squares[..]));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Clearheap;

crate::process_heap! {
    struct Global;
    uses_break: false,
    observer: (),
    // Two versions of this crate may be linked together.
    symbol: concat!(
        "clearheap_global_",
        env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"),
    ),
    start: start,
}

/// For `clearheap inspect`, which finds it by its contents.
static mut ROOT: Root = Root::new(&raw const ROOT, Global::HEAP);

fn start(handlers: ForkHandlers) {
    extern "C" fn unload() {
        Global::unload();
    }
    // Keeps the linker from dropping it.
    core::hint::black_box(&raw mut ROOT);
    handlers.register();
    // SAFETY: libc runs the handler at exit, or before the object that holds it is unloaded.
    unsafe { libc::atexit(unload) };
}

impl Clearheap {
    /// How much memory is where.
    pub fn figures(self) -> crate::heap::Figures {
        Global::HEAP.figures()
    }

    /// Gives every free page back to the kernel now, and says whether there was any.
    pub fn trim(self) -> bool {
        Global::with_tcache(|tcache| Global::HEAP.trim(tcache, 0))
    }

    /// Checks the whole heap, and names the first damage that it finds.
    ///
    /// # Safety
    /// No other thread allocates or frees meanwhile.
    pub unsafe fn verify(self) -> Result<(), Damage> {
        // SAFETY: the caller's promise.
        unsafe { Global::verify() }
    }
}

// SAFETY: the heap's blocks are large enough, aligned as asked, and apart; nothing here unwinds.
unsafe impl GlobalAlloc for Clearheap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Block::or_null(Global::allocate(layout.size(), layout.align()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        Block::or_null(Global::allocate_zeroed(layout.size(), layout.align()))
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, _: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Global::free(Address::of(pointer)) }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        Block::or_null(unsafe {
            Global::reallocate(Block::at_unchecked(Address::of(pointer)), size, layout.align())
        })
    }
}
