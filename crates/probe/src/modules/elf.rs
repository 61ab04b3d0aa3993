//! Reads the program headers of a loaded file.

use core::slice;

use clearheap_alloc::address::{Address, Span};
use libc::{Elf64_Ehdr, Elf64_Phdr, PT_LOAD, PT_NOTE};

use super::Object;
use crate::system::is_readable;

const NT_GNU_BUILD_ID: usize = 3;

/// A loaded file. It has no segments if its headers are not in memory.
pub struct Image<'a> {
    segments: &'a [Elf64_Phdr],
    bias: usize,
}

impl<'a> Image<'a> {
    pub fn of(object: &'a Object) -> Self {
        let table = if object.is_program() {
            // SAFETY: `getauxval` has no preconditions.
            let value = |key| unsafe { libc::getauxval(key) } as usize;
            Some((Address(value(libc::AT_PHDR)), value(libc::AT_PHNUM)))
        } else {
            [object.span.start, Address(object.bias())].into_iter().find_map(table_of_file_at)
        };
        let segments = table.and_then(|(start, count)| view(start, count)).unwrap_or_default();
        Self { segments, bias: object.bias() }
    }

    /// Loadable segments are sorted by address.
    pub fn span(&self) -> Option<Span> {
        let mut loaded = self.spans(PT_LOAD);
        let first = loaded.next()?.0;
        Some(Span { end: loaded.last().map_or(first.end, |(last, _)| last.end), ..first })
    }

    pub fn constant_code(&self) -> impl Iterator<Item = Span> {
        let loaded = self.segments.iter().filter(|segment| segment.p_type == PT_LOAD);
        let is_code = loaded.map(|segment| segment.p_flags == libc::PF_R | libc::PF_X);
        self.spans(PT_LOAD).zip(is_code).filter_map(|((span, _), is_code)| is_code.then_some(span))
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.spans(PT_NOTE).find_map(|(span, align)| {
            let padded = |len: usize| len.next_multiple_of(align.max(4));
            let mut notes: &[u8] = view(span.start, span.len())?;
            loop {
                let fields = notes.first_chunk::<12>()?.as_chunks().0;
                let [name_len, len, kind] =
                    [0, 1, 2].map(|n| u32::from_ne_bytes(fields[n]) as usize);
                let start = padded(12 + name_len);
                if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name_len)? == b"GNU\0" {
                    return notes.get(start..start + len);
                }
                notes = notes.get(padded(start + len)..)?;
            }
        })
    }

    /// The segments of one kind, each with its alignment.
    fn spans(&self, kind: u32) -> impl Iterator<Item = (Span, usize)> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = Address(self.bias) + segment.p_vaddr as usize;
            (Span::at(start, segment.p_memsz as usize), segment.p_align as usize)
        })
    }
}

fn table_of_file_at(start: Address) -> Option<(Address, usize)> {
    let header: &Elf64_Ehdr = view(start, 1)?.first()?;
    let table = (start + header.e_phoff as usize, usize::from(header.e_phnum));
    header.e_ident.starts_with(b"\x7fELF").then_some(table)
}

/// `count` values of plain data in one segment of a module.
fn view<'a, T>(start: Address, count: usize) -> Option<&'a [T]> {
    let last = start + count * size_of::<T>() - 1;
    let readable = start.is_aligned(align_of::<T>()) && is_readable(start) && is_readable(last);
    // SAFETY: a segment has no holes, and the module stays loaded while its code runs.
    readable.then(|| unsafe { slice::from_raw_parts(start.as_ptr(), count) })
}
