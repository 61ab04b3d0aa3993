//! Heat: the evidence that a size is worth a class. Racing threads may lose a count.

use super::class::{Class, MEDIUM_CLASSES};
use super::relaxed::Half;
use super::stack::MAX_CAPACITY;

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

/// The heat of each medium class in one arena. Rounding pays for blocks that come and go, and only
/// wastes on those that pile up. So a chunk that comes back adds two, and one that leaves takes one.
/// Above [`full`] it adds only one: a burst that was freed earns the rounding of one as large.
pub(crate) struct MediumHeat([Half; MEDIUM_CLASSES]);

/// A class is hot above half of this. Rounding a bulky block wastes more, and saves a smaller share
/// of the time that is spent on it.
#[inline(always)]
fn full(class: Class) -> u32 {
    if class.is_bulky() { 2047 } else { 255 }
}

impl MediumHeat {
    pub const fn cold() -> Self {
        Self([const { Half::zero() }; _])
    }

    #[inline(always)]
    pub fn is_hot(&self, class: Class) -> bool {
        class.medium_index().is_some_and(|index| self.0[index].get() > full(class) / 2)
    }

    #[inline]
    pub fn freed(&self, class: Class, chunks: usize) {
        self.change(class, |heat| match heat + 2 * chunks as u32 {
            cold if cold <= full(class) / 2 => cold,
            // A class that has just turned hot must outlast the misses that fill its stacks.
            _ => (heat + chunks as u32).clamp(full(class), MAX_CAPACITY as u32),
        });
    }

    #[inline]
    pub fn allocated(&self, class: Class, chunks: usize) {
        self.change(class, |heat| heat.saturating_sub(chunks as u32));
    }

    /// Makes the bulky classes cold, so that they are hot only while they come and go at a high rate.
    pub fn end_epoch(&self) {
        Class::mediums()
            .filter(|class| class.is_bulky())
            .for_each(|class| self.change(class, |_| 0));
    }

    #[inline]
    fn change(&self, class: Class, new: impl FnOnce(u32) -> u32) {
        if let Some(heat) = class.medium_index().map(|index| &self.0[index]) {
            heat.set(new(heat.get()));
        }
    }
}
