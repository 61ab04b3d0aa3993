//! Adds up the bytes of a stream of chunks by usage and residency, for each cell of a map.

use std::ops::{AddAssign, Sub};

use serde::Serialize;

use crate::address::Span;
use crate::heap::{Chunk, Heap, Region, State, Usage};

/// The width of an arena's map.
const CELLS: u64 = 64;

#[derive(Clone, Copy, Default, Serialize)]
pub struct ByUsage {
    pub in_use: u64,
    pub cached: u64,
    pub free: u64,
    pub overhead: u64,
    pub unknown: u64,
}

impl ByUsage {
    fn from_array([in_use, cached, free, overhead, unknown]: [u64; 5]) -> Self {
        Self { in_use, cached, free, overhead, unknown }
    }

    /// In the order of [`Usage`].
    fn to_array(self) -> [u64; 5] {
        [self.in_use, self.cached, self.free, self.overhead, self.unknown]
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self::from_array(std::array::from_fn(|n| {
            operation(self.to_array()[n], other.to_array()[n])
        }))
    }

    pub fn total(self) -> u64 {
        self.to_array().into_iter().fold(0, u64::saturating_add)
    }
}

impl AddAssign for ByUsage {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl Sub for ByUsage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// Where residency is unknown, all bytes count as resident.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub bytes: ByUsage,
    pub resident: ByUsage,
}

impl Amount {
    pub fn sum<'a>(amounts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for amount in amounts {
            sum.bytes += amount.bytes;
            sum.resident += amount.resident;
        }
        sum
    }

    pub fn given_back(&self) -> u64 {
        self.bytes.free - self.resident.free
    }

    /// A bar as high as the share in use. Where nothing is, a sign for what there is instead.
    pub fn symbol(&self) -> (char, Usage) {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let ByUsage { in_use, cached, free, unknown, .. } = self.bytes;
        let others = cached + free;
        let usage = if in_use >= others {
            Usage::InUse
        } else if cached > free {
            Usage::Cached
        } else {
            Usage::Free
        };
        match (in_use, usage) {
            _ if unknown > in_use + others => ('?', Usage::Unknown),
            (1.., _) => (BARS[(7.99 * in_use as f64 / (in_use + others) as f64) as usize], usage),
            (0, Usage::Cached) => ('c', usage),
            (0, Usage::Free) if self.given_back() > self.resident.free => (' ', usage),
            (0, Usage::Free) => ('·', usage),
            (0, _) => ('o', Usage::Overhead),
        }
    }
}

pub struct Tally<'a> {
    heap: &'a Heap<'a>,
    /// For each arena, and last for the mapped chunks: the cells of its regions laid end to end.
    maps: Vec<Vec<Amount>>,
    cell_sizes: Vec<u64>,
    /// For each region, the bytes of its map's earlier regions.
    offsets: Vec<u64>,
    stretch: Stretch,
}

/// Addresses that share a cell and a residency. Nearly every chunk lies in the same one as the last.
#[derive(Default)]
struct Stretch {
    span: Span,
    map: usize,
    cell: usize,
    resident: bool,
    bytes: [u64; 5],
}

impl<'a> Tally<'a> {
    pub fn new(heap: &'a Heap) -> Self {
        let mut sizes = vec![0u64; heap.arenas.len() + 1];
        let offset = |region: &Region| {
            let size = &mut sizes[region.arena.unwrap_or(heap.arenas.len())];
            std::mem::replace(size, *size + region.span.len())
        };
        let offsets = heap.regions.iter().map(offset).collect();
        Self {
            heap,
            maps: sizes
                .iter()
                .map(|&size| vec![Amount::default(); size.min(CELLS) as usize])
                .collect(),
            cell_sizes: sizes.iter().map(|size| size.div_ceil(CELLS)).collect(),
            offsets,
            stretch: Stretch::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, chunk: &Chunk) {
        let extent = chunk.extent;
        let overhead =
            if chunk.state == State::InUse { extent.len() - chunk.block.len() } else { 0 };
        if extent.end <= self.stretch.span.end {
            self.stretch.bytes[Usage::Overhead as usize] += overhead;
            self.stretch.bytes[chunk.state.usage() as usize] += extent.len() - overhead;
        } else {
            self.add_in_parts(extent.start.span(overhead), Usage::Overhead, chunk.region);
            self.add_in_parts(
                (extent.start + overhead).to(extent.end),
                chunk.state.usage(),
                chunk.region,
            );
        }
    }

    #[cold]
    fn add_in_parts(&mut self, mut span: Span, usage: Usage, region: usize) {
        while !span.is_empty() {
            if !self.stretch.span.contains(span.start) {
                self.flush();
                let Region { span: whole, arena } = self.heap.regions[region];
                let map = arena.unwrap_or(self.heap.arenas.len());
                let (offset, size) =
                    (self.offsets[region] + (span.start - whole.start), self.cell_sizes[map]);
                let rest = span.start.span(size - offset % size).intersection(whole);
                let run = self.heap.target.pages.as_ref().and_then(|pages| pages.runs(rest).next());
                let (span, resident) = run.unwrap_or((rest, true));
                self.stretch =
                    Stretch { span, map, cell: (offset / size) as usize, resident, bytes: [0; 5] };
            }
            let part = span.intersection(self.stretch.span);
            self.stretch.bytes[usage as usize] += part.len();
            span.start = part.end;
        }
    }

    fn flush(&mut self) {
        let Stretch { map, cell, resident, bytes, .. } = self.stretch;
        if let Some(cell) = self.maps[map].get_mut(cell) {
            cell.bytes += ByUsage::from_array(bytes);
            cell.resident += ByUsage::from_array(bytes.map(|bytes| bytes * u64::from(resident)));
        }
    }

    /// The cells of each arena, and last those of the mapped chunks.
    pub fn finish(mut self) -> Vec<Vec<Amount>> {
        self.flush();
        self.maps
    }
}
