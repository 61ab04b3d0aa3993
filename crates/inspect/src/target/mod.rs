//! A target is the memory and the threads of a process, wherever they come from.
//!
//! ```text
//! process   stopped with ptrace, read with process_vm_readv ─┐   mappings and residency
//! debugger  stopped and read by GDB, over a socket          ─┤ } from /proc
//! core      segments and notes of an ELF file               ─┴─▶ Target
//! ```
//!
//! Nothing here can write to a target.

mod core_file;
mod debugger;
mod machine;
mod mapping;
mod pagemap;
mod pause;
mod process;
mod reader;

use std::cell::Cell;
use std::iter;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub(crate) use self::machine::{Machine, Thread};
pub(crate) use self::mapping::{Backing, Mapping, Module, Permissions, file_name};
pub(crate) use self::pagemap::PageMap;
use self::pause::Pause;
pub(crate) use self::reader::Reader;
use crate::address::{Address, Span, holder};
use crate::elf::ElfFile;
use crate::error::{Error, Result};

/// Where to find a target.
#[derive(Clone, Debug)]
pub enum Source {
    /// A running process.
    Process(u32),
    /// A core file, from the kernel or from gcore.
    Core(PathBuf),
    /// A process that GDB holds stopped. GDB's script serves its memory on our standard input.
    Debugger(u32),
}

impl Source {
    /// A running process stays stopped until [`Target::resume`].
    pub(crate) fn open(&self) -> Result<Target> {
        let mut target = match self {
            Self::Process(pid) => process::attach(*pid),
            Self::Core(path) => core_file::open(path),
            Self::Debugger(pid) => debugger::connect(*pid),
        }?;
        machine::find_i386_thread_pointers(&mut target);
        Ok(target)
    }

    /// Does without the threads, and perhaps the memory, of a process that may not be stopped.
    /// Returns why, if so.
    pub(crate) fn open_or_observe(&self) -> Result<(Target, Option<Error>)> {
        match (self.open(), self) {
            (Err(error @ (Error::Denied { .. } | Error::Traced { .. })), Self::Process(pid)) => {
                Ok((process::observe(*pid)?, Some(error)))
            }
            (target, _) => Ok((target?, None)),
        }
    }
}

/// The bytes of an address space.
trait Memory {
    /// Fills `buffer` up to the first byte that cannot be read, and returns how many came before.
    fn read(&self, address: Address, buffer: &mut [u8]) -> usize;

    /// Where the first bytes at or after `address` lie that a read may get.
    fn next_readable(&self, address: Address) -> Option<Span> {
        Some(address.to(Address(u64::MAX)))
    }
}

/// Which process a target is, or was.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Identity {
    pub pid: Option<u32>,
    pub name: String,
    pub core: Option<String>,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.pid, &self.core) {
            (Some(pid), None) => write!(f, "Process {pid} ({})", self.name),
            (Some(pid), Some(_)) => write!(f, "Core of process {pid} ({})", self.name),
            (None, _) => write!(f, "Core of an unknown process"),
        }
    }
}

pub(crate) struct Target {
    pub identity: Identity,
    pub machine: Machine,
    pub page_size: u64,
    /// Sorted and disjoint.
    pub mappings: Vec<Mapping>,
    pub threads: Vec<Thread>,
    /// The program's first instruction, which tells it from its libraries.
    pub entry: Option<Address>,
    /// Which pages are resident. A core does not say.
    pub pages: Option<PageMap>,
    /// How much of a cut-off core is missing, in words.
    pub cut_off: Option<String>,
    /// The folder that the paths of its mappings start from.
    root: PathBuf,
    memory: Box<dyn Memory>,
    pause: Cell<Option<Pause>>,
}

impl Target {
    /// Lets a process that we stopped run again. It can still be read, but may change.
    pub fn resume(&self) {
        self.pause.take();
    }

    /// The size of a pointer.
    pub fn word_size(&self) -> u64 {
        self.machine.word_size()
    }

    /// Fills `buffer` up to the first byte that cannot be read, and returns how many came before.
    pub fn read(&self, address: Address, buffer: &mut [u8]) -> usize {
        let span = address.span(buffer.len() as u64);
        let anonymous = |mapping: &&Mapping| mapping.is_anonymous() && span.end <= mapping.span.end;
        if span.len() < self.page_size
            || self.mapping(address).filter(anonymous).is_none()
            || self.pages.is_none()
        {
            return self.memory.read(address, &mut buffer[..span.len() as usize]);
        }
        // Reading a page that the process never touched would make the kernel map it.
        let mut done = 0;
        for run in self.populated(span) {
            let (start, end) = ((run.start - address) as usize, (run.end - address) as usize);
            buffer[done..start].fill(0);
            done = start + self.memory.read(run.start, &mut buffer[start..end]);
            if done < end {
                return done;
            }
        }
        buffer[done..].fill(0);
        buffer.len()
    }

    /// The bytes of a small span, if all can be read.
    pub fn bytes(&self, span: Span) -> Option<Vec<u8>> {
        let mut bytes = vec![0; span.len() as usize];
        (self.read(span.start, &mut bytes) == bytes.len()).then_some(bytes)
    }

    /// `N` consecutive words.
    pub fn words<const N: usize>(&self, address: Address) -> Option<[u64; N]> {
        let mut buffer = [[0; 8]; N];
        let bytes = &mut buffer.as_flattened_mut()[..N * self.word_size() as usize];
        (self.read(address, bytes) == bytes.len()).then(|| self.machine.words(bytes))
    }

    pub fn word(&self, address: Address) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }

    pub fn pointer(&self, address: Address) -> Option<Address> {
        self.word(address).map(Address)
    }

    /// A C `int`, which has 32 bits on every machine.
    pub fn int(&self, address: Address) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(address.span(4))?.try_into().ok()?))
    }

    pub fn mapping(&self, address: Address) -> Option<&Mapping> {
        holder(&self.mappings, address, |mapping| mapping.span)
    }

    /// The mappings that overlap `span`.
    pub fn mappings_in(&self, span: Span) -> impl Iterator<Item = &Mapping> {
        let first = self.mappings.partition_point(|mapping| mapping.span.end <= span.start);
        self.mappings[first..].iter().take_while(move |mapping| mapping.span.start < span.end)
    }

    /// Whether all of `span` is mapped.
    pub fn is_mapped(&self, span: Span) -> bool {
        let mapped = self.mappings_in(span).map(|mapping| mapping.span.intersection(span).len());
        mapped.sum::<u64>() == span.len()
    }

    /// The parts of `span` that the process has touched, or that a core holds. No other part can
    /// hold anything that the process wrote.
    pub fn populated(&self, span: Span) -> impl Iterator<Item = Span> {
        let touched = |mapping: &&Mapping| mapping.permissions.read && mapping.is_touched();
        self.mappings_in(span).filter(touched).flat_map(move |mapping| {
            let mut rest = mapping.span.intersection(span);
            iter::from_fn(move || {
                let run = match &self.pages {
                    Some(pages) => pages.first_populated(rest),
                    None => self.memory.next_readable(rest.start)?.intersection(rest),
                };
                rest.start = run.end;
                (!run.is_empty()).then_some(run)
            })
        })
    }

    /// The bytes of `span` that are in RAM, if that is known.
    pub fn resident(&self, span: Span) -> Option<u64> {
        let pages = self.pages.as_ref()?;
        let of_mapping = |mapping: &Mapping| match mapping.span.intersection(span) {
            part if part == mapping.span || mapping.resident == Some(0) => mapping.resident,
            part => Some(pages.resident(part)),
        };
        self.mappings_in(span).map(of_mapping).sum()
    }

    /// The resident set size, if it is known.
    pub fn rss(&self) -> Option<u64> {
        self.resident(Address::NULL.to(Address(u64::MAX)))
    }

    /// The stack that `thread` is on, if that has a mapping of its own. The kernel may have merged
    /// the mapping with others above it.
    pub fn stack(&self, thread: &Thread) -> Option<Span> {
        let mapping =
            self.mapping(thread.stack_pointer?).filter(|mapping| mapping.is_anonymous())?;
        // glibc keeps its record of a thread at the top of the stack. The first thread's stack is
        // the kernel's, and lies above all else.
        match thread.thread_pointer.filter(|&record| mapping.span.contains(record)) {
            Some(record) => Some(mapping.span.start.to((record + 1).align_up(self.page_size))),
            None => {
                let highest = self.mappings.iter().rfind(|mapping| mapping.permissions.write)?;
                (highest.span == mapping.span).then_some(mapping.span)
            }
        }
    }

    /// Whether glibc's record of `thread` is there; it starts with a pointer. gcore writes zeros for
    /// a stack with a guard page inside its mapping, as glibc makes them from 2.42.
    pub fn has_record_of(&self, thread: &Thread) -> bool {
        thread.thread_pointer.and_then(|record| self.word(record)).is_some_and(|word| word != 0)
    }

    /// The program and its libraries, by address.
    pub fn modules(&self) -> Vec<Module<'_>> {
        Module::all(self)
    }

    /// A module's file, unless it has since been removed or replaced.
    pub fn file_of(&self, module: &Module) -> Option<ElfFile> {
        /// Enough for the program headers and the build ID.
        const FINGERPRINT: usize = 1024;
        let file =
            ElfFile::open(&self.root.join(module.path.strip_prefix(Path::new("/")).ok()?)).ok()?;
        let start = &file.bytes[..FINGERPRINT.min(file.bytes.len())];
        // The path of a live process's file changes when that is replaced, so it alone will do.
        let loaded = self.bytes(module.span.start.span(start.len() as u64));
        loaded.map_or(self.identity.core.is_none(), |loaded| loaded == start).then_some(file)
    }

    /// The mappings that hold initialised variables, such as an allocator's own state.
    pub fn data_mappings(&self) -> Vec<&Mapping> {
        let modules = self.modules();
        let is_data = |pair: &&[Mapping; 2]| match pair {
            [_, mapping] if !mapping.permissions.write => false,
            // gcore writes the names of the files last, so a cut loses them. Data follows RELRO.
            [before, mapping] if modules.is_empty() => {
                before.span.end == mapping.span.start
                    && before.permissions.read
                    && !before.permissions.write
            }
            [_, mapping] => holder(&modules, mapping.span.start, |module| module.span).is_some(),
        };
        self.mappings.array_windows().filter(is_data).map(|[_, mapping]| mapping).collect()
    }
}
