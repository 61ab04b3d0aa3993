//! The views of `clearheap inspect`.

mod arenas;
mod bins;
mod chunks;
mod cpp_type;
mod dump;
mod leaks;
mod page;
mod row;
mod summary;
mod varint;
mod verify;

use std::io::{self, Write};

use clearheap_text::{BOLD, count};
use serde::Serialize;

use self::arenas::Arenas;
use self::bins::Bins;
use self::chunks::Chunks;
pub use self::chunks::Filter;
use self::leaks::Leaks;
use self::page::Map;
pub(crate) use self::row::Row;
use self::summary::Summary;
use self::verify::Verification;
use crate::Report;
use crate::error::Result;
use crate::heap::{self, Allocator, Damage, Findings, Heap};
use crate::target::{Identity, Machine, Source};

/// A question about a heap.
pub enum View {
    /// Why is RSS this high?
    Summary,
    /// The arenas and their regions.
    Arenas,
    /// The lists of freed chunks.
    Bins,
    /// The chunks, by address.
    Chunks(Filter),
    /// The blocks that nothing points to.
    Leaks,
    /// Is it sound?
    Verify,
}

/// Whether a heap is as its allocator left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// All of it was checked, and nothing is broken.
    Sound,
    /// A header or a link is broken.
    Damaged,
    /// Nothing is broken in what could be read.
    Incomplete,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Summary(Box<Summary>),
    Arenas(Arenas),
    Bins(Bins),
    Chunks(Chunks),
    Leaks(Leaks),
    Verify(Verification),
}

/// The answer to a [`View`].
#[derive(Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    identity: Identity,
    allocator: Allocator,
    machine: Machine,
    #[serde(flatten)]
    answer: Answer,
    damage: Vec<Damage>,
    unchecked: Vec<String>,
    notes: Vec<String>,
    #[serde(skip)]
    page: Option<(Summary, Map)>,
}

impl Inspection {
    /// Reads the heap of `allocator`, or else the one that the program uses. `with_page` gathers
    /// what [`Inspection::write_page`] needs too.
    pub fn new(
        source: &Source,
        allocator: Option<Allocator>,
        view: &View,
        with_page: bool,
    ) -> Result<Self> {
        heap::until_settled(source, || {
            let target = source.open()?;
            let heap = Heap::open(&target, allocator)?;
            let page = with_page.then(|| page::gather(&heap));
            let (answer, findings) = match (view, &page) {
                (View::Summary, Some((summary, _, findings))) => {
                    (Answer::Summary(Box::new(summary.clone())), findings.clone())
                }
                _ => view.gather(&heap)?,
            };
            target.resume();
            let inspection = Self {
                identity: target.identity.clone(),
                allocator: heap.allocator(),
                machine: target.machine,
                answer,
                damage: findings.damage.clone(),
                unchecked: findings.unchecked.clone(),
                notes: heap.notes(),
                page: page.map(|(summary, map, _)| (summary, map)),
            };
            Ok((inspection, heap.doubts(findings)))
        })
    }

    /// Only [`View::Verify`] checks enough to give one.
    pub fn verdict(&self) -> Option<Verdict> {
        match &self.answer {
            Answer::Verify(verification) => Some(verification.verdict),
            _ => None,
        }
    }

    /// Writes an HTML page with the summary and a map of the heap, if that was asked for.
    pub fn write_page(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some((summary, map)) = &self.page else { return Ok(()) };
        page::write(out, &self.title(), summary, map, &self.warnings())
    }

    fn title(&self) -> String {
        format!("{}: {} heap", self.identity, self.allocator.name())
    }
}

impl View {
    fn gather(&self, heap: &Heap) -> Result<(Answer, Findings)> {
        fn wrap<T>(
            (answer, findings): (T, Findings),
            variant: fn(T) -> Answer,
        ) -> (Answer, Findings) {
            (variant(answer), findings)
        }
        Ok(match self {
            Self::Summary => {
                wrap(Summary::gather(heap), |summary| Answer::Summary(Box::new(summary)))
            }
            Self::Arenas => wrap(Arenas::gather(heap), Answer::Arenas),
            Self::Bins => wrap(Bins::gather(heap), Answer::Bins),
            Self::Chunks(filter) => wrap(Chunks::gather(heap, filter)?, Answer::Chunks),
            Self::Leaks => wrap(Leaks::gather(heap), Answer::Leaks),
            Self::Verify => wrap(Verification::gather(heap), Answer::Verify),
        })
    }
}

impl Report for Inspection {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{BOLD}{}{BOLD:#}\n", self.title())?;
        match &self.answer {
            Answer::Summary(summary) => summary.write(out),
            Answer::Arenas(arenas) => arenas.write(out),
            Answer::Bins(bins) => bins.write(out),
            Answer::Chunks(chunks) => chunks.write(out),
            Answer::Leaks(leaks) => leaks.write(out),
            Answer::Verify(verification) => verification.write(out, &self.damage),
        }
    }

    fn warnings(&self) -> Vec<String> {
        /// A cut-off core can leave thousands of lists unfinished.
        const SHOWN: usize = 5;
        let damage = self.damage.first().filter(|_| self.verdict().is_none()).map(Damage::warning);
        let more = self.unchecked.len().saturating_sub(SHOWN) as u64;
        let more = (more > 0)
            .then(|| format!("{} could not be checked either", count(more, "other part")));
        let unchecked = self.unchecked.iter().take(SHOWN).cloned().chain(more);
        self.notes.iter().cloned().chain(damage).chain(unchecked).collect()
    }
}
