//! A private stretch of address space, in which whatever is not open faults.

use std::ops::Range;
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};

const LEN: usize = 1 << 30;
/// Every space straddles a multiple of this, so that a seed meets the same alignments on each run,
/// and a heap needs more than one leaf of its page map.
const STRIDE: usize = 1 << 32;
const FLAGS: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

pub struct Space(usize);

impl Space {
    pub fn reserve() -> Self {
        let reserve_at = |start: usize| {
            let hint = ptr::without_provenance_mut(start);
            // SAFETY: without MAP_FIXED a new mapping replaces nothing.
            let mapped = unsafe { mm::mmap_anonymous(hint, LEN, ProtFlags::empty(), FLAGS) };
            Some(Self(mapped.unwrap().expose_provenance())).filter(|space| space.0 == start)
        };
        (16..1024).find_map(|n| reserve_at(n * STRIDE - LEN / 2)).expect("free address space")
    }

    pub fn range(&self) -> Range<usize> {
        self.0..self.0 + LEN
    }

    /// Puts fresh zeros in `pages`.
    ///
    /// # Safety
    /// Nobody needs what is in them.
    pub unsafe fn open(&self, pages: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.replace(pages, ProtFlags::READ | ProtFlags::WRITE) }
    }

    /// Makes any use of `pages` fault.
    ///
    /// # Safety
    /// As for [`Space::open`].
    pub unsafe fn close(&self, pages: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.replace(pages, ProtFlags::empty()) }
    }

    unsafe fn replace(&self, pages: Range<usize>, access: ProtFlags) {
        if pages.is_empty() {
            return;
        }
        assert!(self.0 <= pages.start && pages.end <= self.range().end);
        let start = ptr::with_exposed_provenance_mut(pages.start);
        // SAFETY: the pages lie in the reservation, and the caller gives up their contents.
        unsafe { mm::mmap_anonymous(start, pages.len(), access, FLAGS | MapFlags::FIXED) }.unwrap();
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        // SAFETY: whoever was given its memory borrowed the space.
        unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.0), LEN) }.unwrap();
    }
}
