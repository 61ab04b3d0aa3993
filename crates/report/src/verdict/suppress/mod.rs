//! Suppressions, in valgrind's format.
//!
//! ```text
//! {
//!    a name
//!    Memcheck:Leak                  the target
//!    match-leak-kinds: possible     only for a leak; a system call has its parameter here
//!    fun:calloc                     patterns for the stack, innermost first
//!    ...
//!    obj:*/libglib-2.0.so*
//! }
//! ```

mod parse;
mod pattern;
mod propose;

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clearheap_wire::check::{Action, LeakKind};

use self::pattern::Pattern;
pub(super) use self::pattern::glob;
pub(super) use self::propose::Proposal;
use super::LeakKinds;
use super::code::Stack;
use super::model::{Crash, Fault, Leak};

/// The entries of any number of files.
#[derive(Default)]
pub struct Suppressions(Vec<Suppression>);

struct Suppression {
    origin: Rc<Origin>,
    target: Target,
    patterns: Vec<Pattern>,
}

/// Which entry a suppression is.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub(super) file: PathBuf,
    pub(super) line: usize,
    pub(super) name: String,
}

/// The findings that a suppression is for.
#[derive(Debug, PartialEq)]
enum Target {
    Leak(LeakKinds),
    Free,
    /// Of this many bytes.
    Access(u64),
    /// By its name. Its parameters have other names here than in valgrind, so any will do.
    SystemCall(String),
}

/// A finding, as suppressions see it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub kind: SubjectKind<'a>,
    pub stack: &'a Stack,
}

#[derive(Clone, Copy)]
pub(super) enum SubjectKind<'a> {
    Leak(LeakKind),
    Free,
    /// Its size, if it was one instruction's.
    Access(Option<u64>),
    SystemCall(&'a str, &'a str),
    Jump,
}

/// Why a file of suppressions cannot be used.
#[derive(Debug)]
pub struct Error {
    file: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, cause) = (self.file.display(), &self.cause);
        match self.line {
            Some(line) => write!(f, "{file}:{line}: {cause}"),
            None => write!(f, "cannot read the suppressions in {file}: {cause}"),
        }
    }
}

impl Suppressions {
    /// Reads all of `files`.
    pub fn read(files: &[PathBuf]) -> Result<Self, Error> {
        let mut all = Vec::new();
        for file in files {
            let error = |line, cause| Error { file: file.clone(), line, cause };
            let bytes = fs::read(file).map_err(|cause| error(None, cause.to_string()))?;
            let entries = parse::entries(Path::new(file), &String::from_utf8_lossy(&bytes));
            all.extend(entries.map_err(|(line, cause)| error(Some(line), cause))?);
        }
        Ok(Self(all))
    }

    /// Adds those for blocks that a language's runtime keeps, and that look like leaks.
    pub fn and_runtimes(mut self) -> Self {
        let entries = parse::entries(Path::new("runtimes.supp"), include_str!("runtimes.supp"));
        self.0.extend(entries.expect("the built-in suppressions are well formed"));
        self
    }

    /// Whether any is for this kind of leak. If none is, such leaks need no names.
    pub fn cover(&self, kind: LeakKind) -> bool {
        self.0.iter().any(|entry| entry.target.takes(SubjectKind::Leak(kind)))
    }

    /// The first that hides `subject`.
    pub(super) fn find(&self, subject: Subject) -> Option<&Rc<Origin>> {
        let mut fitting = self.0.iter().filter(|entry| entry.target.takes(subject.kind));
        let found = fitting.find(|entry| pattern::matches(&entry.patterns, &subject.stack.0));
        found.map(|entry| &entry.origin)
    }
}

impl Target {
    fn takes(&self, subject: SubjectKind) -> bool {
        match (self, subject) {
            (Self::Leak(kinds), SubjectKind::Leak(kind)) => kinds.has(kind),
            (Self::Access(wanted), SubjectKind::Access(size)) => size.is_none_or(|n| n == *wanted),
            (Self::SystemCall(wanted), SubjectKind::SystemCall(name, _)) => wanted == name,
            (Self::Free, SubjectKind::Free) => true,
            _ => false,
        }
    }
}

/// The sizes that `Memcheck:Addr` can have.
const ACCESS_SIZES: [u64; 6] = [1, 2, 4, 8, 16, 32];

impl Fault {
    pub(super) fn subject(&self) -> Subject<'_> {
        let stack = &self.event.stack;
        let kind = match (&self.system_call, self.action) {
            (Some((name, parameter)), _) => SubjectKind::SystemCall(name, parameter),
            (None, Action::Free) => SubjectKind::Free,
            // valgrind sees a call of memcpy as accesses of whatever sizes its own copy makes.
            (None, _) => SubjectKind::Access(
                Some(self.size)
                    .filter(|size| stack.entry().is_none() && ACCESS_SIZES.contains(size)),
            ),
        };
        Subject { kind, stack }
    }
}

impl Leak {
    pub(super) fn subject(&self) -> Subject<'_> {
        Subject { kind: SubjectKind::Leak(self.kind), stack: &self.allocated.stack }
    }
}

impl Crash {
    /// `None` unless the processor refused an address.
    pub(super) fn subject(&self) -> Option<Subject<'_>> {
        let kind = if self.is_jump { SubjectKind::Jump } else { SubjectKind::Access(self.size) };
        self.is_refused_access().then_some(Subject { kind, stack: &self.event.stack })
    }
}
