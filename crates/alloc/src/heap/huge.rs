//! Huge pages: asked for only where memory is going to be touched all over.
//!
//! A huge page saves 511 faults, and costs up to 2 MiB if the program wanted only a little of it.
//! Small blocks are dense by nature. Large ones often are not, so the heap looks: it leaves some
//! with ordinary pages, and later asks the kernel how much of those became resident.

use core::sync::atomic::Ordering::Relaxed;

use super::Heap;
use crate::address::{Address, HUGE_PAGE, Span};
use crate::observer::Observer;
use crate::os::System;
use crate::parts::relaxed::Word;
use crate::setting::Setting;

/// An arena of this size gets huge pages: the last one, half unused, is then a small share. The
/// main arena starts sooner, as the rest of the process outweighs one such page.
const HUGE_FROM: usize = 16 << 20;
const MAIN_HUGE_FROM: usize = 6 << 20;
/// Blocks up to this size count as dense.
const MAX_SMALL: usize = 64 << 10;
/// A mapping of this size gets huge pages unseen. Filled from one end, it wastes one at most.
const GIANT: usize = 16 << 20;
/// So many dense samples in a row make large blocks count as dense.
const DENSE_SAMPLES: usize = 2;
/// Even then one large block in so many is a sample.
const SAMPLE_EVERY: usize = 8;

/// What an arena grows by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pages {
    Small,
    /// Small ones in place of huge ones, to compare their prices.
    SmallTimed,
    Huge,
}

/// What has been seen of how the program fills large blocks. Races only blur it.
pub(super) struct Density {
    /// The middle of a large block that got ordinary pages, or null.
    sample: Word,
    dense_samples: Word,
    /// The large blocks that have got huge pages since the last sample.
    unsampled: Word,
}

impl Density {
    pub const fn new() -> Self {
        Self { sample: Word::zero(), dense_samples: Word::zero(), unsampled: Word::zero() }
    }
}

impl<S: System, O: Observer> Heap<S, O> {
    fn may_use_huge(&self) -> bool {
        // With larger pages, a huge one is far too large.
        !self.settings.is_on(Setting::NoHugePages) && self.system.page_size() == 4096
    }

    /// The pages by which an arena of `footprint` bytes should grow for a chunk of `size`.
    pub(super) fn pages_for(&self, number: u8, footprint: usize, size: usize) -> Pages {
        let is_dense = self.may_use_huge() && (size <= MAX_SMALL || self.is_dense());
        if !is_dense || !self.may_have_huge(number, footprint) {
            Pages::Small
        } else if self.huge_price.prefers_small(&self.system) {
            Pages::SmallTimed
        } else {
            Pages::Huge
        }
    }

    /// Advises on the memory that an arena has gained for a chunk of `size`.
    ///
    /// # Safety
    /// It is fresh, and nobody else has it yet.
    pub(super) unsafe fn advise_arena(&self, memory: Span, size: usize, pages: Pages) {
        match pages {
            Pages::Small if size > MAX_SMALL => {
                self.take_sample(Span::at(memory.start, memory.len().min(size) / 2));
            }
            Pages::Small => {}
            // SAFETY: the caller's promise.
            Pages::SmallTimed => unsafe { self.huge_price.time_small(&self.system, memory) },
            Pages::Huge => {
                let huge = memory.whole(HUGE_PAGE);
                self.advise(huge, true);
                if !huge.is_empty()
                    // SAFETY: the caller's promise.
                    && unsafe { self.huge_price.time_huge(&self.system, huge.start) }
                {
                    self.advise(Span { start: huge.start + HUGE_PAGE, end: huge.end }, false);
                }
            }
        }
    }

    /// Advises on a new mapping. One that is `zeroed` is often a table that stays sparse.
    pub(super) fn advise_mapping(&self, mapping: Span, zeroed: bool) {
        if !self.may_use_huge() || self.huge_price.is_paused(&self.system) {
            return;
        }
        let is_dense = self.is_dense() || mapping.len() >= GIANT;
        if is_dense && !zeroed && !mapping.whole(HUGE_PAGE).is_empty() {
            // All of it, for `mremap` needs it to stay one mapping.
            self.system.advise_huge(mapping, true);
        } else {
            self.take_sample(mapping);
        }
    }

    /// Advises on a mapping that `realloc` has grown from `old_len`, which means that it was full.
    pub(super) fn advise_grown(&self, mapping: Span, old_len: usize) {
        if (old_len + 1..=mapping.len()).contains(&MAIN_HUGE_FROM) && self.may_use_huge() {
            self.system.advise_huge(mapping, true);
        }
    }

    fn take_sample(&self, block: Span) {
        self.density.sample.set((block.start + block.len() / 2).0);
        self.density.unsampled.set(0);
    }

    /// Whether the last large blocks that were looked at had been filled.
    pub(super) fn has_seen_dense(&self) -> bool {
        self.density.dense_samples.get() >= DENSE_SAMPLES
    }

    /// Whether the large block that is about to be made is likely to be filled.
    fn is_dense(&self) -> bool {
        let Density { sample, dense_samples, unsampled } = &self.density;
        if sample.get() != 0 {
            match self.system.is_resident(Address(sample.get())) {
                Some(true) => dense_samples.set(dense_samples.get() + 1),
                Some(false) => dense_samples.set(0),
                None => {}
            }
            sample.set(0);
        }
        unsampled.set(unsampled.get() + 1);
        self.has_seen_dense() && unsampled.get() < SAMPLE_EVERY
    }

    fn advise(&self, memory: Span, wanted: bool) {
        if !memory.is_empty() {
            self.system.advise_huge(memory, wanted);
            self.note_huge(memory, wanted);
        }
    }

    /// Notes whether huge pages are wanted in each one that `memory`, an arena's, touches.
    pub(super) fn note_huge(&self, memory: Span, wanted: bool) {
        let starts = (memory.start.align_down(HUGE_PAGE).0..memory.end.0).step_by(HUGE_PAGE);
        for flag in starts.filter_map(|start| self.page_map.huge(Address(start))) {
            if flag.load(Relaxed) != wanted {
                flag.store(wanted, Relaxed);
            }
        }
    }

    /// Whether a huge page is wanted at `address`.
    pub(super) fn is_huge(&self, address: Address) -> bool {
        self.page_map.huge(address).is_some_and(|flag| flag.load(Relaxed))
    }

    /// Whether an arena is large enough to have huge pages.
    pub(super) fn may_have_huge(&self, number: u8, footprint: usize) -> bool {
        self.may_use_huge() && footprint >= if number == 0 { MAIN_HUGE_FROM } else { HUGE_FROM }
    }

    /// Withdraws the wish for huge pages where `pages` cover one in part, or the kernel would soon
    /// fill it again.
    pub(super) fn split_huge(&self, pages: Span) {
        for edge in [pages.start, pages.end].into_iter().filter(|edge| !edge.is_aligned(HUGE_PAGE))
        {
            if self.is_huge(edge) {
                self.advise(Span::at(edge.align_down(HUGE_PAGE), HUGE_PAGE), false);
            }
        }
    }
}
