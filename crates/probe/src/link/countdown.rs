//! A thread's count of bytes to its next sample.

use core::cell::Cell;

use super::seat::Seat;

/// Zero in a thread that has no seat, so that its first allocation does not pass.
pub struct Countdown {
    /// Up to and with the next point. Zero before the first is chosen.
    pub left: Cell<usize>,
    /// From that point to the end of its interval.
    pub beyond: Cell<usize>,
    random: Cell<u64>,
}

impl Countdown {
    pub(super) const fn new() -> Self {
        Self { left: Cell::new(0), beyond: Cell::new(0), random: Cell::new(0) }
    }

    /// The calling thread's.
    #[inline(always)]
    pub fn of_thread<'call>() -> &'call Self {
        &Seat::current().countdown
    }

    /// Counts off `size` bytes, unless they reach the next point.
    #[inline(always)]
    pub fn passes(&self, size: usize) -> bool {
        let left = self.left.get();
        if left > size {
            self.left.set(left - size);
        }
        left > size
    }

    pub(super) fn seed(&self, seed: u64) {
        self.random.set(seed);
    }

    /// A counter, with its bits mixed by a wide multiplication.
    pub fn random(&self) -> usize {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        self.random.update(|count| count.wrapping_add(GOLDEN));
        let count = self.random.get();
        let product = u128::from(count) * u128::from(count.rotate_left(32) ^ GOLDEN);
        (product >> 64 ^ product) as usize
    }
}
