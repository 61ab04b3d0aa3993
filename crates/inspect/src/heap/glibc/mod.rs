//! Stock glibc's heap, found without symbols and without a version number.
//!
//! Distributions backport changes, so each feature is read off the memory itself:
//!
//! | What | How it is found | In |
//! |---|---|---|
//! | `main_arena`, and its layout | by its last bin, which is always empty, and its `next` | `state` |
//! | `mp_`, and its layout | by `sbrk_base` and the counters before it | `state` |
//! | regions | from `sbrk_base`, and from each other arena's top | `regions` |
//! | mapped chunks | by their headers, until they add up to `mp_`'s totals | `mapped` |
//! | tcaches, and their layout | at one offset from each thread pointer; by their size | `tcache` |
//! | safe-linking | by which reading of the first links makes sense | `lists` |

mod format;
mod links;
mod lists;
mod mapped;
mod regions;
mod state;
mod tcache;
mod walk;

use self::format::Format;
use self::mapped::MappedChunk;
use self::regions::ArenaRegion;
use self::state::{ArenaState, Parameters};
use self::tcache::Tcache;
use super::{Arena, Findings, Heap, Region, Walker};
use crate::address::{Address, Span, holder};
use crate::error::{Error, Result};
use crate::target::Target;

/// What a region is made of.
enum Part {
    Arena(ArenaRegion),
    Mapped(MappedChunk),
}

impl Part {
    fn region(&self) -> Region {
        match self {
            Self::Arena(region) => Region { span: region.span, arena: Some(region.arena) },
            Self::Mapped(chunk) => Region { span: chunk.mapping, arena: None },
        }
    }

    fn span(&self) -> Span {
        self.region().span
    }
}

pub(super) struct Glibc {
    format: Format,
    /// Empty if a cut-off core lacks them.
    arenas: Vec<ArenaState>,
    parameters: Parameters,
    /// One for each of the heap's regions.
    parts: Vec<Part>,
    tcaches: Vec<Tcache>,
    /// What was wrong or missing before any walk.
    findings: Findings,
}

pub(super) fn open(target: &Target) -> Result<Heap<'_>> {
    let glibc = match (Glibc::find(target), &target.cut_off) {
        (Err(_), Some(cut_off)) => {
            Glibc::salvage(target).ok_or_else(|| Error::CutOff(cut_off.clone()))?
        }
        (found, _) => found?,
    };
    let mut arenas: Vec<_> = glibc.arenas.iter().map(ArenaState::describe).collect();
    if arenas.is_empty() {
        arenas.push(Arena { address: None, threads: None, locked: false });
    }
    Ok(Heap {
        target,
        arenas,
        regions: glibc.parts.iter().map(Part::region).collect(),
        bookkeeping: Vec::from_iter(glibc.arenas.first().map(|main| main.span)),
        others: Vec::new(),
        walker: Walker::Glibc(glibc),
    })
}

impl Glibc {
    fn find(target: &Target) -> Result<Self> {
        let mut findings = Findings::default();
        let (format, arenas, parameters) = state::find(target, &mut findings)?;
        let mut glibc =
            Self { format, arenas, parameters, parts: Vec::new(), tcaches: Vec::new(), findings };
        let regions =
            regions::find(target, format, &glibc.arenas, &parameters, &mut glibc.findings);
        glibc.add_parts(regions.into_iter().map(Part::Arena));
        let taken: Vec<_> = glibc.parts.iter().map(Part::span).collect();
        let mapped = mapped::find(target, format, &parameters, &taken, &mut glibc.findings);
        glibc.add_parts(mapped.into_iter().map(Part::Mapped));
        glibc.tcaches = tcache::find(target, &mut glibc);
        Ok(glibc)
    }

    /// The kernel writes a core by address, so a cut takes libc's variables before the main heap.
    fn salvage(target: &Target) -> Option<Self> {
        let format = Format::new(target.word_size(), 16);
        let region = regions::salvage(target, format)?;
        let unchecked = vec![
            "malloc's own state is missing, so only the main arena is shown, and its cached chunks count as in use"
                .to_owned(),
        ];
        Some(Self {
            format,
            arenas: Vec::new(),
            parameters: Parameters::default(),
            parts: vec![Part::Arena(region)],
            tcaches: Vec::new(),
            findings: Findings { unchecked, ..Findings::default() },
        })
    }

    fn add_parts(&mut self, parts: impl Iterator<Item = Part>) {
        self.parts.extend(parts);
        self.findings.put_in_order(&mut self.parts, Part::span);
    }

    fn part(&self, address: Address) -> Option<&Part> {
        holder(&self.parts, address, Part::span)
    }

    fn arena_regions(&self) -> impl Iterator<Item = &ArenaRegion> {
        self.parts.iter().filter_map(|part| match part {
            Part::Arena(region) => Some(region),
            Part::Mapped(_) => None,
        })
    }
}
