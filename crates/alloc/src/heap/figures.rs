//! How much memory is where, for `mallinfo` and its kin.

use super::{Heap, Tcache};
use crate::arena::bins::BINS;
use crate::observer::Observer;
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, Kind};

/// One arena's figures, or the sum of several. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ArenaFigures {
    /// What it has from the system.
    pub footprint: usize,
    /// The most that it has had.
    pub peak_footprint: usize,
    /// How many free chunks it has, with top and without those of the fastbins and the depot.
    pub free_chunks: usize,
    /// In the unsorted, small and large bins.
    pub binned: usize,
    /// How many chunks its fastbins hold.
    pub fast_chunks: usize,
    /// In the fastbins.
    pub fast: usize,
    /// In the depot.
    pub depot: usize,
    /// In top.
    pub top: usize,
    /// In the free slots of its slabs.
    pub free_slots: usize,
    /// In those whole pages of its free chunks that are resident.
    pub idle: usize,
}

impl ArenaFigures {
    /// All that is free. What tcaches hold is not.
    pub fn free(&self) -> usize {
        self.binned + self.fast + self.depot + self.top + self.free_slots
    }

    /// All that is not free.
    pub fn used(&self) -> usize {
        self.footprint.saturating_sub(self.free())
    }

    fn plus(self, other: Self) -> Self {
        Self {
            footprint: self.footprint + other.footprint,
            peak_footprint: self.peak_footprint + other.peak_footprint,
            free_chunks: self.free_chunks + other.free_chunks,
            binned: self.binned + other.binned,
            fast_chunks: self.fast_chunks + other.fast_chunks,
            fast: self.fast + other.fast,
            depot: self.depot + other.depot,
            top: self.top + other.top,
            free_slots: self.free_slots + other.free_slots,
            idle: self.idle + other.idle,
        }
    }
}

/// The whole heap's figures. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// The sum over all arenas.
    pub arenas: ArenaFigures,
    /// In the main arena's top.
    pub main_top: usize,
    /// In every thread's tcache. The arenas count them as used.
    pub cached: usize,
    /// How many chunks have a mapping of their own.
    pub mappings: usize,
    /// In those mappings.
    pub mapped: usize,
    /// The most mappings that there have been.
    pub peak_mappings: usize,
    /// The most that they have held.
    pub peak_mapped: usize,
    /// The most that has been used or cached; exact only with the setting `stats`.
    pub peak_used: usize,
}

/// The free chunks of one bin. Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct BinFigures {
    /// Whether it is the unsorted bin.
    pub is_unsorted: bool,
    /// The smallest chunk.
    pub from: usize,
    /// The largest chunk.
    pub to: usize,
    /// All of them.
    pub total: usize,
    /// How many there are.
    pub count: usize,
}

impl<S: System, O: Observer> Heap<S, O> {
    /// Returns the hot sizes in the caller's tcache, which would otherwise count as used.
    pub fn flush_hot(&self, tcache: &Tcache) {
        self.shrink_stacks(tcache, Call::Free, |class, capacity| {
            (class.kind() != Kind::Small).then_some(capacity)
        });
    }

    /// The figures of each arena, which is locked only while they are read.
    pub fn arena_figures(&self) -> impl Iterator<Item = ArenaFigures> {
        self.arenas().map(|shared| {
            let in_shelf = |class: Class| shared.shelf(class).lock().free_slots * class.slot_size();
            let free_slots = Class::slots().map(in_shelf).sum();
            let chunks = shared.chunks.0.lock();
            let arena = &chunks.arena;
            // glibc counts the fastbins by walking them, and so notices a broken link here.
            Call::Mallinfo.check(arena.fast.any(|_| false));
            ArenaFigures {
                footprint: arena.footprint,
                peak_footprint: chunks.growth.peak_footprint,
                free_chunks: arena.free_chunks + usize::from(!arena.top.span.is_empty()),
                binned: arena.free_bytes + arena.lent,
                fast_chunks: arena.fast.count,
                fast: arena.fast.bytes,
                depot: chunks.depot.bytes,
                top: arena.top.span.len(),
                free_slots,
                idle: arena.idle(),
            }
        })
    }

    /// The figures of the whole heap.
    pub fn figures(&self) -> Figures {
        let mut figures = Figures { peak_used: self.ledger.peak_used(), ..Figures::default() };
        for (number, arena) in self.arena_figures().enumerate() {
            figures.arenas = figures.arenas.plus(arena);
            figures.main_top = if number == 0 { arena.top } else { figures.main_top };
        }
        for tcache in self.threads.lock().tcaches.values() {
            figures.cached +=
                Class::all().map(|class| tcache.stack(class).count() * class.size()).sum::<usize>();
        }
        let mappings = self.mappings.lock();
        (figures.mappings, figures.peak_mappings) = (mappings.count, mappings.peak_count);
        (figures.mapped, figures.peak_mapped) = (mappings.bytes, mappings.peak_bytes);
        figures
    }

    /// The bins of one arena that are not empty, the unsorted one last. No lock is held between items.
    pub fn bin_figures(&self, arena: usize) -> impl Iterator<Item = BinFigures> {
        let shared = self.arenas().nth(arena);
        (0..=BINS).filter_map(move |bin| {
            let chunks = shared?.chunks.0.lock();
            let (bins, is_unsorted) = (chunks.arena.index.bins()?, bin == BINS);
            let list = bins.sorted.get(bin).unwrap_or(&bins.unsorted);
            let sizes = list.iter().take(chunks.arena.free_chunks).map(|chunk| chunk.0.size());
            let none = BinFigures { is_unsorted, from: usize::MAX, to: 0, total: 0, count: 0 };
            let figures = sizes.fold(none, |sum, size| BinFigures {
                from: sum.from.min(size),
                to: sum.to.max(size),
                total: sum.total + size,
                count: sum.count + 1,
                is_unsorted,
            });
            (figures.count > 0).then_some(figures)
        })
    }
}
