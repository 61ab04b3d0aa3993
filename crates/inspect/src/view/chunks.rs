//! `chunks`: the heap, one chunk to a line.
//!
//! The lines may go to a pager and wait there for minutes, so the walk puts the chunks in a
//! temporary file, and they are printed after the process has been let go.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::RangeInclusive;

use clearheap_text::{BOLD, Bytes, count};
use serde::ser::{self, Serialize, SerializeMap, SerializeSeq, Serializer};

use super::row::{Columns, Printer, Row, preview};
use super::varint;
use crate::address::Address;
use crate::error::{Error, Result};
use crate::heap::{Chunk, Depth, Findings, Heap, Region, SizeWord, State};
use crate::target::Reader;

/// Which chunks to list. A chunk must pass all three.
pub struct Filter {
    /// A chunk passes if any of its bytes lies here.
    pub addresses: RangeInclusive<Address>,
    /// Of the whole chunk, as in its size word.
    pub sizes: RangeInclusive<u64>,
    /// Names that [`State::matches`] knows. With none, every state passes.
    pub states: Vec<String>,
}

pub struct Chunks {
    spool: File,
    count: u64,
    bytes: u64,
    columns: Columns,
    regions: Vec<Region>,
}

impl Chunks {
    pub fn gather(heap: &Heap, filter: &Filter) -> Result<(Self, Findings)> {
        let failed = Error::io("keep the chunks in a temporary file");
        let spool = tempfile::tempfile().map_err(&failed)?;
        let states = State::ALL.map(|state| {
            filter.states.is_empty() || filter.states.iter().any(|name| state.matches(name))
        });
        let (mut count, mut bytes, mut columns) = (0, 0, Columns::default());
        let (mut writer, mut reader) =
            (BufWriter::with_capacity(64 << 10, &spool), Reader::new(heap.target));
        let (mut record, mut previous, mut written) = (Vec::new(), Address::NULL, Ok(()));
        let findings = heap.walk(Depth::Links, |chunk| {
            let end = chunk.extent.end.max(chunk.block.end);
            let passes = states[chunk.state as usize]
                && filter.sizes.contains(&chunk.extent.len())
                && (chunk.extent.start <= *filter.addresses.end()
                    && *filter.addresses.start() < end);
            if passes && written.is_ok() {
                count += 1;
                bytes += chunk.extent.len();
                columns.fit(chunk);
                encode(&mut record, previous, chunk, preview(&mut reader, chunk));
                previous = chunk.extent.end;
                written = writer.write_all(&record);
            }
        });
        written.and_then(|()| writer.flush()).map_err(&failed)?;
        drop(writer);
        Ok((Self { spool, count, bytes, columns, regions: heap.regions.clone() }, findings))
    }

    fn rows(&self) -> io::Result<impl Iterator<Item = io::Result<Row>>> {
        (&self.spool).rewind()?;
        let (mut input, mut previous) = (BufReader::new(&self.spool), Address::NULL);
        Ok((0..self.count).map(move |_| {
            let (chunk, preview) = decode(&mut input, previous)?;
            previous = chunk.extent.end;
            Ok(Row { chunk, arena: self.regions[chunk.region].arena, preview })
        }))
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.count == 0 {
            return writeln!(out, "No such chunks.");
        }
        let (mut heading, mut printer) = (None, Printer::new(self.columns));
        printer.write_titles(out)?;
        for row in self.rows()? {
            let row = row?;
            let region = row.arena.map(|arena| (arena, self.regions[row.chunk.region].span));
            match region {
                _ if heading.replace(region) == Some(region) => {}
                Some((arena, span)) => writeln!(out, "{BOLD}arena {arena}{BOLD:#}, {span}")?,
                None => writeln!(out, "{BOLD}mapped{BOLD:#}")?,
            }
            printer.write_row(out, ' ', &row)?;
        }
        writeln!(out, "\n{} in {}.", Bytes(self.bytes), count(self.count, "chunk"))
    }
}

fn encode(record: &mut Vec<u8>, previous: Address, chunk: &Chunk, preview: &[u8]) {
    record.clear();
    let numbers = [
        chunk.extent.start - previous,
        chunk.extent.len(),
        chunk.block.start - chunk.extent.start,
        chunk.block.len(),
        chunk.size_word.map_or(0, |word| word.0),
        2 * chunk.state as u64 + u64::from(chunk.size_word.is_some()),
        chunk.region as u64,
        preview.len() as u64,
    ];
    numbers.into_iter().for_each(|number| varint::push(record, number));
    record.extend_from_slice(preview);
}

fn decode(input: &mut impl Read, previous: Address) -> io::Result<(Chunk, Vec<u8>)> {
    let mut numbers = [0; 8];
    for number in &mut numbers {
        *number = varint::read(input)?;
    }
    let [gap, size, header, usable, word, state, region, preview_len] = numbers;
    let mut preview = vec![0; preview_len as usize];
    input.read_exact(&mut preview)?;
    let chunk = Chunk {
        extent: (previous + gap).span(size),
        block: (previous + gap + header).span(usable),
        size_word: (state % 2 == 1).then_some(SizeWord(word)),
        state: State::ALL[state as usize / 2],
        region: region as usize,
    };
    Ok((chunk, preview))
}

impl Serialize for Chunks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("chunks", &Rows(self))?;
        map.end()
    }
}

/// Streams from the file.
struct Rows<'a>(&'a Chunks);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for row in self.0.rows().map_err(ser::Error::custom)? {
            list.serialize_element(&row.map_err(ser::Error::custom)?)?;
        }
        list.end()
    }
}
