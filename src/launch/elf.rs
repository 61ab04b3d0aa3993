//! Whether an ELF file can load our library, and whether it would use that library's malloc.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{Endianness, FileKind, Object, Result};

type Header = FileHeader64<Endianness>;

pub enum Linkage<'a> {
    /// Built for another processor or C library, as the text explains.
    Foreign(String),
    /// Started without a loader, be it position-independent or not.
    Static,
    Dynamic {
        loader: &'a Path,
        rival: Option<Rival>,
    },
}

/// Another malloc that a program brings along.
#[derive(Clone, Copy)]
pub enum Rival {
    /// A program's own symbols come before those of every preloaded library.
    Own,
    /// Its runtime ends the program if another library is loaded first.
    AddressSanitizer,
    /// By its name. It loses its malloc to ours, and may crash for that.
    OtherSanitizer(&'static str),
}

/// How `program`, the contents of `path`, stands to `library`.
pub fn linkage<'a>(path: &'a Path, program: &'a [u8], library: &[u8]) -> Result<Linkage<'a>> {
    if FileKind::parse(program)? == FileKind::Elf32 {
        return Ok(Linkage::Foreign("it is a 32-bit program".into()));
    }
    let (header, ours) = (Header::parse(program)?, Header::parse(library)?);
    let endian = header.endian()?;
    if header.e_machine(endian) != ours.e_machine(ours.endian()?) {
        let processor = |bytes| object::File::parse(bytes).map(|file| file.architecture());
        let (theirs, ours) = (processor(program)?, processor(library)?);
        return Ok(Linkage::Foreign(format!("it is built for {theirs:?}, not for {ours:?}")));
    }

    let mut segments = header.program_headers(endian, program)?.iter();
    let loader = segments.find_map(|segment| segment.interpreter(endian, program).transpose());
    let loader = match loader.transpose()? {
        Some(loader) => Path::new(OsStr::from_bytes(loader)),
        // glibc's loader names none itself, and preloads for the program in its arguments.
        None if is_named(path, "ld-linux") || is_named(path, "ld.so") => path,
        None => return Ok(Linkage::Static),
    };
    if is_named(loader, "ld-musl") {
        return Ok(Linkage::Foreign("it is built for musl, not for glibc".into()));
    }
    // The kernel and the loader need no section headers, so a file without sound ones still runs.
    Ok(Linkage::Dynamic { loader, rival: rival(header, program).unwrap_or(None) })
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
}

fn rival(header: &Header, program: &[u8]) -> Result<Option<Rival>> {
    let endian = header.endian()?;
    let symbols = header.sections(endian, program)?.symbols(endian, program, SHT_DYNSYM)?;
    Ok(symbols.iter().find_map(|symbol| match symbols.symbol_name(endian, symbol).ok()? {
        name if !symbol.is_undefined(endian) => (name == b"malloc").then_some(Rival::Own),
        // It only asks whether there is a sanitizer.
        _ if symbol.is_weak() => None,
        b"__asan_init" => Some(Rival::AddressSanitizer),
        b"__tsan_init" => Some(Rival::OtherSanitizer("ThreadSanitizer")),
        b"__lsan_init" => Some(Rival::OtherSanitizer("LeakSanitizer")),
        _ => None,
    }))
}
