//! The malloc that has the blocks: clearheap's, or the one that the program would have had.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_int, c_void};
use core::mem::transmute_copy;
use core::ptr::{NonNull, null_mut};

use clearheap_alloc::MAX_SLOT;
use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::os::keeping_errno;
use clearheap_alloc::os::message::die;
use clearheap_alloc::process::ProcessHeap;
use clearheap_malloc::{Entry, Malloc, life};

use crate::witness::Witness;

clearheap_alloc::process_heap! {
    /// The same heap as that of `libclearheap.so`.
    pub struct Own;
    uses_break: true, observer: Witness, symbol: "clearheap_probe_tcache", start: life::register_first,
}

impl Malloc for Own {
    type Heap = Self;
}

/// A malloc whose blocks can be [watched](crate::watch).
pub trait Base: Malloc {
    /// The new `block`, moved if its `free` would not ask whether it is watched.
    ///
    /// # Safety
    /// It has this size and alignment, and is not used again unless the result is `None`.
    #[inline(always)]
    unsafe fn make_watchable(block: Block, _size: usize, _align: usize) -> Option<Block> {
        Some(block)
    }
}

/// No slot is watched, so that most frees need not ask. The loader's `link_map`s are too large for one.
impl Base for Own {
    #[inline(always)]
    unsafe fn make_watchable(block: Block, size: usize, align: usize) -> Option<Block> {
        const { assert!(MAX_SLOT <= 1024, "a link_map has some 1,150 bytes") };
        // SAFETY: the caller's promise.
        Self::with_tcache(|tcache| unsafe { Self::HEAP.leave_slab(tcache, block, size, align) })
    }
}

impl Base for System {}

/// The malloc that comes after the probe in the loader's search order. [`System::find`] comes first.
pub struct System;

struct Functions {
    malloc: unsafe extern "C" fn(usize) -> Pointer,
    calloc: unsafe extern "C" fn(usize, usize) -> Pointer,
    realloc: unsafe extern "C" fn(Pointer, usize) -> Pointer,
    posix_memalign: unsafe extern "C" fn(*mut Pointer, usize, usize) -> c_int,
    free: unsafe extern "C" fn(Pointer),
    usable_size: unsafe extern "C" fn(Pointer) -> usize,
    /// One for each of [`INNER_NAMES`].
    inner: [Option<NonNull<c_void>>; INNER_NAMES.len()],
}

/// A malloc that wraps glibc's calls these on every request, when it is too late to look them up.
const INNER_NAMES: [&CStr; 5] =
    [c"__libc_malloc", c"__libc_free", c"__libc_calloc", c"__libc_realloc", c"__libc_memalign"];

type Pointer = *mut c_void;

struct Found(UnsafeCell<Option<Functions>>);

// SAFETY: it is written while the process has one thread.
unsafe impl Sync for Found {}

static FOUND: Found = Found(UnsafeCell::new(None));

impl System {
    /// Looks its functions up. From glibc 2.34 on, a `dlsym` that succeeds does not allocate.
    ///
    /// # Safety
    /// The process has one thread.
    pub unsafe fn find() {
        /// # Safety
        /// `F` is the function's type.
        unsafe fn function<F>(name: &CStr) -> F {
            let Some(address) = look_up(name) else { die(format_args!("no {name:?} found")) };
            // SAFETY: the caller's promise.
            unsafe { transmute_copy(&address) }
        }
        // SAFETY: the types are those of the C standard and POSIX, and nobody else is reading.
        unsafe {
            FOUND.0.get().write(Some(Functions {
                malloc: function(c"malloc"),
                calloc: function(c"calloc"),
                realloc: function(c"realloc"),
                posix_memalign: function(c"posix_memalign"),
                free: function(c"free"),
                usable_size: function(c"malloc_usable_size"),
                inner: INNER_NAMES.map(look_up),
            }));
        }
    }

    #[inline(always)]
    fn functions() -> &'static Functions {
        // SAFETY: it is not written after `find`.
        unsafe { &*FOUND.0.get() }.as_ref().expect("the system's malloc was looked up")
    }
}

fn look_up(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string.
    NonNull::new(keeping_errno(|| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }))
}

impl Malloc for System {
    type Heap = Own;

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        match INNER_NAMES.iter().position(|&inner| inner == name) {
            Some(index) => Self::functions().inner[index],
            None => look_up(name),
        }
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        // Some mallocs align their smallest blocks to 8 bytes unless told otherwise.
        let is_explicit =
            matches!(entry, Entry::Memalign | Entry::AlignedAlloc | Entry::PosixMemalign);
        let mut pointer = null_mut();
        // SAFETY: any size may be asked for, and the alignment is a power of two.
        unsafe {
            if align > ALIGN || is_explicit {
                (Self::functions().posix_memalign)(&raw mut pointer, align.max(ALIGN), size);
            } else {
                pointer = (Self::functions().malloc)(size);
            }
        }
        Block::at(Address::of(pointer))
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        // SAFETY: any size may be asked for.
        Block::at(Address::of(unsafe { (Self::functions().calloc)(1, size) }))
    }

    #[inline(always)]
    unsafe fn reallocate(block: Block, size: usize) -> Option<Block> {
        // SAFETY: the caller's promise.
        Block::at(Address::of(unsafe {
            (Self::functions().realloc)(block.address().as_ptr(), size)
        }))
    }

    #[inline(always)]
    unsafe fn free(_: Entry, address: Address) {
        // SAFETY: the caller's promise.
        unsafe { (Self::functions().free)(address.as_ptr()) }
    }

    unsafe fn usable_size(block: Block) -> usize {
        // SAFETY: the caller's promise.
        unsafe { (Self::functions().usable_size)(block.address().as_ptr()) }
    }
}
