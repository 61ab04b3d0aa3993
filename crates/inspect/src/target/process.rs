//! A live process, as `/proc` describes it.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use clearheap_text::printable;

use super::mapping::{file_name, is_libc};
use super::pause::Pause;
use super::{Identity, Machine, Mapping, Memory, PageMap, Target, Thread};
use crate::address::Address;
use crate::elf::ElfFile;
use crate::error::{Error, Result};

/// Stops a process, outside malloc if it can.
pub(super) fn attach(pid: u32) -> Result<Target> {
    let process = Process::find(pid)?;
    let is_allocator = |mapping: &&Mapping| {
        let named = |path| is_libc(path) || file_name(path).starts_with("libclearheap");
        mapping.permissions.execute && mapping.path().is_some_and(named)
    };
    let allocator_code =
        process.mappings("maps")?.iter().filter(is_allocator).map(|m| m.span).collect();
    let (pause, threads) = Pause::begin(pid, process.machine, allocator_code)
        .map_err(|cause| process.task.explain(cause))?;
    let target = process.describe(threads, Box::new(process.task))?;
    target.pause.set(Some(pause));
    Ok(target)
}

/// Describes a process without stopping it.
pub(super) fn observe(pid: u32) -> Result<Target> {
    let process = Process::find(pid)?;
    process.describe(Vec::new(), Box::new(process.task))
}

/// A thread of a process, by its folder in `/proc`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Task {
    pid: u32,
    pub id: u32,
}

impl Task {
    /// The threads of `pid` that have not exited, each with whether it sleeps in a system call.
    pub fn all(pid: u32) -> io::Result<Vec<(Self, bool)>> {
        let living = |entry: io::Result<fs::DirEntry>| {
            let task = Self { pid, id: entry.ok()?.file_name().to_str()?.parse().ok()? };
            Some((task, task.sleeps()?))
        };
        Ok(fs::read_dir(format!("/proc/{pid}/task"))?.filter_map(living).collect())
    }

    /// Whether it is waiting or stopped rather than running. `None` if it has exited.
    pub fn sleeps(self) -> Option<bool> {
        let stat = fs::read(self.path("stat")).ok()?;
        // The state follows the name, which may itself hold parentheses.
        match stat.get(memchr::memrchr(b')', &stat)? + 2)? {
            b'Z' | b'X' => None,
            state => Some(!b"RD".contains(state)),
        }
    }

    fn path(self, file: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{file}", self.pid, self.id).into()
    }

    /// Finds out why the kernel refused.
    fn explain(self, cause: io::Error) -> Error {
        let pid = self.pid;
        match cause.kind() {
            ErrorKind::PermissionDenied => {}
            ErrorKind::NotFound => return Error::NoMemory(pid),
            _ => return Error::Io { action: "read the process", cause },
        }
        let status = String::from_utf8_lossy(&fs::read(self.path("status")).unwrap_or_default())
            .into_owned();
        let tracer =
            status.lines().find_map(|line| line.strip_prefix("TracerPid:")?.trim().parse().ok());
        if let Some(tracer @ 1..) = tracer {
            return Error::Traced { pid, tracer };
        }
        let me = rustix::process::geteuid();
        let mine = fs::metadata(self.path("mem")).is_ok_and(|file| file.uid() == me.as_raw());
        let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let remedy = match yama.trim() {
            "3" => {
                "kernel.yama.ptrace_scope is 3, which forbids it to everybody; inspect a core instead"
            }
            _ if me.is_root() => {
                "root needs CAP_SYS_PTRACE, which containers drop (docker run --cap-add SYS_PTRACE)"
            }
            _ if !mine => {
                "it is another user's, or not dumpable; run as root, or with CAP_SYS_PTRACE"
            }
            "1" | "2" => {
                "Yama forbids it; run as root or with CAP_SYS_PTRACE, set kernel.yama.ptrace_scope \
                 to 0, or start the program with `clearheap gdb`"
            }
            _ => {
                "it has privileges that you lack, or a security policy forbids ptrace; run as root"
            }
        };
        Error::Denied { pid, remedy }
    }
}

impl Memory for Task {
    fn read(&self, address: Address, buffer: &mut [u8]) -> usize {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address.0 as *mut _, iov_len: buffer.len() };
        // SAFETY: the kernel writes only to `local`, which is `buffer`.
        let read = unsafe { libc::process_vm_readv(self.id as i32, &local, 1, &remote, 1, 0) };
        read.try_into().unwrap_or(0)
    }
}

pub(super) struct Process {
    /// Any living thread. The first one loses its view of memory if it exits before the others.
    task: Task,
    machine: Machine,
}

impl Process {
    pub fn find(pid: u32) -> Result<Self> {
        let tasks = Task::all(pid).map_err(|_| Error::NoProcess(pid))?;
        let &(task, _) = tasks.first().ok_or(Error::NoMemory(pid))?;
        let program = ElfFile::open(&task.path("exe")).map_err(|error| match error {
            Error::File { cause, .. } => task.explain(cause),
            other => other,
        })?;
        Ok(Self { task, machine: Machine::of(&program)? })
    }

    fn mappings(&self, file: &str) -> Result<Vec<Mapping>> {
        let text = fs::read(self.task.path(file)).map_err(|cause| self.task.explain(cause))?;
        Ok(Mapping::parse_all(&text))
    }

    /// Reads the rest from `/proc`. Yama does not restrict these files.
    pub fn describe(&self, threads: Vec<Thread>, memory: Box<dyn Memory>) -> Result<Target> {
        let task = self.task;
        let mappings = self.mappings("smaps")?;
        let page_size = rustix::param::page_size() as u64;
        let pagemap = File::open(task.path("pagemap")).map_err(|cause| task.explain(cause))?;
        let forked = mappings.iter().any(|mapping| mapping.is_anonymous() && mapping.shared > 0);
        let auxv = fs::read(task.path("auxv")).map_err(|cause| task.explain(cause))?;
        let name = fs::read(format!("/proc/{}/comm", task.pid)).unwrap_or_default();
        Ok(Target {
            identity: Identity {
                pid: Some(task.pid),
                name: printable(name.trim_ascii_end()),
                core: None,
            },
            machine: self.machine,
            page_size,
            mappings,
            threads,
            entry: self.machine.auxiliary(&auxv, libc::AT_ENTRY).map(Address),
            pages: Some(PageMap::new(pagemap, page_size, forked)),
            cut_off: None,
            root: task.path("root"),
            memory,
            pause: Cell::new(None),
        })
    }
}
