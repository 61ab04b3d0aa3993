//! One model of a heap, whichever allocator made it.
//!
//! ```text
//!  heap ─┬─ arena ── regions:  | bookkeeping | chunk | chunk | slot slot slot | chunk | top |
//!        └─ mapped chunks, each a region of its own
//! ```
//!
//! Opening a heap finds its arenas and regions, which is quick. A walk then streams every chunk in
//! address order and keeps none. Nothing that is read is trusted: each step either moves on or
//! ends a list, so no damage can make a walk hang.

mod chunk;
mod clearheap;
mod findings;
mod glibc;
mod marks;

use serde::Serialize;

pub use self::chunk::State;
pub(crate) use self::chunk::{Chunk, SizeWord, Usage};
use self::clearheap::Clearheap;
pub(crate) use self::findings::{Bin, Cause, Damage, Findings, Mallinfo, Owner};
use self::glibc::Glibc;
use crate::address::{Address, Span};
use crate::error::{Error, Result};
use crate::target::{Source, Target};

/// Whose heap it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Allocator {
    /// This project's.
    Clearheap,
    /// The C library's own malloc.
    Glibc,
}

impl Allocator {
    /// Its name in all output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clearheap => "clearheap",
            Self::Glibc => "glibc",
        }
    }
}

/// How much a walk follows. Each link costs far more than a header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// Only the lists that tell cached chunks from those in use.
    Headers,
    /// Every list.
    Links,
    /// Also the allocator's own totals and bitmaps, where it has any.
    Records,
}

#[derive(Clone, Serialize)]
pub(crate) struct Arena {
    /// Of its own record. A cut-off core may lack that.
    pub address: Option<Address>,
    /// The threads that use it, where the allocator counts them.
    pub threads: Option<u64>,
    /// A thread was working in it.
    pub locked: bool,
}

/// Contiguous memory of the heap.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub span: Span,
    /// An index into the arenas, or `None` for a mapped chunk.
    pub arena: Option<usize>,
}

pub(crate) struct Heap<'target> {
    pub target: &'target Target,
    /// The main arena is the first.
    pub arenas: Vec<Arena>,
    /// Sorted and disjoint.
    pub regions: Vec<Region>,
    /// The allocator's own records outside the regions.
    pub bookkeeping: Vec<Span>,
    /// Other heaps of the process, in words.
    others: Vec<String>,
    walker: Walker,
}

enum Walker {
    Clearheap(Clearheap),
    Glibc(Glibc),
}

impl<'target> Heap<'target> {
    /// Finds the heap of `allocator`, or else the one that the program uses.
    pub fn open(target: &'target Target, allocator: Option<Allocator>) -> Result<Self> {
        let is_used =
            |heap: &Result<Self>| heap.as_ref().is_ok_and(|heap| !heap.regions.is_empty());
        if allocator == Some(Allocator::Glibc) {
            return glibc::open(target);
        }
        match (clearheap::open(target), allocator) {
            (ours, Some(_)) => ours.unwrap_or(Err(Error::NoClearheap)),
            (Some(ours), None) => {
                // Under `GlobalAlloc`, C code still calls glibc's malloc.
                let theirs = glibc::open(target);
                if !is_used(&theirs) {
                    return ours;
                }
                if ours.is_ok() && !is_used(&ours) {
                    return theirs;
                }
                let mut ours = ours?;
                ours.others.push("glibc's malloc is in use too, which --heap glibc shows".into());
                Ok(ours)
            }
            (None, None) => {
                let heap = glibc::open(target);
                let other = (!is_used(&heap)).then(|| other_malloc(target)).flatten();
                other.map_or(heap, |library| Err(Error::OtherAllocator(library)))
            }
        }
    }

    pub fn allocator(&self) -> Allocator {
        match self.walker {
            Walker::Clearheap(_) => Allocator::Clearheap,
            Walker::Glibc(_) => Allocator::Glibc,
        }
    }

    /// Gives `visit` every chunk, by address.
    pub fn walk(&self, depth: Depth, visit: impl FnMut(&Chunk)) -> Findings {
        let mut findings = match &self.walker {
            Walker::Clearheap(clearheap) => clearheap.walk(self, depth, visit),
            Walker::Glibc(glibc) => glibc.walk(self.target, depth, visit),
        };
        findings.damage.sort_by_key(|damage| (damage.cause, damage.address));
        findings.damage.dedup_by_key(|damage| damage.address);
        findings
    }

    pub fn doubts(&self, findings: Findings) -> Doubts {
        let Findings { damage, unchecked, .. } = findings;
        Doubts { damage: damage.into_iter().next(), unchecked, locked: self.locked().collect() }
    }

    fn locked(&self) -> impl Iterator<Item = usize> {
        (0..self.arenas.len()).filter(|&index| self.arenas[index].locked)
    }

    /// What a reader of any view should know, in sentences without their full stops.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.target.cut_off.iter().chain(&self.others).cloned());
        for index in self.locked() {
            notes.push(format!(
                "a thread was stopped inside malloc, so arena {index} may be half changed"
            ));
        }
        if self.allocator() == Allocator::Glibc
            && let Some(library) = other_malloc(self.target)
        {
            notes.push(format!("{library} has a malloc too; this is glibc's heap only"));
        }
        notes
    }
}

/// What would be seen of a thread that was stopped in the middle of a change to the heap.
#[derive(Default, PartialEq)]
pub(crate) struct Doubts {
    damage: Option<Damage>,
    unchecked: Vec<String>,
    locked: Vec<usize>,
}

/// Repeats a reading of a running process until it raises no doubts, or the same ones twice.
pub(crate) fn until_settled<T>(
    source: &Source,
    mut read: impl FnMut() -> Result<(T, Doubts)>,
) -> Result<T> {
    const READINGS: usize = 8;
    let (mut result, mut doubts) = read()?;
    let mut earlier = Doubts::default();
    for _ in 1..READINGS {
        if !matches!(source, Source::Process(_)) || doubts == earlier || doubts == Doubts::default()
        {
            break;
        }
        // Time for the thread to finish what it was doing.
        std::thread::sleep(std::time::Duration::from_millis(5));
        earlier = doubts;
        (result, doubts) = read()?;
    }
    Ok(result)
}

/// The name of a module other than glibc's that exports `malloc`.
fn other_malloc(target: &Target) -> Option<String> {
    // Up to 2.31 the loader exports a malloc of its own, for its first steps.
    let is_glibc = |name: &str| name.starts_with("ld-linux") || name.starts_with("ld-2.");
    let exports_malloc = |module: &_| {
        let file = target.file_of(module);
        file.is_some_and(|file| file.parse().is_ok_and(|binary| binary.exports("malloc")))
    };
    let mut modules = target.modules();
    modules.retain(|module| !module.is_libc() && !is_glibc(&module.name()));
    modules.iter().find(|module| exports_malloc(module)).map(|module| module.name())
}
