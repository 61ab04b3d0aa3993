//! `summary`: why is RSS this high?

mod holes;
mod remarks;
mod tally;

use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use clearheap_text::{BOLD, Blank, Bytes, DIM, Number, Table, count, paragraph};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use self::holes::{Fragmentation, Holes};
use self::tally::{Amount, ByUsage, Tally};
use crate::address::Span;
use crate::heap::{Arena, Chunk, Depth, Findings, Heap, Mallinfo, Usage};

#[derive(Clone, Serialize)]
pub struct Summary {
    /// This and the other figures about residency are unknown for a core.
    rss: Option<u64>,
    bytes: ByUsage,
    resident: Option<ByUsage>,
    given_back: Option<u64>,
    outside_heap: Option<u64>,
    /// For a core, the most that it can be.
    trimmable: u64,
    blocks_in_use: u64,
    blocks_cached: u64,
    sizes: Vec<SizeClass>,
    fragmentation: Fragmentation,
    pub arenas: Vec<ArenaSummary>,
    pub mapped: Mapped,
    remarks: Vec<String>,
    mallinfo: Option<Mallinfo>,
}

/// The blocks in use that have one usable size.
#[derive(Clone, Serialize)]
struct SizeClass {
    size: u64,
    count: u64,
    bytes: u64,
}

#[derive(Clone, Serialize)]
pub struct ArenaSummary {
    #[serde(flatten)]
    pub arena: Arena,
    pub regions: Vec<Span>,
    pub bytes: ByUsage,
    pub resident: Option<ByUsage>,
    pub top: u64,
    #[serde(serialize_with = "symbols")]
    map: Vec<(char, Usage)>,
}

#[derive(Clone, Serialize)]
pub struct Mapped {
    pub count: u64,
    pub bytes: u64,
    pub resident: Option<u64>,
}

impl Mapped {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let (bytes, chunks) = (Bytes(self.bytes), count(self.count, "mapped chunk"));
        writeln!(out, "Besides the arenas, the heap has {bytes} in {chunks}.")
    }
}

/// A line of the table of where the bytes are.
#[derive(Serialize)]
pub struct Line {
    name: &'static str,
    bytes: u64,
    meaning: String,
    role: Role,
    /// The name of its colour on the page.
    colour: &'static str,
    #[serde(skip)]
    style: Style,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Part,
    Total,
    /// Memory that is not resident, and so no part of the total.
    Aside,
}

impl Line {
    fn new(
        role: Role,
        name: &'static str,
        colour: &'static str,
        bytes: u64,
        meaning: &str,
    ) -> Self {
        let style = if role == Role::Total { BOLD } else { Style::new() };
        Self { name, bytes, meaning: meaning.into(), role, colour, style }
    }

    fn of(usage: Usage, name: &'static str, bytes: u64, meaning: &str) -> Self {
        Self { style: usage.style(), ..Self::new(Role::Part, name, usage.name(), bytes, meaning) }
    }
}

/// Counts blocks by usable size.
struct Sizes {
    small: Vec<u64>,
    large: FxHashMap<u64, u64>,
}

impl Sizes {
    #[inline]
    fn add(&mut self, size: u64) {
        match self.small.get_mut(size as usize) {
            Some(count) => *count += 1,
            None => *self.large.entry(size).or_default() += 1,
        }
    }

    fn heaviest(self) -> Vec<SizeClass> {
        const SHOWN: usize = 8;
        let used = (0..).zip(self.small).filter(|&(_, count)| count > 0).chain(self.large);
        let mut sizes: Vec<_> =
            used.map(|(size, count)| SizeClass { size, count, bytes: size * count }).collect();
        sizes.sort_by_key(|class| (Reverse(class.bytes), class.size));
        sizes.truncate(SHOWN);
        sizes
    }
}

impl Summary {
    pub fn gather(heap: &Heap) -> (Self, Findings) {
        Self::gather_with(heap, Depth::Headers, |_| ())
    }

    /// `also` sees each chunk too.
    pub fn gather_with(
        heap: &Heap,
        depth: Depth,
        mut also: impl FnMut(&Chunk),
    ) -> (Self, Findings) {
        let (mut tally, mut holes) = (Tally::new(heap), Holes::new(heap));
        let mut sizes = Sizes { small: vec![0; 4096], large: FxHashMap::default() };
        let mut chunks = [0; 5];
        let findings = heap.walk(depth, |chunk| {
            tally.add(chunk);
            holes.add(chunk);
            chunks[chunk.state.usage() as usize] += 1;
            if chunk.state.usage() == Usage::InUse {
                sizes.add(chunk.block.len());
            }
            also(chunk);
        });
        holes.close();

        let maps = tally.finish();
        let all = Amount::sum(maps.iter().flatten());
        let rss = heap.target.rss();
        let regions = |arena| {
            heap.regions
                .iter()
                .filter(move |region| region.arena == arena)
                .map(|region| region.span)
        };
        let arena = |(index, arena): (usize, &Arena)| {
            let Amount { bytes, resident } = Amount::sum(&maps[index]);
            ArenaSummary {
                arena: arena.clone(),
                regions: regions(Some(index)).collect(),
                bytes,
                resident: rss.and(Some(resident)),
                top: holes.tops[index],
                map: maps[index].iter().map(Amount::symbol).collect(),
            }
        };
        let arenas: Vec<_> = heap.arenas.iter().enumerate().map(arena).collect();
        let mapped = Amount::sum(&maps[arenas.len()]);
        let below_tops: u64 = arenas.iter().map(|arena| arena.bytes.total() - arena.top).sum();
        let ratio = holes.fragmentation.bytes as f64 / below_tops.max(1) as f64;

        // Most of a page map is never touched, so only what is resident of the records counts.
        let records =
            heap.bookkeeping.iter().filter_map(|&span| heap.target.resident(span)).sum::<u64>();
        let [bytes, resident] = [all.bytes, all.resident]
            .map(|sum| ByUsage { overhead: sum.overhead + records, ..sum });
        let mut summary = Self {
            rss,
            bytes,
            resident: rss.and(Some(resident)),
            given_back: rss.and(Some(all.given_back())),
            outside_heap: rss.map(|rss| rss.saturating_sub(resident.total())),
            trimmable: holes.trimmable,
            blocks_in_use: chunks[Usage::InUse as usize],
            blocks_cached: chunks[Usage::Cached as usize],
            sizes: sizes.heaviest(),
            fragmentation: Fragmentation { ratio, ..holes.fragmentation },
            arenas,
            mapped: Mapped {
                count: regions(None).count() as u64,
                bytes: mapped.bytes.total(),
                resident: rss.and(Some(mapped.resident.total())),
            },
            remarks: Vec::new(),
            mallinfo: findings.mallinfo,
        };
        summary.remarks = remarks::of(&summary, heap.allocator(), &holes.pins);
        (summary, findings)
    }

    /// RSS, or for a core the size of the heap.
    fn total(&self) -> u64 {
        self.rss.unwrap_or(self.bytes.total())
    }

    /// The parts of the total, the total, and then what is not resident.
    pub fn lines(&self) -> Vec<Line> {
        let shown = self.resident.unwrap_or(self.bytes);
        let (free, cached) = (
            if self.rss.is_some() { "free but resident" } else { "free" },
            count(self.blocks_cached, "block"),
        );
        let mut lines = vec![
            Line::of(Usage::InUse, "in use", shown.in_use, &count(self.blocks_in_use, "block")),
            Line::of(
                Usage::Cached,
                "cached",
                shown.cached,
                &format!("{cached}, freed and kept for quick reuse"),
            ),
            Line::of(Usage::Free, free, shown.free, "malloc can use it again; the system cannot"),
            Line::of(
                Usage::Overhead,
                "overhead",
                shown.overhead,
                "headers and malloc's own records",
            ),
        ];
        if shown.unknown > 0 {
            lines.push(Line::of(
                Usage::Unknown,
                "unknown",
                shown.unknown,
                "damaged, unreadable, or taken with sbrk",
            ));
        }
        let (Some(outside), Some(given_back)) = (self.outside_heap, self.given_back) else {
            lines.push(Line::new(
                Role::Total,
                "heap",
                "",
                self.total(),
                "a core does not say what was resident",
            ));
            return lines;
        };
        lines.push(Line::new(
            Role::Part,
            "outside the heap",
            "outside",
            outside,
            "code, globals, stacks and other mappings",
        ));
        lines.push(Line::new(Role::Total, "RSS", "", self.total(), ""));
        lines.push(Line::new(
            Role::Aside,
            "given back",
            "given-back",
            given_back,
            "free, and not resident",
        ));
        if let absent @ 1.. = (self.bytes - shown).in_use {
            lines.push(Line::new(
                Role::Aside,
                "untouched",
                "untouched",
                absent,
                "more in use, but never written to, or swapped out",
            ));
        }
        lines
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut table = Table::new(["", ">", ">", "", ""]);
        for Line { name, bytes, meaning, role, style, .. } in self.lines() {
            let share = (role == Role::Part).then(|| percent(bytes, self.total()));
            let cells = (12.0 * bytes as f64 / self.total().max(bytes).max(1) as f64).round();
            let bar = (role == Role::Part).then(|| "█".repeat(cells as usize));
            table.styled_row(style, [&name, &Bytes(bytes), &Blank(share), &Blank(bar), &meaning]);
        }
        table.write(out)?;
        for remark in &self.remarks {
            writeln!(out)?;
            paragraph(out, remark)?;
        }
        self.write_sizes(out)?;
        self.write_maps(out)
    }

    fn write_sizes(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.sizes.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{BOLD}The sizes that weigh most{BOLD:#}")?;
        let mut table = Table::new([">usable bytes", ">blocks", ">total", ">share"]);
        for class in &self.sizes {
            let share = percent(class.bytes, self.bytes.in_use);
            table.row([&Number(class.size), &Number(class.count), &Bytes(class.bytes), &share]);
        }
        table.write(out)
    }

    fn write_maps(&self, out: &mut dyn Write) -> io::Result<()> {
        let used = || self.arenas.iter().enumerate().filter(|(_, arena)| !arena.map.is_empty());
        if used().next().is_some() {
            writeln!(out, "\n{BOLD}Arenas{BOLD:#}, from low addresses to high")?;
            let width = (self.arenas.len() - 1).to_string().len();
            for (index, arena) in used() {
                write!(out, "  {index:>width$}  {:>8}  |", Bytes(arena.bytes.total()))?;
                for cells in arena.map.chunk_by(|a, b| a.1 == b.1) {
                    let (style, symbols) =
                        (cells[0].1.style(), String::from_iter(cells.iter().map(|cell| cell.0)));
                    write!(out, "{style}{symbols}{style:#}")?;
                }
                let resident =
                    arena.resident.map(|bytes| format!("  {} resident", Bytes(bytes.total())));
                writeln!(out, "|{}", Blank(resident))?;
            }
            let blank = if self.rss.is_some() { "   blank: given back" } else { "" };
            writeln!(
                out,
                "  {DIM}▁▄█ share in use   c cached   · free   o overhead{blank}{DIM:#}\n"
            )?;
            writeln!(out, "Fragmentation: {}.", self.fragmentation)?;
        }
        self.mapped.write(out)
    }
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn symbols<S: Serializer>(map: &[(char, Usage)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_iter(map.iter().map(|cell| cell.0)))
}
