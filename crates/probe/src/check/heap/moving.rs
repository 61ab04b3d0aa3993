//! Moves pages from old freed blocks to new ones, so that most of the quarantine takes addresses
//! but no memory. Giving the pages back and faulting others in would cost several times as much.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use clearheap_alloc::address::Span;
use clearheap_alloc::os::keeping_errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::check::{settings, threads};

/// A run that has received pages is a mapping of its own, and a process may have only 65,530. Beside
/// so many runs, the quarantine is small anyway.
const MOST_RUNS: usize = 4096;

static RUNS: AtomicUsize = AtomicUsize::new(0);
/// As it will before Linux 5.7.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Without a shadow a freed block's bytes are the evidence. With threads, each move would interrupt
/// them all.
#[inline(always)]
pub fn is_worthwhile() -> bool {
    settings::get().shadow.is_some()
        && threads::is_alone()
        && RUNS.load(Relaxed) <= MOST_RUNS
        && !HAS_FAILED.load(Relaxed)
}

/// Notes that memory has been mapped for one more run that may receive pages.
pub fn count_run() {
    RUNS.fetch_add(1, Relaxed);
}

/// Leaves `from` mapped, but without pages.
///
/// # Safety
/// Both are memory of the heap's, of one length, whose bytes nobody needs. There is one thread.
pub unsafe fn move_pages(from: Span, to: Span) {
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) as usize;
    let (len, access) = (to.len(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the caller's promise.
    keeping_errno(|| unsafe {
        if libc::syscall(libc::SYS_mremap, from.start.0, len, len, flags, to.start.0) == -1 {
            HAS_FAILED.store(true, Relaxed);
            // The kernel may have unmapped it before it failed.
            let flags = MapFlags::PRIVATE | MapFlags::FIXED;
            let _ = mmap_anonymous(to.start.as_ptr(), len, access, flags);
        }
    });
}
