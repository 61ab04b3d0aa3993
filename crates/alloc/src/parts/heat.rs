//! Heat: the evidence that a size is worth a class. Racing threads may lose a count.

use super::class::{Class, MEDIUM_CLASSES};
use super::relaxed::{Byte, Half};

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
pub(crate) struct MediumHeat([Byte; MEDIUM_CLASSES]);

impl MediumHeat {
    pub const fn cold() -> Self {
        Self([const { Byte::zero() }; _])
    }

    #[inline(always)]
    pub fn is_hot(&self, class: Class) -> bool {
        class.medium_index().is_some_and(|index| self.0[index].get() > u8::MAX / 2)
    }

    #[inline]
    pub fn freed(&self, class: Class, chunks: usize) {
        self.add(class, 2 * chunks as isize);
        // A class that has just turned hot must outlast the misses that fill its stacks.
        if self.is_hot(class) {
            self.add(class, u8::MAX.into());
        }
    }

    #[inline]
    pub fn allocated(&self, class: Class, chunks: usize) {
        self.add(class, -(chunks as isize));
    }

    #[inline]
    fn add(&self, class: Class, change: isize) {
        if let Some(heat) = class.medium_index().map(|index| &self.0[index]) {
            heat.set((isize::from(heat.get()) + change).clamp(0, u8::MAX.into()) as u8);
        }
    }
}
