//! What is known of the process's other threads.

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use clearheap_alloc::address::Address;

/// glibc's count. Unlike the kernel's, it is right as soon as `pthread_join` returns.
static COUNT: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());
/// What glibc tells debuggers of a descriptor's state: its bits, their count and their offset.
static STATE_FIELD: AtomicPtr<[u32; 3]> = AtomicPtr::new(null_mut());
static HAD_OTHERS_AT_FORK: AtomicBool = AtomicBool::new(false);
static HAS_VANISHED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    // SAFETY: the name is a C string.
    let find = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    COUNT.store(find(c"__nptl_nthreads").cast(), Relaxed);
    STATE_FIELD.store(find(c"_thread_db_pthread_cancelhandling").cast(), Relaxed);
}

/// Whether glibc is done with a thread: it has ended, and was joined or detached.
///
/// # Safety
/// `descriptor` is readable, and is or was a thread's.
pub unsafe fn is_released(descriptor: Address) -> bool {
    const TERMINATED: u32 = 0x20;
    // SAFETY: the field is null or libc's constant, and the offset lies in a descriptor.
    unsafe {
        STATE_FIELD.load(Relaxed).as_ref().is_some_and(|&[_, _, offset]| {
            (descriptor + offset as usize).as_ptr::<u32>().read_volatile() & TERMINATED != 0
        })
    }
}

#[inline(always)]
pub fn count() -> Option<usize> {
    // SAFETY: it is null, or libc's variable.
    unsafe { COUNT.load(Relaxed).as_ref() }.map(|count| count.load(Relaxed) as usize)
}

#[inline(always)]
pub fn is_alone() -> bool {
    count().is_some_and(|count| count <= 1)
}

pub fn before_fork() {
    HAD_OTHERS_AT_FORK.store(!is_alone(), Relaxed);
}

pub fn in_child() {
    HAS_VANISHED.fetch_or(HAD_OTHERS_AT_FORK.load(Relaxed), Relaxed);
}

/// Whether a `fork` has left threads behind. What their stacks point to has not leaked.
pub fn have_vanished() -> bool {
    HAS_VANISHED.load(Relaxed)
}
