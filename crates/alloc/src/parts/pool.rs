//! Memory for the heap's own records, away from the program's blocks and their overflows.
//!
//! It is never unmapped, so a record that another thread has just freed can still be read.

use core::ptr::NonNull;

use crate::address::{Address, Span};
use crate::os::System;

/// Records of different owners never share a cache line.
const LINE: usize = 64;
/// Sizes up to this many lines are exact; the rest are powers of two.
const EXACT_LINES: usize = 8;
pub(crate) const MAX_RECORD: usize = 64 << 10;
const SIZES: usize = EXACT_LINES + (MAX_RECORD / LINE / EXACT_LINES).ilog2() as usize + 1;
/// Each mapping is twice as large as the one before, within these bounds.
const MIN_MAPPING: usize = 2 * MAX_RECORD;
const MAX_MAPPING: usize = 4 << 20;

/// The first line of each mapping holds the span of the one before.
#[repr(C)]
pub(crate) struct Pool {
    pub newest: Span,
    unused: Span,
    /// For each size, the freed records, linked through their first word.
    freed: [Address; SIZES],
}

/// The free list for records of `bytes`, and their real size.
fn size_of_record(bytes: usize) -> (usize, usize) {
    match bytes.div_ceil(LINE) {
        lines @ ..=EXACT_LINES => (lines, lines * LINE),
        lines => {
            let lines = lines.next_power_of_two();
            (EXACT_LINES + (lines / EXACT_LINES).ilog2() as usize, lines * LINE)
        }
    }
}

impl Pool {
    pub const fn new() -> Self {
        Self { newest: Span::EMPTY, unused: Span::EMPTY, freed: [Address(0); SIZES] }
    }

    /// Uninitialised memory for a record of `bytes`, at most [`MAX_RECORD`].
    pub fn take<T>(&mut self, system: &impl System, bytes: usize) -> Option<NonNull<T>> {
        const { assert!(align_of::<T>() <= LINE && size_of::<T>() <= MAX_RECORD) };
        let (list, size) = size_of_record(bytes);
        if let Some(record) = NonNull::new(self.freed[list].as_ptr::<Address>()) {
            // SAFETY: `give` wrote the link.
            self.freed[list] = unsafe { record.read() };
            return Some(record.cast());
        }
        if self.unused.len() < size {
            let len = (2 * self.newest.len()).clamp(MIN_MAPPING, MAX_MAPPING);
            let mapping = Span::at(system.map(Address(0), len)?, len);
            // SAFETY: the mapping is fresh.
            unsafe { mapping.start.as_ptr::<Span>().write(self.newest) };
            self.newest = mapping;
            self.unused = Span { start: mapping.start + LINE, end: mapping.end };
        }
        let record = self.unused.start;
        self.unused.start = record + size;
        NonNull::new(record.as_ptr())
    }

    /// # Safety
    /// `record` came from this pool with the same `bytes`, and is not written again.
    pub unsafe fn give<T>(&mut self, record: NonNull<T>, bytes: usize) {
        let list = &mut self.freed[size_of_record(bytes).0];
        // SAFETY: the caller's promise.
        unsafe { record.cast::<Address>().write(*list) };
        *list = Address::of(record.as_ptr());
    }
}
