//! A summary as text, and the lines that the page shares with it.

use std::io::{self, Write};

use anstyle::Style;
use clearheap_text::{BOLD, Blank, Bytes, DIM, Number, Table, count, paragraph};
use serde::Serialize;

use super::{Mapped, Summary};
use crate::heap::Usage;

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
    fn new(role: Role, name: &'static str, colour: &'static str, bytes: u64) -> Self {
        let style = if role == Role::Total { BOLD } else { Style::new() };
        Self { name, bytes, meaning: String::new(), role, colour, style }
    }

    fn of(usage: Usage, name: &'static str, bytes: u64) -> Self {
        Self { style: usage.style(), ..Self::new(Role::Part, name, usage.name(), bytes) }
    }

    fn means(self, meaning: impl Into<String>) -> Self {
        Self { meaning: meaning.into(), ..self }
    }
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

impl Summary {
    /// The parts of the total, the total, and then what is not resident.
    pub fn lines(&self) -> Vec<Line> {
        let shown = self.resident.unwrap_or(self.bytes);
        let free = if self.rss.is_some() { "free but resident" } else { "free" };
        let cached = count(self.blocks_cached, "block");
        let mut lines = vec![
            Line::of(Usage::InUse, "in use", shown.in_use)
                .means(count(self.blocks_in_use, "block")),
            Line::of(Usage::Cached, "cached", shown.cached)
                .means(format!("{cached}, freed and kept for quick reuse")),
            Line::of(Usage::Free, free, shown.free)
                .means("malloc can use it again; the system cannot"),
            Line::of(Usage::Overhead, "overhead", shown.overhead)
                .means("headers and malloc's own records"),
        ];
        if shown.unknown > 0 {
            let unknown = Line::of(Usage::Unknown, "unknown", shown.unknown);
            lines.push(unknown.means("damaged, unreadable, or taken with sbrk"));
        }
        let (Some(outside), Some(given_back)) = (self.outside_heap, self.given_back) else {
            let total = Line::new(Role::Total, "heap", "", self.total());
            lines.push(total.means("a core does not say what was resident"));
            return lines;
        };
        lines.extend([
            Line::new(Role::Part, "outside the heap", "outside", outside)
                .means("code, globals, stacks and other mappings"),
            Line::new(Role::Total, "RSS", "", self.total()),
            Line::new(Role::Aside, "given back", "given-back", given_back)
                .means("free, and not resident"),
        ]);
        if let absent @ 1.. = (self.bytes - shown).in_use {
            let untouched = Line::new(Role::Aside, "untouched", "untouched", absent);
            lines.push(untouched.means("more in use, but never written to, or swapped out"));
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
