//! The observer of a replayed heap, which only counts. Each heap has a thread to itself.

use std::cell::Cell;

use clearheap_alloc::observer::{Observer, Place, Step};

thread_local! {
    static METER: Meter = const { Meter::new() };
}

/// How the calling thread's heap stands now.
pub struct Meter {
    /// The bytes of arenas, and of chunks' own mappings.
    pub footprint: Cell<usize>,
    /// The most that it has been, even in the middle of a call.
    pub peak_footprint: Cell<usize>,
    /// The bytes of all arenas' tops.
    pub top: Cell<usize>,
    /// How many free chunks there are in the bins or the tree.
    pub holes: Cell<usize>,
    /// How many free chunks searches have looked at.
    pub probes: Cell<usize>,
}

impl Meter {
    const fn new() -> Self {
        Self {
            footprint: Cell::new(0),
            peak_footprint: Cell::new(0),
            top: Cell::new(0),
            holes: Cell::new(0),
            probes: Cell::new(0),
        }
    }

    #[inline]
    pub fn read<T>(read: impl FnOnce(&Self) -> T) -> T {
        METER.with(read)
    }

    fn resize(&self, more: usize, less: usize) {
        self.footprint.update(|old| old + more - less);
        self.peak_footprint.update(|peak| peak.max(self.footprint.get()));
    }
}

impl Observer for Meter {
    #[inline(always)]
    fn observe(step: Step) {
        Self::read(
            #[inline(always)]
            |meter| match step {
                Step::Probed(_) => meter.probes.update(|old| old + 1),
                Step::Put { chunk, to: Place::Top } => meter.top.update(|old| old + chunk.len()),
                Step::Took { chunk, from: Place::Top } => meter.top.update(|old| old - chunk.len()),
                Step::Put { .. } => meter.holes.update(|old| old + 1),
                Step::Took { .. } => meter.holes.update(|old| old - 1),
                Step::Grew { memory, .. } => meter.resize(memory.len(), 0),
                Step::Mapped { mapping, .. } => meter.resize(mapping.len(), 0),
                Step::Shrank(memory) | Step::Unmapped(memory) => meter.resize(0, memory.len()),
                Step::Remapped { old, new } => meter.resize(new.len(), old.len()),
                _ => {}
            },
        );
    }
}
