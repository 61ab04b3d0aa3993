//! ELF files on disk: their sections and symbols.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clearheap_text::printable;
use memmap2::Mmap;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SectionFlags, SectionKind,
    SymbolKind, elf,
};
use serde::Serialize;

use crate::address::{Address, Span};
use crate::error::{Error, Result};

/// The three parts of a program, as `size` counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Segment {
    /// Code, and all that is read-only.
    Text,
    /// Writable, with its first values in the file.
    Data,
    /// Writable, and zero at the start.
    Bss,
}

impl Segment {
    pub const ALL: [Self; 3] = [Self::Text, Self::Data, Self::Bss];

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Data => "data",
            Self::Bss => "bss",
        }
    }
}

/// A section that is loaded into memory.
pub(crate) struct Section {
    index: usize,
    pub name: String,
    pub span: Span,
    pub segment: Segment,
    /// It is a pattern for each thread's own copy, and its symbols are offsets in that.
    pub thread_local: bool,
}

impl Section {
    /// Its part of [`Binary::symbols`].
    pub fn symbols<'a, 'file>(&self, all: &'a [Symbol<'file>]) -> &'a [Symbol<'file>] {
        let rest = &all[all.partition_point(|symbol| symbol.section < self.index)..];
        &rest[..rest.partition_point(|symbol| symbol.section == self.index)]
    }

    /// Whether its span is really its own. Later sections overlap that of `.tbss`.
    pub fn has_memory(&self) -> bool {
        !(self.thread_local && self.segment == Segment::Bss)
    }
}

/// A function or a variable.
pub(crate) struct Symbol<'file> {
    name: &'file [u8],
    pub span: Span,
    /// The `index` of its section.
    section: usize,
}

impl Symbol<'_> {
    /// Its name as written in the source.
    pub fn name(&self) -> String {
        demangle(self.name)
    }
}

/// Undoes Rust's and C++'s mangling.
pub(crate) fn demangle(name: &[u8]) -> String {
    let raw = printable(name);
    // Older Rust names are valid C++ names too, but read badly as such.
    let rust = rustc_demangle::try_demangle(&raw).ok().map(|name| format!("{name:#}"));
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
    let plain = rust.or_else(|| if name.starts_with(b"_Z") { cpp() } else { None });
    plain.map_or(raw, |plain| printable(plain.as_bytes()))
}

/// How a compressed file starts, and what unpacks it. systemd keeps cores so.
const PACKERS: [(&[u8], &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "unzstd"),
    (b"\x04\x22\x4d\x18", "unlz4"),
    (b"\xfd7zXZ", "unxz"),
    (b"\x1f\x8b", "gunzip"),
];

/// A file that starts as ELF files do.
pub(crate) struct ElfFile {
    pub path: PathBuf,
    pub file: File,
    pub bytes: Mmap,
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: io::Error| Error::File { path: path.into(), cause };
        // Opening a pipe would hang, and opening a device may have effects.
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Error::NotElf(path.into()));
        }
        let file = File::open(path).map_err(failed)?;
        // SAFETY: the parsers check each offset against the map's fixed length, so another process
        // that writes to the file meanwhile can only garble the answer.
        let bytes = unsafe { Mmap::map(&file) }.map_err(failed)?;
        if !bytes.starts_with(&elf::ELFMAG) {
            let packed = PACKERS.into_iter().find(|(magic, _)| bytes.starts_with(magic));
            return Err(match packed {
                Some((_, tool)) => Error::Compressed { path: path.into(), tool },
                None => Error::NotElf(path.into()),
            });
        }
        Ok(Self { path: path.into(), file, bytes })
    }

    /// `e_type` and `e_machine` of a little-endian file. They precede all that a cut can remove.
    pub fn kind_and_machine(&self) -> Option<(elf::FileType, elf::Machine)> {
        let (header, _) =
            object::from_bytes::<elf::FileHeader32<object::LittleEndian>>(&self.bytes).ok()?;
        let little = object::LittleEndian;
        (header.e_ident.data == elf::ELFDATA2LSB)
            .then(|| (header.e_type.get(little), header.e_machine.get(little)))
    }

    pub fn is_core(&self) -> bool {
        self.kind_and_machine().is_some_and(|(kind, _)| kind == elf::ET_CORE)
    }

    pub fn damaged(&self, cause: object::Error) -> Error {
        Error::BadElf { path: self.path.clone(), cause }
    }

    pub fn parse(&self) -> Result<Binary<'_>> {
        object::File::parse(&*self.bytes).map(Binary).map_err(|cause| self.damaged(cause))
    }
}

/// A program, a library or an object file.
pub(crate) struct Binary<'file>(object::File<'file>);

impl<'file> Binary<'file> {
    pub fn bits(&self) -> u32 {
        if self.0.is_64() { 64 } else { 32 }
    }

    /// Whether the linker has given its sections their addresses.
    pub fn is_linked(&self) -> bool {
        self.0.kind() != ObjectKind::Relocatable
    }

    /// The address that the linker gave to the file's first byte.
    pub fn link_base(&self) -> Address {
        let first = self.0.segments().next();
        first.map_or(Address::NULL, |first| Address(first.address()) - first.file_range().0)
    }

    /// The sections that take memory, in the file's order.
    pub fn sections(&self) -> Vec<Section> {
        let loaded = |section: object::Section<'_, '_>| {
            let SectionFlags::Elf { sh_flags, sh_type } = section.flags() else { return None };
            let segment =
                if sh_flags.contains(elf::SHF_EXECINSTR) || !sh_flags.contains(elf::SHF_WRITE) {
                    Segment::Text
                } else if sh_type == elf::SHT_NOBITS {
                    Segment::Bss
                } else {
                    Segment::Data
                };
            (sh_flags.contains(elf::SHF_ALLOC) && section.size() > 0).then(|| Section {
                index: section.index().0,
                name: printable(section.name_bytes().unwrap_or_default()),
                span: Address(section.address()).span(section.size()),
                segment,
                thread_local: matches!(
                    section.kind(),
                    SectionKind::Tls | SectionKind::UninitializedTls
                ),
            })
        };
        if self.has_sections() {
            self.0.sections().filter_map(loaded).collect()
        } else {
            self.loads()
        }
    }

    /// The loader needs no sections, so a file can be stripped even of those.
    pub fn has_sections(&self) -> bool {
        self.0.sections().next().is_some()
    }

    /// The loader's own segments, as if they were sections.
    fn loads(&self) -> Vec<Section> {
        let parts = |load: object::Segment<'_, '_>| {
            let span = Address(load.address()).span(load.size());
            let filled = span.intersection(span.start.span(load.file_range().1));
            let first = if load.permissions().writable() { Segment::Data } else { Segment::Text };
            [(first, filled), (Segment::Bss, filled.end.to(span.end))]
        };
        let section = |(segment, span)| Section {
            index: 0,
            name: "LOAD".into(),
            span,
            segment,
            thread_local: false,
        };
        self.0
            .segments()
            .flat_map(parts)
            .filter(|(_, span)| !span.is_empty())
            .map(section)
            .collect()
    }

    pub fn is_stripped(&self) -> bool {
        self.0.symbols().next().is_none()
    }

    /// Its functions and variables by section and address, one name for each. Of a stripped file,
    /// only those that it exports.
    pub fn symbols(&self) -> Vec<Symbol<'file>> {
        let table = if self.is_stripped() { self.0.dynamic_symbols() } else { self.0.symbols() };
        let defined = |symbol: object::Symbol<'file, '_>| {
            let sized =
                matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data | SymbolKind::Tls);
            Some(Symbol {
                name: symbol.name_bytes().ok().filter(|_| sized && symbol.size() > 0)?,
                span: Address(symbol.address()).span(symbol.size()),
                section: symbol.section_index()?.0,
            })
        };
        let mut symbols: Vec<_> = table.filter_map(defined).collect();
        // Of `__libc_malloc` and `malloc`, people know the one without underscores.
        symbols
            .sort_unstable_by_key(|s| (s.section, s.span, s.name.starts_with(b"_"), s.name.len()));
        symbols.dedup_by_key(|symbol| (symbol.section, symbol.span));
        symbols
    }

    pub fn exports(&self, name: &str) -> bool {
        let named = |symbol: &object::Symbol<'_, '_>| symbol.name_bytes() == Ok(name.as_bytes());
        self.0.dynamic_symbols().any(|symbol| symbol.is_definition() && named(&symbol))
    }
}
