//! `arenas`: each arena's figures and regions.

use std::io::{self, Write};

use clearheap_text::{BOLD, Blank, Bytes, Table};
use serde::Serialize;

use super::summary::{ArenaSummary, Mapped, Summary};
use crate::heap::{Findings, Heap};

#[derive(Serialize)]
pub struct Arenas {
    arenas: Vec<ArenaSummary>,
    mapped: Mapped,
}

impl Arenas {
    pub fn gather(heap: &Heap) -> (Self, Findings) {
        let (Summary { arenas, mapped, .. }, findings) = Summary::gather(heap);
        (Self { arenas, mapped }, findings)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut arenas = Table::new([
            "arena",
            "address",
            ">threads",
            ">size",
            ">resident",
            ">in use",
            ">cached",
            ">free",
            ">of that, top",
        ]);
        let mut regions = Table::new(["arena", "from", "to", ">size"]);
        for (index, ArenaSummary { arena, bytes, resident, top, regions: spans, .. }) in
            self.arenas.iter().enumerate()
        {
            let name = if index == 0 { "0 (main)".into() } else { index.to_string() };
            arenas.row([
                &name,
                &Blank(arena.address),
                &Blank(arena.threads),
                &Bytes(bytes.total()),
                &Blank(resident.map(|resident| Bytes(resident.total()))),
                &Bytes(bytes.in_use),
                &Bytes(bytes.cached),
                &Bytes(bytes.free),
                &Bytes(*top),
            ]);
            spans
                .iter()
                .for_each(|span| regions.row([&name, &span.start, &span.end, &Bytes(span.len())]));
        }
        arenas.write(out)?;
        if self.arenas.iter().any(|arena| !arena.regions.is_empty()) {
            writeln!(out, "\n{BOLD}Regions{BOLD:#}")?;
            regions.write(out)?;
        }
        if self.mapped.count > 0 {
            writeln!(out)?;
        }
        self.mapped.write(out)
    }
}
