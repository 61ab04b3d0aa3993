//! The address space of a process, drawn from top to bottom.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use clearheap_text::{BOLD, Blank, Bytes, DIM, Table, count, paragraph};
use serde::Serialize;

use super::areas::{self, Area, Purpose};
use super::file::Named;
use crate::address::Span;
use crate::heap::Heap;
use crate::target::{Identity, Target};

#[derive(Serialize)]
pub struct ProcessLayout {
    #[serde(flatten)]
    identity: Identity,
    rss: Option<u64>,
    /// The highest first.
    areas: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    purpose: Purpose,
    #[serde(flatten)]
    span: Span,
    size: u64,
    resident: Option<u64>,
    permissions: String,
    /// The program's own, the highest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    symbols: Vec<Named>,
}

impl ProcessLayout {
    pub fn new(target: &Target, heap: Option<&Heap>, with_symbols: bool) -> Self {
        let mut symbols =
            with_symbols.then(|| program_symbols(target)).flatten().unwrap_or_default();
        let entry = |Area { span, permissions, purpose }| Entry {
            purpose,
            span,
            size: span.len(),
            resident: target.resident(span),
            permissions: permissions.to_string(),
            symbols: symbols
                .drain(symbols.partition_point(|s| s.address < span.start)..)
                .rev()
                .collect(),
        };
        let areas = areas::all(target, heap).into_iter().rev().map(entry).collect();
        Self { identity: target.identity.clone(), rss: target.rss(), areas }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let rss = self.rss.map(|rss| format!(": RSS {}", Bytes(rss)));
        writeln!(out, "{BOLD}{}{}{BOLD:#}\n", self.identity, Blank(rss))?;
        let mut table = Table::new([">from", "", "", ">size", ">resident", "permissions", ""]);
        for island in self.areas.chunk_by(|upper, lower| lower.span.end == upper.span.start) {
            let rows: Vec<_> = island.chunk_by(share_a_row).collect();
            for (index, entries) in rows.iter().enumerate() {
                let edge = match (index == 0, index + 1 == rows.len()) {
                    (true, true) => '╶',
                    (true, false) => '┌',
                    (false, false) => '├',
                    (false, true) => '└',
                };
                add_row(&mut table, edge, entries);
            }
        }
        table.write(out)?;
        writeln!(
            out,
            "\n{DIM}High addresses come first. A bracket joins areas with no gap between them.{DIM:#}"
        )?;
        self.rss.map_or(Ok(()), |_| paragraph(out, &self.totals()))
    }

    /// What is resident of each kind of area, the most first.
    fn totals(&self) -> String {
        let mut totals = BTreeMap::<_, u64>::new();
        for Entry { purpose, resident, .. } in &self.areas {
            let kind = match purpose {
                _ if purpose.owner().is_some_and(|owner| owner.library) => "libraries",
                Purpose::MappedChunk | Purpose::Bookkeeping => "heap",
                Purpose::Stack { .. } => "stacks",
                Purpose::File { .. } => "files",
                _ => purpose.label().0,
            };
            *totals.entry(kind).or_default() += resident.unwrap_or(0);
        }
        let mut totals = Vec::from_iter(totals.into_iter().filter(|&(_, bytes)| bytes > 0));
        totals.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let parts = totals.into_iter().map(|(kind, bytes)| format!("{kind} {}", Bytes(bytes)));
        format!("Resident: {}.", Vec::from_iter(parts).join(", "))
    }
}

/// A process may have hundreds of libraries, and thousands of mapped chunks.
fn share_a_row(upper: &Entry, lower: &Entry) -> bool {
    match (upper.purpose.owner(), lower.purpose.owner()) {
        (Some(upper), Some(lower)) if upper.library => upper == lower,
        _ => upper.purpose == lower.purpose && upper.permissions == lower.permissions,
    }
}

fn add_row(table: &mut Table<7>, edge: char, entries: &[Entry]) {
    let lowest = &entries[entries.len() - 1];
    let (mut what, mut whose) = lowest.purpose.label();
    let colour = |colour: AnsiColor| colour.on_default();
    let style = match &lowest.purpose {
        purpose if purpose.owner().is_some_and(|owner| owner.library) => {
            what = "library";
            Style::new()
        }
        Purpose::MappedChunk if entries.len() > 1 => {
            whose = format!("{} side by side", count(entries.len() as u64, "chunk"));
            colour(AnsiColor::Blue)
        }
        Purpose::Text(_) | Purpose::Data(_) | Purpose::Bss(_) => colour(AnsiColor::Green),
        Purpose::Heap | Purpose::Arena { .. } | Purpose::MappedChunk => colour(AnsiColor::Blue),
        Purpose::Stack { .. } => colour(AnsiColor::Magenta),
        Purpose::Reserved | Purpose::Kernel { .. } => DIM,
        _ => Style::new(),
    };
    let mut permissions: Vec<_> = entries.iter().map(|entry| entry.permissions.as_str()).collect();
    permissions.sort_unstable();
    permissions.dedup();
    let size = Bytes(entries.iter().map(|entry| entry.size).sum());
    let resident =
        Blank(entries.iter().map(|entry| entry.resident).sum::<Option<u64>>().map(Bytes));
    table.styled_row(
        style,
        [&lowest.span.start, &edge, &what, &size, &resident, &permissions.join(" "), &whose],
    );

    let edge = if "┌├".contains(edge) { "│" } else { "" };
    for symbol in entries.iter().flat_map(|entry| &entry.symbols) {
        table.styled_row(
            DIM,
            [&symbol.address, &edge, &"", &Bytes(symbol.size), &"", &"", &symbol.name],
        );
    }
}

/// By address.
fn program_symbols(target: &Target) -> Option<Vec<Named>> {
    let entry = target.entry?;
    let module = target.modules().into_iter().find(|module| module.span.contains(entry))?;
    let file = target.file_of(&module)?;
    let binary = file.parse().ok()?;
    let (all, sections, bias) =
        (binary.symbols(), binary.sections(), areas::bias(&module, &binary));
    let shared = sections.iter().filter(|section| !section.thread_local);
    let mut symbols: Vec<_> =
        shared.flat_map(|section| section.symbols(&all)).map(|s| Named::symbol(s, bias)).collect();
    symbols.sort_by_key(|symbol| symbol.address);
    Some(symbols)
}
