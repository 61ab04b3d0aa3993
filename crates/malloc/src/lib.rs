//! glibc's malloc interface, written once for every library that clearheap preloads or links.
//!
//! [`c`] and [`tuning`] hold the contracts of the C functions, over any [`Malloc`]. The macros in
//! [`exports`] give them their C names, and are expanded by the crate that is built as a library.
#![no_std]

pub mod c;
pub mod cxx;
mod entry;
pub mod exports;
pub mod life;
mod module;
pub mod plugins;
mod stats;
pub mod tuning;

use core::ffi::{CStr, c_void};
use core::ptr::NonNull;

#[doc(hidden)]
pub use clearheap_alloc as alloc;
use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::process::ProcessHeap;
#[doc(hidden)]
pub use libc;

pub use self::entry::{Entry, Family};

/// What the C functions do once their arguments are checked. By default they use the heap.
pub trait Malloc: 'static {
    /// The heap, which `mallopt`, `mallinfo` and their kin go to.
    type Heap: ProcessHeap;

    /// Whether [`Malloc::allocate`] is the default, so that `malloc` may go straight to the heap.
    const IS_PLAIN: bool = false;

    /// Runs in the library's constructor, once the heap has started. Calls may come before it.
    fn start() {}

    /// Runs before the program registers fork handlers, which must come after any of its own.
    fn before_atfork() {}

    /// Whether C++'s operators are to come as entries of their own, if the library exports them.
    #[inline(always)]
    fn sees_operators() -> bool {
        false
    }

    /// The function that is to answer for `mallopt`, `__libc_malloc` or their kin, if the heap is not.
    #[inline(always)]
    fn namesake(_: &CStr) -> Option<NonNull<c_void>> {
        None
    }

    /// The fast path of [`Malloc::allocate`], which is tried first. It must make no call.
    #[inline(always)]
    fn allocate_cached(size: usize, align: usize) -> Option<Block> {
        if Self::IS_PLAIN { Self::Heap::allocate_cached(size, align) } else { None }
    }

    /// A block of `size` bytes aligned to `align`, a power of two.
    #[inline(always)]
    fn allocate(_: Entry, size: usize, align: usize) -> Option<Block> {
        Self::Heap::allocate(size, align)
    }

    /// A block of `size` zeros.
    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        Self::Heap::allocate_zeroed(size, ALIGN)
    }

    /// Resizes a block to `size` bytes, which is not zero.
    ///
    /// # Safety
    /// As for C's `realloc`.
    #[inline(always)]
    unsafe fn reallocate(block: Block, size: usize) -> Option<Block> {
        // SAFETY: the caller's promise.
        unsafe { Self::Heap::reallocate(block, size, ALIGN) }
    }

    /// Frees a block, or does nothing for null. It must leave `errno` alone.
    ///
    /// # Safety
    /// As for C's `free`.
    #[inline(always)]
    unsafe fn free(_: Entry, address: Address) {
        // SAFETY: the caller's promise.
        unsafe { Self::Heap::free(address) }
    }

    /// How many bytes the program may use in a block.
    ///
    /// # Safety
    /// The block is in use.
    #[inline(always)]
    unsafe fn usable_size(block: Block) -> usize {
        // SAFETY: the caller's promise.
        unsafe { Self::Heap::HEAP.usable_size(block) }
    }
}

#[doc(hidden)]
pub const fn c_name(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a C name ends in its only null byte"),
    }
}
