//! Heat: the evidence that a size is worth a class. Racing threads may lose a count.

use super::class::{Class, MEDIUM_CLASSES};
use super::relaxed::{Half, Word};
use super::stack::MAX_CAPACITY;
use crate::os::System;

/// The weight of a call that had to go to an arena.
pub(crate) const MISS: u32 = 4;
/// The weight of a small chunk from the tcache, which is still slower than a slot.
pub(crate) const HIT: u32 = 1;

/// Heat that only rises. Once it is hot nobody writes it again, so all threads can share it.
pub(crate) struct Heat(Half);

impl Heat {
    pub const fn cold() -> Self {
        Self(Half::zero())
    }

    /// Adds `weight`, and says whether it was hot.
    #[inline]
    pub fn warm(&self, weight: u32) -> bool {
        const HOT: u32 = 64 * MISS;
        let old = self.0.get();
        if old < HOT && weight > 0 {
            self.0.set(old + weight);
        }
        old >= HOT
    }
}

/// A medium class is hot above half of this.
const FULL: u32 = 255;
/// No program fills so many bytes within so many milliseconds.
const BRISK_BYTES: usize = 1 << 30;
const BRISK_TIME: usize = 8;

/// The heat of each medium class in one arena. Rounding pays for blocks that come and go, and only
/// wastes on those that pile up. So a chunk that comes back adds two, and one that leaves takes one.
/// Above [`FULL`] it adds only one: a burst that was freed earns the rounding of one as large.
///
/// Filling a bulky block dwarfs the cost of the bins. So those classes stay cold unless their chunks
/// come back *briskly*: faster than the program could fill them.
pub(crate) struct MediumHeat {
    classes: [Half; MEDIUM_CLASSES],
    /// The bulky bytes that have come back, and since when. Once brisk, they are counted no further.
    bulky_bytes: Word,
    since: Word,
}

impl MediumHeat {
    pub const fn cold() -> Self {
        Self {
            classes: [const { Half::zero() }; _],
            bulky_bytes: Word::zero(),
            since: Word::zero(),
        }
    }

    #[inline(always)]
    pub fn is_hot(&self, class: Class) -> bool {
        class.medium_index().is_some_and(|index| self.classes[index].get() > FULL / 2)
    }

    #[inline]
    pub fn freed(&self, class: Class, chunks: usize, system: &impl System) {
        if class.is_bulky() && !self.is_brisk_with(chunks * class.size(), system) {
            return;
        }
        self.change(class, |heat| match heat + 2 * chunks as u32 {
            cold if cold <= FULL / 2 => cold,
            // A class that has just turned hot must outlast the misses that fill its stacks.
            _ => (heat + chunks as u32).clamp(FULL, MAX_CAPACITY as u32),
        });
    }

    #[inline]
    pub fn allocated(&self, class: Class, chunks: usize) {
        self.change(class, |heat| heat.saturating_sub(chunks as u32));
    }

    /// Makes the bulky classes prove themselves again.
    pub fn end_epoch(&self) {
        self.bulky_bytes.set(0);
        Class::mediums().filter(|it| it.is_bulky()).for_each(|class| self.change(class, |_| 0));
    }

    fn is_brisk_with(&self, bytes: usize, system: &impl System) -> bool {
        let before = self.bulky_bytes.get();
        if before < BRISK_BYTES {
            if before == 0 {
                self.since.set(system.now() as usize);
            }
            let is_slow = || (system.now() as usize).wrapping_sub(self.since.get()) >= BRISK_TIME;
            let sum = before + bytes;
            self.bulky_bytes.set(if sum >= BRISK_BYTES && is_slow() { 0 } else { sum });
        }
        before >= BRISK_BYTES
    }

    #[inline]
    fn change(&self, class: Class, new: impl FnOnce(u32) -> u32) {
        if let Some(heat) = class.medium_index().map(|index| &self.classes[index]) {
            heat.set(new(heat.get()));
        }
    }
}
