//! The allocating functions, with glibc's rules for arguments and `errno`.
#![expect(missing_docs, clippy::missing_safety_doc, reason = "C documents each, under its name")]

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::{ALIGN, WORD};
use clearheap_alloc::os::System;
use clearheap_alloc::process::ProcessHeap;
use libc::{EINVAL, ENOMEM};

use crate::{Entry, Malloc};

#[cold]
#[inline(never)]
fn fail(error: c_int) -> *mut c_void {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() = error };
    null_mut()
}

#[inline(always)]
fn or_enomem(block: Option<Block>) -> *mut c_void {
    block.map_or_else(|| fail(ENOMEM), |block| block.address().as_ptr())
}

#[inline(always)]
pub fn malloc<M: Malloc>(size: usize) -> *mut c_void {
    // A tail call, so that the fast path needs no stack frame.
    #[inline(never)]
    extern "C" fn after_miss<M: Malloc>(size: usize) -> *mut c_void {
        if !M::IS_PLAIN {
            return or_enomem(M::allocate(Entry::Malloc, size, ALIGN));
        }
        or_enomem(M::Heap::with_tcache(|tcache| M::Heap::HEAP.allocate(tcache, size, ALIGN)))
    }
    M::allocate_cached(size, ALIGN)
        .map_or_else(|| after_miss::<M>(size), |block| block.address().as_ptr())
}

#[inline(always)]
pub unsafe fn free<M: Malloc>(pointer: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { M::free(Entry::Free, Address::of(pointer)) }
}

#[inline(always)]
pub fn calloc<M: Malloc>(count: usize, size: usize) -> *mut c_void {
    or_enomem(count.checked_mul(size).and_then(M::allocate_zeroed))
}

#[inline(always)]
pub unsafe fn realloc<M: Malloc>(pointer: *mut c_void, size: usize) -> *mut c_void {
    match Block::at(Address::of(pointer)) {
        None => or_enomem(M::allocate(Entry::Realloc, size, ALIGN)),
        Some(block) if size == 0 => {
            // SAFETY: the caller's promise.
            unsafe { M::free(Entry::Realloc, block.address()) };
            null_mut()
        }
        // SAFETY: the caller's promise.
        Some(block) => or_enomem(unsafe { M::reallocate(block, size) }),
    }
}

#[inline(always)]
pub unsafe fn reallocarray<M: Malloc>(
    pointer: *mut c_void,
    count: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    count
        .checked_mul(size)
        .map_or_else(|| fail(ENOMEM), |size| unsafe { realloc::<M>(pointer, size) })
}

#[inline(always)]
pub fn memalign<M: Malloc>(align: usize, size: usize) -> *mut c_void {
    match align.checked_next_power_of_two() {
        Some(align) => or_enomem(M::allocate(Entry::Memalign, size, align)),
        None => fail(EINVAL),
    }
}

#[inline(always)]
pub fn aligned_alloc<M: Malloc>(align: usize, size: usize) -> *mut c_void {
    if align.is_power_of_two() {
        or_enomem(M::allocate(Entry::AlignedAlloc, size, align))
    } else {
        fail(EINVAL)
    }
}

#[inline(always)]
pub unsafe fn posix_memalign<M: Malloc>(
    result: *mut *mut c_void,
    align: usize,
    size: usize,
) -> c_int {
    if !align.is_power_of_two() || align < WORD {
        return EINVAL;
    }
    let pointer = or_enomem(M::allocate(Entry::PosixMemalign, size, align));
    if pointer.is_null() {
        return ENOMEM;
    }
    // SAFETY: the caller's promise.
    unsafe { result.write(pointer) };
    0
}

#[inline(always)]
pub fn valloc<M: Malloc>(size: usize) -> *mut c_void {
    or_enomem(M::allocate(Entry::Valloc, size, M::Heap::HEAP.system().page_size()))
}

#[inline(always)]
pub fn pvalloc<M: Malloc>(size: usize) -> *mut c_void {
    let page = M::Heap::HEAP.system().page_size();
    or_enomem(
        size.checked_next_multiple_of(page)
            .and_then(|size| M::allocate(Entry::Pvalloc, size, page)),
    )
}

#[inline(always)]
pub unsafe fn malloc_usable_size<M: Malloc>(pointer: *mut c_void) -> usize {
    // SAFETY: the caller's promise.
    Block::at(Address::of(pointer)).map_or(0, |block| unsafe { M::usable_size(block) })
}
