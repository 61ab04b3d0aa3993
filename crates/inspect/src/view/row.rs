//! A chunk as one line of text, or one JSON object.

use std::io::{self, Write};

use clearheap_text::DIM;
use rustc_hash::FxHashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::dump::{dump, hex_digits};
use crate::heap::{Chunk, Heap, SizeWord, State};
use crate::target::Reader;

/// How many of a block's bytes are shown.
pub const PREVIEW: usize = 16;

#[derive(Clone)]
pub struct Row {
    pub chunk: Chunk,
    /// `None` for a mapped chunk.
    pub arena: Option<usize>,
    pub preview: Vec<u8>,
}

impl Row {
    pub fn read(heap: &Heap, reader: &mut Reader, chunk: &Chunk) -> Self {
        Self {
            chunk: *chunk,
            arena: heap.regions[chunk.region].arena,
            preview: preview(reader, chunk).into(),
        }
    }

    /// Prints it under its own titles.
    pub fn write_alone(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut columns = Columns::default();
        columns.fit(&self.chunk);
        let mut printer = Printer::new(columns);
        printer.write_titles(out)?;
        printer.write_row(out, ' ', self)
    }
}

pub fn preview<'a>(reader: &'a mut Reader, chunk: &Chunk) -> &'a [u8] {
    reader.bytes(chunk.address(), PREVIEW.min(chunk.block.len() as usize)).unwrap_or_default()
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let chunk = &self.chunk;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("address", &chunk.address())?;
        map.serialize_entry("start", &chunk.extent.start)?;
        map.serialize_entry("size", &chunk.extent.len())?;
        map.serialize_entry("usable", &chunk.block.len())?;
        map.serialize_entry("size_word", &chunk.size_word)?;
        map.serialize_entry(
            "flags",
            &Vec::from_iter(chunk.size_word.into_iter().flat_map(SizeWord::flags)),
        )?;
        map.serialize_entry("state", &chunk.state)?;
        map.serialize_entry("slot", &chunk.is_slot())?;
        map.serialize_entry("arena", &self.arena)?;
        map.serialize_entry(
            "first_bytes",
            &String::from_iter(self.preview.iter().copied().flat_map(hex_digits)),
        )?;
        map.end()
    }
}

/// The widths of the columns, which must be known before millions of rows are printed.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    /// Each is all of the column's values or-ed together, which has the width of the largest.
    addresses: u64,
    sizes: u64,
    words: u64,
    state: usize,
}

impl Columns {
    #[inline]
    pub fn fit(&mut self, chunk: &Chunk) {
        self.addresses |= chunk.address().0;
        self.sizes |= chunk.extent.len();
        self.words |= chunk.size_word.map_or(0, |word| word.0);
        self.state = self.state.max(chunk.state.name().len());
    }

    fn widths(&self) -> [usize; 5] {
        let hex = |number: u64| 3 + number.checked_ilog(16).unwrap_or(0) as usize;
        let flags: usize = SizeWord(self.words).flags().map(|flag| flag.len() + 1).sum();
        let size = 1 + self.sizes.checked_ilog10().unwrap_or(0) as usize;
        [
            hex(self.addresses).max(7),
            size.max(4),
            hex(self.words).max(9),
            flags.max(6) - 1,
            self.state.max(5),
        ]
    }
}

/// Prints rows under their titles.
pub struct Printer {
    widths: [usize; 5],
    /// The columns from the size to the state, which few rows do not share with an earlier one.
    middles: FxHashMap<(u64, Option<SizeWord>, State, bool), String>,
}

impl Printer {
    pub fn new(columns: Columns) -> Self {
        Self { widths: columns.widths(), middles: FxHashMap::default() }
    }

    pub fn write_titles(&self, out: &mut dyn Write) -> io::Result<()> {
        let [address, size, word, flags, state] = self.widths;
        writeln!(
            out,
            "{DIM}  {:address$}  {:>size$}  {:>word$}  {:flags$}  {:state$}  first bytes{DIM:#}",
            "address", "size", "size word", "flags", "state",
        )
    }

    /// `sign` goes in the margin.
    pub fn write_row(&mut self, out: &mut dyn Write, sign: char, row: &Row) -> io::Result<()> {
        let Row { chunk, preview, .. } = row;
        let shape = (chunk.extent.len(), chunk.size_word, chunk.state, chunk.is_slot());
        let middle = self.middles.entry(shape).or_insert_with(|| middle(self.widths, chunk));
        let (address, width) = (chunk.address().0, self.widths[0]);
        match preview.is_empty() {
            true => writeln!(out, "{sign} {address:<#width$x}  {}", middle.trim_end()),
            false => {
                writeln!(out, "{sign} {address:<#width$x}  {middle}  {}", dump(preview, PREVIEW))
            }
        }
    }
}

fn middle(
    [_, size_width, word_width, flags_width, state_width]: [usize; 5],
    chunk: &Chunk,
) -> String {
    let (size, state, style) = (chunk.extent.len(), chunk.state, chunk.state.usage().style());
    let (word, flags) = match chunk.size_word {
        Some(word) => (word.to_string(), Vec::from_iter(word.flags()).join("|")),
        None => (if chunk.is_slot() { "slot" } else { "" }.into(), String::new()),
    };
    let padding = " ".repeat(state_width - state.name().len());
    format!(
        "{size:>size_width$}  {word:>word_width$}  {flags:flags_width$}  {style}{state}{style:#}{padding}"
    )
}
