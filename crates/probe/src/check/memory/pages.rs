//! Which pages are worth reading. One that was never touched holds no pointer, and reading it would
//! cost memory, or fault past the end of a file.

use clearheap_alloc::address::{Address, Span};
use rustix::fd::OwnedFd;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::pread;

use crate::system::is_readable;

const BATCH: usize = 1024;

/// The kernel's table of pages. A process that has changed its user may not open it.
pub struct Pages(Option<OwnedFd>);

impl Pages {
    pub fn open() -> Self {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        Self(open(c"/proc/thread-self/pagemap", flags, Mode::empty()).ok())
    }

    /// One that takes every readable page for touched.
    pub fn unknown() -> Self {
        Self(None)
    }

    /// Visits the parts of `span` that lie in touched pages. It must be in a readable mapping.
    pub fn each_touched(&self, span: Span, mut visit: impl FnMut(Span)) {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const GUARD: u64 = 1 << 58;
        // `getauxval` would read the top of the stack, which a crash may have overwritten.
        // SAFETY: it has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mut entries = [[0; 8]; BATCH];
        let pages = span.start.0 / page..span.end.0.div_ceil(page);
        for first in pages.clone().step_by(BATCH) {
            let entries = &mut entries[..BATCH.min(pages.end - first)];
            let bytes = entries.as_flattened_mut();
            let is_known = self
                .0
                .as_ref()
                .is_some_and(|file| pread(file, &mut *bytes, 8 * first as u64) == Ok(bytes.len()));
            for (number, &entry) in (first..).zip(&*entries) {
                let (start, entry) = (Address(number * page), u64::from_ne_bytes(entry));
                let is_touched = entry & PRESENT_OR_SWAPPED != 0 && entry & GUARD == 0;
                if is_known && is_touched || !is_known && is_readable(start) {
                    visit(Span::at(start, page).overlap(span));
                }
            }
        }
    }
}
