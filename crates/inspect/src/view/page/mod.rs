//! `--html`: one page with the summary and a map that zooms down to single chunks.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clearheap_text::page::Page;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::summary::Summary;
use super::varint;
use crate::address::Span;
use crate::heap::{Chunk, Depth, Findings, Heap, State};

/// A strip for each arena, and one for the mapped chunks.
#[derive(Serialize)]
pub struct Map(Vec<Strip>);

/// Regions laid end to end.
#[derive(Default, Serialize)]
struct Strip {
    name: String,
    regions: Vec<Span>,
    /// For each run of equal chunks: `32 * offset of the block + 16 * (count > 1) + state`, the
    /// size, and the count if it is above 1.
    #[serde(serialize_with = "base64")]
    runs: Vec<u8>,
    /// Lengths of memory that is resident and that is not, by turns.
    #[serde(serialize_with = "base64")]
    residency: Vec<u8>,
}

const _: () = assert!(State::ALL.len() <= 16);

/// Equal chunks side by side.
struct Run {
    first: Chunk,
    count: u64,
}

impl Run {
    fn shape(chunk: &Chunk) -> (usize, State, u64, u64) {
        (chunk.region, chunk.state, chunk.block.start - chunk.extent.start, chunk.extent.len())
    }

    fn encode(&self, heap: &Heap, strips: &mut [Strip]) {
        let (region, state, offset, size) = Self::shape(&self.first);
        let runs = &mut strips[heap.regions[region].arena.unwrap_or(heap.arenas.len())].runs;
        varint::push(runs, 32 * offset + 16 * u64::from(self.count > 1) + state as u64);
        varint::push(runs, size);
        if self.count > 1 {
            varint::push(runs, self.count);
        }
    }
}

pub fn gather(heap: &Heap) -> (Summary, Map, Findings) {
    let names = (0..heap.arenas.len())
        .map(|index| format!("arena {index}"))
        .chain(["mapped chunks".into()]);
    let mut strips: Vec<_> = names.map(|name| Strip { name, ..Strip::default() }).collect();
    let mut current: Option<Run> = None;
    let (summary, findings) =
        Summary::gather_with(heap, Depth::Links, |chunk| match &mut current {
            Some(run) if Run::shape(&run.first) == Run::shape(chunk) => run.count += 1,
            _ => current
                .replace(Run { first: *chunk, count: 1 })
                .into_iter()
                .for_each(|run| run.encode(heap, &mut strips)),
        });
    current.into_iter().for_each(|run| run.encode(heap, &mut strips));

    for region in &heap.regions {
        let strip = &mut strips[region.arena.unwrap_or(heap.arenas.len())];
        strip.regions.push(region.span);
        for (run, resident) in heap.target.pages.iter().flat_map(|pages| pages.runs(region.span)) {
            let lengths = if resident { [run.len(), 0] } else { [0, run.len()] };
            lengths.into_iter().for_each(|len| varint::push(&mut strip.residency, len));
        }
    }
    strips.retain(|strip| !strip.regions.is_empty());
    (summary, Map(strips), findings)
}

pub fn write(
    out: &mut dyn Write,
    title: &str,
    summary: &Summary,
    map: &Map,
    warnings: &[String],
) -> io::Result<()> {
    const PAGE: Page = Page {
        style: include_str!("page.css"),
        script: concat!(
            include_str!("strip.js"),
            include_str!("explorer.js"),
            include_str!("page.js")
        ),
    };
    let states = State::ALL.map(|state| [state.name(), state.usage().name()]);
    let data = json!({
        "warnings": warnings,
        "summary": summary,
        "lines": summary.lines(),
        "states": states,
        "strips": map,
    });
    PAGE.write(out, title, &data)
}

fn base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}
