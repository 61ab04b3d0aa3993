//! What is known of the process's other threads.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

/// glibc's count. Unlike the kernel's, it is right as soon as `pthread_join` returns.
static COUNT: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());
static HAD_OTHERS_AT_FORK: AtomicBool = AtomicBool::new(false);
static HAS_VANISHED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    // SAFETY: the name is a C string.
    COUNT.store(
        unsafe { libc::dlsym(libc::RTLD_NEXT, c"__nptl_nthreads".as_ptr()) }.cast(),
        Relaxed,
    );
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
