//! `bins`: where the freed chunks wait.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clearheap_text::{BOLD, Bytes, Number, Table};
use serde::Serialize;

use crate::heap::{Bin, Depth, Findings, Heap, Owner, State};

#[derive(Serialize)]
pub struct Bins {
    /// Those that are not empty, and each arena's top as a bin of one.
    bins: Vec<Bin>,
    slabs: Vec<Slabs>,
}

/// An arena's slots of one size.
#[derive(Default, Serialize)]
struct Slabs {
    arena: usize,
    slot_size: u64,
    slabs: u64,
    in_use: u64,
    cached: u64,
    free: u64,
}

impl Bins {
    pub fn gather(heap: &Heap) -> (Self, Findings) {
        let mut tops = Vec::new();
        let mut slabs = BTreeMap::<_, Slabs>::new();
        let mut after_slot = false;
        let mut findings = heap.walk(Depth::Links, |chunk| {
            let Some(arena) = heap.regions[chunk.region].arena else { return };
            if chunk.state == State::Top {
                let mut top = Bin::new(Owner::Arena(arena), State::Top);
                top.add(chunk.address(), chunk.extent.len());
                tops.push(top);
            } else if chunk.is_slot() {
                let slot_size = chunk.extent.len();
                let class = slabs.entry((arena, slot_size)).or_insert(Slabs {
                    arena,
                    slot_size,
                    ..Slabs::default()
                });
                class.slabs += u64::from(!after_slot);
                *match chunk.state {
                    State::InUse => &mut class.in_use,
                    State::Free => &mut class.free,
                    _ => &mut class.cached,
                } += 1;
            }
            after_slot = chunk.is_slot();
        });
        let mut bins = std::mem::take(&mut findings.bins);
        bins.extend(tops);
        bins.sort_by_key(|bin| (bin.owner, bin.kind, bin.min_size));
        (Self { bins, slabs: slabs.into_values().collect() }, findings)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        const SHOWN: usize = 3;
        if self.bins.is_empty() {
            return writeln!(out, "Every bin is empty.");
        }
        let mut table =
            Table::new(["owner", "bin", ">size", ">count", ">total", "first in the list"]);
        for bins in self.bins.chunk_by(|a, b| a.owner == b.owner) {
            for (index, bin) in bins.iter().enumerate() {
                let owner = if index == 0 { bin.owner.to_string() } else { String::new() };
                let size = match (bin.min_size, bin.max_size) {
                    (min, max) if min == max => format!("{min:#x}"),
                    (min, max) => format!("{min:#x}..{max:#x}"),
                };
                let mut list: Vec<_> =
                    bin.first.iter().take(SHOWN).map(ToString::to_string).collect();
                list.extend((bin.count > SHOWN as u64).then(|| "…".into()));
                table.row([
                    &owner,
                    &bin.kind,
                    &size,
                    &Number(bin.count),
                    &Bytes(bin.bytes),
                    &list.join(" → "),
                ]);
            }
        }
        table.write(out)?;

        if self.slabs.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{BOLD}Slabs{BOLD:#}")?;
        let mut table =
            Table::new(["owner", ">slot size", ">slabs", ">slots in use", ">cached", ">free"]);
        for class in &self.slabs {
            let [slabs, in_use, cached, free] =
                [class.slabs, class.in_use, class.cached, class.free].map(Number);
            table.row([
                &Owner::Arena(class.arena),
                &format!("{:#x}", class.slot_size),
                &slabs,
                &in_use,
                &cached,
                &free,
            ]);
        }
        table.write(out)
    }
}
