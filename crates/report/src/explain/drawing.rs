//! The picture as text, in a screen or so however large the heap is.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use clearheap_alloc::observer::Place;
use clearheap_text::{BOLD, Blank, DIM, Table};

use super::labels::{Bin, Look, bytes, number, status, summary};
use super::picture::{Layer, Picture, Piece, State};

/// A heap with more rows shows half as many, those that changed last, and sums up the rest.
const MAX_ROWS: usize = 32;
const MAX_BINS: usize = 16;
/// How many members of a bin are named.
const MAX_MEMBERS: usize = 3;
/// From this many on, neighbours that are alike share a row.
const MIN_RUN: usize = 5;

/// Draws the arenas, then the chunks with mappings of their own, then the bins if it has any.
pub fn draw(picture: &Picture, has_bins: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut parts: Vec<(String, Vec<&Piece>)> = Vec::new();
    let mut mapped = Vec::new();
    let mut regions: Vec<_> = picture.pieces().take_while(|it| it.layer == Layer::Region).collect();
    regions.sort_by_key(|region| match region.state {
        State::Arena { number, by_break } => (number, !by_break),
        _ => (0, false),
    });
    let at_break = regions.iter().rev().find(|region| Look::of(region) == Look::Brk).copied();
    for region in regions {
        let chunks = picture.within(Layer::Chunk, region.span);
        if region.state == State::Mapping {
            mapped.extend(chunks);
            continue;
        }
        let (span, end) =
            (region.span, if at_break == Some(region) { "the break at " } else { "" });
        let title = format!("{}: {}, up to {end}{}", status(region), bytes(span.len()), span.end);
        parts.push((title, chunks.collect()));
    }
    let arenas = parts.len();
    parts.extend((!mapped.is_empty()).then(|| ("mappings of their own".into(), mapped)));
    if parts.is_empty() {
        return writeln!(out, "\nIt has no memory.");
    }

    let rows: Vec<_> = parts.iter().map(|(_, chunks)| rows_of(chunks)).collect();
    let mut recencies: Vec<_> = rows.iter().flatten().map(|row| recency(row)).collect();
    recencies.sort_unstable();
    let least = match recencies.len() {
        ..=MAX_ROWS => i64::MIN,
        // What was only retold has a recency below zero, and is no news.
        count => recencies[count - MAX_ROWS / 2].max(0),
    };
    for (index, ((title, chunks), rows)) in parts.iter().zip(&rows).enumerate() {
        writeln!(out, "\n{BOLD}{title}{BOLD:#}")?;
        draw_chunks(chunks, rows, least, index < arenas, out)?;
    }
    if has_bins { draw_bins(picture, out) } else { Ok(()) }
}

/// Each chunk by itself, or with its neighbours if they are alike.
fn rows_of<'a>(chunks: &'a [&'a Piece]) -> Vec<&'a [&'a Piece]> {
    let runs = chunks.chunk_by(|a, b| a.span.len() == b.span.len() && a.state == b.state);
    runs.flat_map(|run| run.chunks(if run.len() < MIN_RUN { 1 } else { run.len() })).collect()
}

/// When a row last changed. Top is always news.
fn recency(row: &[&Piece]) -> i64 {
    let of = |chunk: &&Piece| match chunk.state {
        State::Free(Place::Top) => i64::MAX,
        _ => chunk.recency,
    };
    row.iter().map(of).max().unwrap_or(i64::MIN)
}

/// Draws the rows that are at least as recent as `least`, and sums up each stretch between them.
fn draw_chunks(
    chunks: &[&Piece],
    rows: &[&[&Piece]],
    least: i64,
    has_neighbours: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut table = Table::new(["block", ">chunk size", "PREV_INUSE", "", "", "since"]);
    let mut start = 0;
    for stretch in rows.chunk_by(|a, b| recency(a) < least && recency(b) < least) {
        let len = stretch.iter().map(|row| row.len()).sum::<usize>();
        let (row, below) = (&chunks[start..start + len], chunks[..start].last());
        start += len;
        let first = row[0];
        let bit = u8::from(below.is_none_or(|below| below.looks_in_use()));
        let bit = Blank(has_neighbours.then_some(bit));
        if stretch.len() > 1 {
            let size = number(row.iter().map(|chunk| chunk.span.len()).sum());
            table.styled_row(DIM, [&first.address(), &size, &bit, &" ⋮", &summary(row), &""]);
            continue;
        }
        let times = if len > 1 { format!("{} × ", number(len)) } else { String::new() };
        let size = format!("{times}{}", number(first.span.len()));
        let (look, status) = (Look::of(first), status(first));
        let calls = || row.iter().filter_map(|chunk| chunk.since.filter(|_| look != Look::Top));
        let since = match calls().min().zip(calls().max()) {
            Some((first, last)) if first != last => format!("#{first}–{last}"),
            calls => calls.map(|(call, _)| format!("#{call}")).unwrap_or_default(),
        };
        let cells: [&dyn Display; _] =
            [&first.address(), &size, &bit, &shade(look), &status, &since];
        table.styled_row(look.style(), cells);
    }
    table.write(out)
}

fn shade(look: Look) -> &'static str {
    match look {
        Look::Slab => "▚▚",
        Look::Tcache | Look::Fastbin => "▒▒",
        Look::Top => "··",
        Look::Free => "░░",
        _ => "██",
    }
}

fn draw_bins(picture: &Picture, out: &mut dyn Write) -> io::Result<()> {
    let mut bins: BTreeMap<Bin, Vec<&Piece>> = BTreeMap::new();
    for piece in picture.pieces() {
        if let Some(bin) = Bin::of(piece, picture) {
            bins.entry(bin).or_default().push(piece);
        }
    }
    if bins.is_empty() {
        return writeln!(out, "\nThe tcache and all bins are empty.");
    }
    writeln!(out, "\n{BOLD}bins, each from its newest{BOLD:#}")?;
    let mut table = Table::new(["", ""]);
    let others = bins.len().saturating_sub(MAX_BINS);
    for (bin, members) in bins.iter_mut().take(MAX_BINS) {
        members.sort_by_key(|member| -member.recency);
        let name = |member: &&Piece| match member.address() {
            address if bin.is_mixed => format!("{address} ({})", number(member.span.len())),
            address => address.to_string(),
        };
        let mut list: Vec<_> = members.iter().take(MAX_MEMBERS).map(name).collect();
        if members.len() > MAX_MEMBERS {
            list.push(format!("{} more", number(members.len() - MAX_MEMBERS)));
        }
        table.row([&bin.label, &list.join(" → ")]);
    }
    if others > 0 {
        table.styled_row(DIM, [&format!("and {} more", number(others)), &""]);
    }
    table.write(out)
}
