//! A core file. Its segments are the memory; its notes name the threads and the mapped files.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use clearheap_text::{Bytes, printable};
use object::LittleEndian;
use object::elf::{self, FileHeader32, FileHeader64, NoteType};
use object::read::elf::{FileHeader, ProgramHeader};

use super::{Backing, Identity, Machine, Mapping, Memory, Permissions, Target, Thread};
use crate::address::{Address, Span, holder};
use crate::elf::ElfFile;
use crate::error::{Error, Result};

/// Memory that the file holds.
struct Stored {
    span: Span,
    offset: u64,
}

/// Read with `pread` rather than through the map, to keep it out of our own resident memory.
struct CoreMemory {
    file: File,
    stored: Vec<Stored>,
}

impl Memory for CoreMemory {
    fn read(&self, address: Address, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let at = address + done as u64;
            let Some(stored) = holder(&self.stored, at, |stored| stored.span) else { break };
            let len = ((stored.span.end - at) as usize).min(buffer.len() - done);
            let offset = stored.offset + (at - stored.span.start);
            if self.file.read_exact_at(&mut buffer[done..][..len], offset).is_err() {
                break;
            }
            done += len;
        }
        done
    }

    fn next_readable(&self, address: Address) -> Option<Span> {
        let next = self.stored.partition_point(|stored| stored.span.end <= address);
        Some(self.stored.get(next)?.span)
    }
}

pub(super) fn open(path: &Path) -> Result<Target> {
    let core = ElfFile::open(path)?;
    if !core.is_core() {
        core.parse()?;
        return Err(Error::NotCore(path.into()));
    }
    let machine = Machine::of(&core)?;
    let mut contents = Contents::default();
    match machine {
        Machine::I386 => contents.read::<FileHeader32<_>>(machine, &core.bytes),
        _ => contents.read::<FileHeader64<_>>(machine, &core.bytes),
    }
    .map_err(|cause| core.damaged(cause))?;

    contents.name_kernel_pages();

    let len = core.bytes.len() as u64;
    let cut_off = (len < contents.full_len).then(|| {
        format!(
            "the core is cut off: it lacks {} of its {}",
            Bytes(contents.full_len - len),
            Bytes(contents.full_len)
        )
    });
    contents.identity.core = Some(printable(path.as_os_str().as_bytes()));
    Ok(Target {
        identity: contents.identity,
        machine,
        page_size: contents.page_size.unwrap_or(4096),
        mappings: merge(contents.segments, contents.files),
        threads: contents.threads,
        entry: contents.entry,
        pages: None,
        cut_off,
        root: "/".into(),
        memory: Box::new(CoreMemory {
            file: core.file,
            stored: disjoint(contents.stored, |stored| stored.span),
        }),
        pause: Cell::new(None),
    })
}

#[derive(Default)]
struct Contents {
    identity: Identity,
    page_size: Option<u64>,
    entry: Option<Address>,
    vdso: Option<Address>,
    segments: Vec<Mapping>,
    files: Vec<Mapping>,
    stored: Vec<Stored>,
    threads: Vec<Thread>,
    /// The length of the file if nothing is missing.
    full_len: u64,
}

impl Contents {
    fn read<Elf>(&mut self, machine: Machine, bytes: &[u8]) -> object::Result<()>
    where
        Elf: FileHeader<Endian = LittleEndian>,
    {
        for header in Elf::parse(bytes)?.program_headers(LittleEndian, bytes)? {
            let (offset, len) = header.file_range(LittleEndian);
            self.full_len = self.full_len.max(offset.saturating_add(len));
            if header.p_type(LittleEndian) == elf::PT_LOAD {
                let span = Address(header.p_vaddr(LittleEndian).into())
                    .span(header.p_memsz(LittleEndian).into());
                let [read, write, execute] = [elf::PF_R, elf::PF_W, elf::PF_X]
                    .map(|flag| header.p_flags(LittleEndian).contains(flag));
                let backing = Backing::Anonymous { name: String::new() };
                self.segments.push(Mapping::new(
                    span,
                    Permissions { read, write, execute },
                    backing,
                ));
                let present = len.min(span.len()).min((bytes.len() as u64).saturating_sub(offset));
                self.stored.push(Stored { span: span.start.span(present), offset });
            } else if let Ok(Some(notes)) = header.notes(LittleEndian, bytes) {
                for note in notes
                    .map_while(Result::ok)
                    .filter(|note| matches!(note.name(), b"CORE" | b"LINUX"))
                {
                    self.read_note(machine, note.n_type(LittleEndian), note.desc());
                }
            }
        }
        Ok(())
    }

    fn name_kernel_pages(&mut self) {
        const VSYSCALL: Address = Address(0xffff_ffff_ff60_0000);
        for segment in &mut self.segments {
            let name = match segment.span.start {
                VSYSCALL => "[vsyscall]",
                start if Some(start) == self.vdso => "[vdso]",
                _ => continue,
            };
            segment.backing = Backing::Kernel { name: name.into() };
        }
    }

    /// The offsets are those of the kernel's `elf_prstatus` and `elf_prpsinfo`.
    fn read_note(&mut self, machine: Machine, kind: NoteType, note: &[u8]) -> Option<()> {
        let at = |narrow: usize, wide: usize| {
            note.get(if machine == Machine::I386 { narrow } else { wide }..)
        };
        let int = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes.first_chunk()?));
        match kind {
            elf::NT_PRSTATUS => {
                self.threads.push(Thread::new(machine, int(at(24, 32)?)?, at(72, 112)?))
            }
            elf::NT_ARM_TLS => self.threads.last_mut()?.set_arm_tls(note),
            elf::NT_PRPSINFO => {
                self.identity.pid = int(at(12, 24)?);
                self.identity.name =
                    printable(at(28, 40)?.get(..16)?.split(|&byte| byte == 0).next()?);
            }
            elf::NT_AUXV => {
                self.entry = machine.auxiliary(note, libc::AT_ENTRY).map(Address);
                self.vdso = machine.auxiliary(note, libc::AT_SYSINFO_EHDR).map(Address);
                let size = machine.auxiliary(note, libc::AT_PAGESZ)?;
                self.page_size = [4 << 10, 16 << 10, 64 << 10].contains(&size).then_some(size);
            }
            elf::NT_FILE => self.files = mapped_files(machine, note)?,
            _ => {}
        }
        Some(())
    }
}

/// The note is a count, a unit for offsets, a start, end and offset for each file, then the paths.
fn mapped_files(machine: Machine, note: &[u8]) -> Option<Vec<Mapping>> {
    let word_size = machine.word_size() as usize;
    let (head, rest) = note.split_at_checked(2 * word_size)?;
    let [count, unit] = machine.words(head);
    let (table, paths) = rest.split_at_checked((count as usize).checked_mul(3 * word_size)?)?;
    let mapping = |(entry, path)| {
        let [start, end, offset] = machine.words(entry);
        let readable = Permissions { read: true, ..Permissions::default() };
        Mapping::new(
            Address(start).to(Address(end)),
            readable,
            Backing::for_path(path, offset.wrapping_mul(unit)),
        )
    };
    Some(table.chunks(3 * word_size).zip(paths.split(|&byte| byte == 0)).map(mapping).collect())
}

/// gcore writes no segment for a file's unchanged pages, so neither list alone has every mapping.
fn merge(segments: Vec<Mapping>, files: Vec<Mapping>) -> Vec<Mapping> {
    let mut mappings = disjoint(segments, |segment| segment.span);
    let mut unwritten = Vec::new();
    for file in files {
        match mappings.binary_search_by_key(&file.span.start, |segment| segment.span.start) {
            Ok(index) => mappings[index].backing = file.backing,
            Err(_) => unwritten.push(file),
        }
    }
    mappings.extend(unwritten);
    disjoint(mappings, |mapping| mapping.span)
}

/// Sorts by address, and drops what only a damaged file has: empty and overlapping spans.
fn disjoint<T>(mut items: Vec<T>, span: impl Fn(&T) -> Span) -> Vec<T> {
    items.retain(|item| !span(item).is_empty());
    items.sort_by_key(&span);
    items.dedup_by(|next, kept| span(next).start < span(kept).end);
    items
}
