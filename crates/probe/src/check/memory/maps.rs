//! The process's mappings, as the kernel lists them.

use core::ffi::CStr;
use core::ops::ControlFlow;

use clearheap_alloc::address::{Address, Span};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::read;

pub struct Mapping<'a> {
    pub span: Span,
    /// As `rw-p`.
    permissions: &'a [u8],
    /// Empty for anonymous memory.
    pub name: &'a [u8],
}

impl<'a> Mapping<'a> {
    /// Whether it has one of the letters of `rwxs`.
    pub fn allows(&self, letter: u8) -> bool {
        self.permissions.contains(&letter)
    }

    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok().map(Address);
        let span = Span { start: address(start)?, end: address(end)? };
        let permissions = fields.next()?;
        Some(Self { span, permissions, name: fields.nth(3).unwrap_or_default().trim_ascii() })
    }
}

/// Visits them from the lowest up. `None` if the list cannot be read.
pub fn each<T>(mut visit: impl FnMut(&Mapping) -> ControlFlow<T>) -> Option<ControlFlow<T>> {
    // Those of `self` are empty once the main thread has ended.
    each_line(c"/proc/thread-self/maps", |line| {
        Mapping::parse(line).map_or(ControlFlow::Continue(()), |mapping| visit(&mapping))
    })
}

/// The same, to the end.
pub fn all(mut visit: impl FnMut(&Mapping)) -> Option<()> {
    let visited = each::<()>(|mapping| {
        visit(mapping);
        ControlFlow::Continue(())
    });
    visited?.continue_value()
}

/// Visits the lines of a file. One that is longer than any path comes in parts.
pub fn each_line<T>(
    path: &CStr,
    mut visit: impl FnMut(&[u8]) -> ControlFlow<T>,
) -> Option<ControlFlow<T>> {
    let file = open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut buffer, mut kept) = ([0; 8192], 0);
    loop {
        let end = kept + read(&file, &mut buffer[kept..]).ok()?;
        if end == kept {
            return Some(ControlFlow::Continue(()));
        }
        let whole = buffer[..end].iter().rposition(|&byte| byte == b'\n').map_or(end, |at| at + 1);
        let mut lines = buffer[..whole].split(|&byte| byte == b'\n');
        if let found @ ControlFlow::Break(_) = lines.try_for_each(&mut visit) {
            return Some(found);
        }
        buffer.copy_within(whole..end, 0);
        kept = end - whole;
    }
}
