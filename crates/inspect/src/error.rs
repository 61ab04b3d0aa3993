//! Why a target cannot be read at all. What can be read in part comes with notes instead.

use std::io;
use std::path::PathBuf;

/// The result of opening or reading a target.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A reason to give up.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("process {0} has no memory: it has exited, or is a kernel thread")]
    NoMemory(u32),
    #[error("no permission to read process {pid}: {remedy}")]
    Denied { pid: u32, remedy: &'static str },
    #[error(
        "process {pid} is being traced by process {tracer}, and can have only one tracer; \
         if that is GDB, use the `heap` command of `clearheap gdb`"
    )]
    Traced { pid: u32, tracer: u32 },
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not an ELF file", .0.display())]
    NotElf(PathBuf),
    #[error("{} is not an ELF file: it is compressed; unpack it with {tool}", path.display())]
    Compressed { path: PathBuf, tool: &'static str },
    #[error("{} is a damaged or cut-off ELF file: {cause}", path.display())]
    BadElf { path: PathBuf, cause: object::Error },
    #[error("{} is an ELF file but not a core, so it has no heap", .0.display())]
    NotCore(PathBuf),
    #[error("{} is not linked yet, so nothing in it has an address", .0.display())]
    NotLinked(PathBuf),
    #[error("{} is not for x86-64, i386 or aarch64", .0.display())]
    Machine(PathBuf),
    #[error("the program's malloc comes from {0}; only glibc's and clearheap's can be read")]
    OtherAllocator(String),
    #[error(
        "found no heap: the program uses neither glibc's malloc nor clearheap, \
         or has not loaded it yet"
    )]
    NoHeap,
    #[error("the program does not use clearheap")]
    NoClearheap,
    #[error("the heap has an unknown layout: {0}")]
    UnknownLayout(String),
    #[error("{0}, and malloc's own state is in the missing part")]
    CutOff(String),
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }
}
