//! The real [`System`].
//!
//! Memory calls are raw: programs wrap libc's with code that allocates, and `free` must keep
//! `errno`. The break goes through libc, which keeps its own note of where it is.

use core::ffi::c_char;

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use super::System;
use crate::address::{Address, Span};

// Before glibc 2.34, threads have a library of their own.
#[link(name = "pthread")]
unsafe extern "C" {
    pub(crate) static mut environ: *const *const c_char;
}

/// The kernel, as this process sees it. Only the heap that is the process's malloc uses the break.
#[derive(Clone, Copy, Debug)]
pub struct Linux<const USES_BREAK: bool>;

/// Runs a libc call that may set `errno`, and leaves `errno` as it was.
pub fn keeping_errno<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: libc gives each thread an `errno` that lives as long as the thread.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = call();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

// SAFETY: private anonymous mappings and the break are what the trait describes.
unsafe impl<const USES_BREAK: bool> System for Linux<USES_BREAK> {
    fn page_size(&self) -> usize {
        // SAFETY: the kernel always passes this entry.
        unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
    }

    fn cpus(&self) -> usize {
        // It fails only where there are more CPUs than the set has bits.
        rustix::thread::sched_getaffinity(None).map_or(usize::MAX, |set| set.count() as usize)
    }

    fn now(&self) -> u64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let clock = libc::CLOCK_MONOTONIC_COARSE;
        // SAFETY: `time` is writable, and reading `environ` is as safe as `getenv`.
        unsafe {
            // libc knows the vDSO, which makes this a few nanoseconds. Before 2.31 it crashes until
            // its own constructor has found that, and has set `environ`.
            if environ.is_null() {
                libc::syscall(libc::SYS_clock_gettime, clock, &raw mut time);
            } else {
                libc::clock_gettime(clock, &raw mut time);
            }
        }
        time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
    }

    // Each waits for the instructions before it, so that a fault is not timed before it is taken.
    fn ticks(&self) -> Option<u64> {
        // SAFETY: both are part of every x86-64, and touch no memory.
        #[cfg(target_arch = "x86_64")]
        let ticks = unsafe {
            core::arch::x86_64::_mm_lfence();
            core::arch::x86_64::_rdtsc()
        };
        // SAFETY: Linux lets programs read this counter.
        #[cfg(target_arch = "aarch64")]
        let ticks = unsafe {
            let ticks;
            core::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack));
            ticks
        };
        Some(ticks)
    }

    fn random(&self) -> usize {
        // Early in boot the call fails, and the stack's randomised address has to do.
        let mut bytes = [0; size_of::<usize>()];
        let _ = getrandom(&mut bytes, GetRandomFlags::NONBLOCK);
        usize::from_ne_bytes(bytes) ^ Address::of(&raw const bytes).hash() as usize
    }

    fn map(&self, hint: Address, len: usize) -> Option<Address> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: without MAP_FIXED a new mapping replaces nothing.
        let mapped = unsafe { mm::mmap_anonymous(hint.as_ptr(), len, access, MapFlags::PRIVATE) };
        mapped.ok().map(|start| Address::of(start))
    }

    unsafe fn unmap(&self, memory: Span) -> bool {
        // SAFETY: the caller's promise.
        unsafe { mm::munmap(memory.start.as_ptr(), memory.len()) }.is_ok()
    }

    unsafe fn remap(&self, memory: Span, len: usize) -> Option<Address> {
        // SAFETY: the caller's promise.
        unsafe { mm::mremap(memory.start.as_ptr(), memory.len(), len, MremapFlags::MAYMOVE) }
            .ok()
            .map(|start| Address::of(start))
    }

    unsafe fn purge(&self, pages: Span) -> bool {
        // SAFETY: the caller's promise.
        unsafe { mm::madvise(pages.start.as_ptr(), pages.len(), Advice::LinuxDontNeed) }.is_ok()
    }

    fn advise_huge(&self, memory: Span, wanted: bool) {
        let advice = if wanted { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // SAFETY: this advice changes no contents.
        let _ = unsafe { mm::madvise(memory.start.as_ptr(), memory.len(), advice) };
    }

    fn is_resident(&self, address: Address) -> Option<bool> {
        let (page, mut pages) = (self.page_size(), [0_u8; 16]);
        let (start, len) = (address.align_down(page) - pages.len() / 2 * page, pages.len() * page);
        // SAFETY: `mincore` writes a byte for each page, and fails if one is not mapped.
        let status =
            keeping_errno(|| unsafe { libc::mincore(start.as_ptr(), len, pages.as_mut_ptr()) });
        (status == 0).then(|| pages.iter().filter(|&&flags| flags & 1 != 0).count() >= 14)
    }

    unsafe fn move_break(&self, bytes: isize) -> Option<Address> {
        if !USES_BREAK {
            return None;
        }
        // SAFETY: the caller's promise.
        let old = Address::of(keeping_errno(|| unsafe { libc::sbrk(bytes) }));
        (old.0 != usize::MAX).then_some(old)
    }
}
