//! Saying something without allocating.

use core::fmt::{self, Write};

use rustix::fd::BorrowedFd;
use rustix::io::{retry_on_intr, write};

use crate::fault::Fault;

/// Text on its way to a descriptor. Up to `N` bytes go in one write, so that the lines of several
/// processes do not mix.
pub struct Message<const N: usize> {
    descriptor: i32,
    len: usize,
    bytes: [u8; N],
}

impl<const N: usize> Message<N> {
    /// An empty message for `descriptor`, which is sent when dropped.
    pub const fn to(descriptor: i32) -> Self {
        Self { descriptor, len: 0, bytes: [0; N] }
    }

    fn send(&mut self) {
        // SAFETY: the write is all that happens to it, and fails if the program has closed it.
        let descriptor = unsafe { BorrowedFd::borrow_raw(self.descriptor) };
        let mut rest = &self.bytes[..self.len];
        while !rest.is_empty()
            && let Ok(sent @ 1..) = retry_on_intr(|| write(descriptor, rest))
        {
            rest = &rest[sent..];
        }
        self.len = 0;
    }
}

impl<const N: usize> Write for Message<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.len == N {
                self.send();
            }
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        Ok(())
    }
}

impl<const N: usize> Drop for Message<N> {
    fn drop(&mut self) {
        self.send();
    }
}

/// Writes one line to standard error.
#[cold]
pub fn say(line: fmt::Arguments) {
    let _ = writeln!(Message::<256>::to(libc::STDERR_FILENO), "clearheap: {line}");
}

/// Writes one line to standard error, and aborts.
#[cold]
pub fn die(line: fmt::Arguments) -> ! {
    say(line);
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

/// The call that a program made, to name in a fault's line.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Malloc,
    Free,
    Realloc,
    UsableSize,
    Mallinfo,
    Mallopt,
    Trim,
}

impl Call {
    #[cold]
    #[inline(never)]
    pub fn abort(self, fault: Fault) -> ! {
        let name = match self {
            Self::Malloc => "malloc",
            Self::Free => "free",
            Self::Realloc => "realloc",
            Self::UsableSize => "malloc_usable_size",
            Self::Mallinfo => "mallinfo",
            Self::Mallopt => "mallopt",
            Self::Trim => "malloc_trim",
        };
        die(format_args!("{name}(): {fault}"))
    }

    #[inline]
    pub fn check<T>(self, result: Result<T, Fault>) -> T {
        result.unwrap_or_else(|fault| self.abort(fault))
    }
}
