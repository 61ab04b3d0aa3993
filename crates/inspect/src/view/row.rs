//! A chunk as one line of text, or one JSON object.

use std::io::{self, Write};

use clearheap_text::DIM;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::dump::{dump, hex_digits};
use crate::heap::{Chunk, Heap, SizeWord};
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
        columns.write_titles(out)?;
        columns.write_row(out, ' ', self)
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

    pub fn write_titles(&self, out: &mut dyn Write) -> io::Result<()> {
        let [address, size, word, flags, state] = self.widths();
        writeln!(
            out,
            "{DIM}  {:address$}  {:>size$}  {:>word$}  {:flags$}  {:state$}  first bytes{DIM:#}",
            "address", "size", "size word", "flags", "state",
        )
    }

    /// `sign` goes in the margin.
    pub fn write_row(&self, out: &mut dyn Write, sign: char, row: &Row) -> io::Result<()> {
        let [address_width, size_width, word_width, flags_width, state_width] = self.widths();
        let Row { chunk, preview, .. } = row;
        let (address, size, state, style) =
            (chunk.address().0, chunk.extent.len(), chunk.state, chunk.state.usage().style());
        write!(out, "{sign} {address:<#address_width$x}  {size:>size_width$}  ")?;
        match chunk.size_word {
            Some(word) => {
                let flags = Vec::from_iter(word.flags()).join("|");
                write!(out, "{:>#word_width$x}  {flags:flags_width$}", word.0)?;
            }
            None => write!(
                out,
                "{:>word_width$}  {:flags_width$}",
                if chunk.is_slot() { "slot" } else { "" },
                ""
            )?,
        }
        match preview.is_empty() {
            true => writeln!(out, "  {style}{state}{style:#}"),
            false => {
                writeln!(out, "  {style}{state:state_width$}{style:#}  {}", dump(preview, PREVIEW))
            }
        }
    }
}
