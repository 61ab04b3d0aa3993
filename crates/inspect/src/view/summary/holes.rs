//! A hole is a run of free memory between blocks in use, as it would be once fastbins and depots are merged.

use std::fmt::{self, Display};

use clearheap_text::{Bytes, count};
use serde::Serialize;

use crate::address::{Address, Span};
use crate::heap::{Allocator, Chunk, Heap, State, Usage};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Fragmentation {
    pub holes: u64,
    pub bytes: u64,
    pub largest: u64,
    /// The holes' share of the arenas, without their tops.
    pub ratio: f64,
}

impl Display for Fragmentation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.holes == 0 {
            return write!(f, "none");
        }
        let (share, bytes, holes) =
            (100.0 * self.ratio, Bytes(self.bytes), count(self.holes, "hole"));
        write!(f, "{share:.0}% of the memory below top is free: {bytes} in {holes}")?;
        if self.holes > 1 { write!(f, ", the largest {}", Bytes(self.largest)) } else { Ok(()) }
    }
}

/// The largest hole in the region of an arena's top, and the blocks that keep it from joining top.
#[derive(Clone, Copy, Default)]
pub struct Pin {
    pub hole: Span,
    pub blocks: u64,
    pub bytes: u64,
    pub highest: Address,
    pub highest_state: Option<State>,
}

pub struct Holes<'a> {
    heap: &'a Heap<'a>,
    pub fragmentation: Fragmentation,
    /// The resident whole pages in holes and tops, which `malloc_trim(0)` gives back.
    pub trimmable: u64,
    /// With the index of their arena.
    pub pins: Vec<(usize, Pin)>,
    /// The size of each arena's top.
    pub tops: Vec<u64>,
    region: usize,
    hole: Span,
    pin: Pin,
}

impl<'a> Holes<'a> {
    pub fn new(heap: &'a Heap) -> Self {
        Self {
            heap,
            fragmentation: Fragmentation::default(),
            trimmable: 0,
            pins: Vec::new(),
            tops: vec![0; heap.arenas.len()],
            region: 0,
            hole: Span::default(),
            pin: Pin::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, chunk: &Chunk) {
        if chunk.region != self.region {
            self.close();
            (self.region, self.pin) = (chunk.region, Pin::default());
        }
        if chunk.state == State::Top {
            self.reach_top(chunk.extent);
        } else if chunk.state.usage() == Usage::Free
            || matches!(chunk.state, State::Fastbin | State::Depot)
        {
            self.hole = if self.hole.is_empty() {
                chunk.extent
            } else {
                self.hole.start.to(chunk.extent.end)
            };
        } else {
            self.close();
            if !chunk.block.is_empty() {
                self.pin.blocks += 1;
                self.pin.bytes += chunk.block.len();
                (self.pin.highest, self.pin.highest_state) = (chunk.address(), Some(chunk.state));
            }
        }
    }

    #[inline]
    pub fn close(&mut self) {
        let hole = std::mem::take(&mut self.hole);
        if hole.is_empty() {
            return;
        }
        self.count(hole);
        if hole.len() > self.pin.hole.len() {
            self.pin = Pin { hole, ..Pin::default() };
        }
        if hole.len() >= self.heap.target.page_size {
            self.trim(hole);
        }
    }

    fn count(&mut self, hole: Span) {
        self.fragmentation.holes += 1;
        self.fragmentation.bytes += hole.len();
        self.fragmentation.largest = self.fragmentation.largest.max(hole.len());
    }

    #[cold]
    fn reach_top(&mut self, top: Span) {
        let Some(arena) = self.heap.regions[self.region].arena else { return };
        self.tops[arena] = top.len();
        self.pins.push((arena, self.pin));
        let below = std::mem::take(&mut self.hole);
        if !below.is_empty() {
            self.count(below);
        }
        // glibc's trim shrinks no top but the main arena's.
        if arena == 0 || self.heap.allocator() != Allocator::Glibc {
            self.trim((top.start - below.len()).to(top.end));
        }
    }

    fn trim(&mut self, free: Span) {
        let target = self.heap.target;
        // A free chunk keeps its header and four links.
        let start = (free.start + 6 * target.word_size()).align_up(target.page_size);
        let pages = start.to(free.end.align_down(target.page_size));
        self.trimmable += target.resident(pages).unwrap_or(pages.len());
    }
}
