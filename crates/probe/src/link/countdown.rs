//! A thread's bytes are counted off into intervals, and each gets one random *point*:
//!
//! ```text
//! blocks     |  a  | b |   c    | d |e|    f     |
//! intervals  |       ·    |    ·       |   ·              b, c and f are sampled
//! ```
//!
//! Every byte of an interval has the same chance, so its point stands for all of them without bias.
//! Unlike independent points, these leave almost no error in a long run of one caller's blocks.

use core::cell::Cell;
use core::num::NonZeroUsize;

use super::seat::Seat;

/// All zeroes in a thread that has no seat, so that its first allocation does not pass.
pub struct Countdown {
    /// Up to and with the next stop: the point, or else the interval's last byte.
    left: Cell<usize>,
    /// From the point to the end of its interval, until the point is reached.
    beyond: Cell<Option<usize>>,
    interval: Cell<usize>,
    random: Cell<u64>,
}

impl Countdown {
    pub(super) const fn new() -> Self {
        let (left, interval) = (Cell::new(0), Cell::new(0));
        Self { left, beyond: Cell::new(None), interval, random: Cell::new(0) }
    }

    /// The calling thread's.
    #[inline(always)]
    pub fn of_thread<'call>() -> &'call Self {
        &Seat::current().countdown
    }

    /// Counts off `size` bytes, unless they reach the next stop.
    #[inline(always)]
    pub fn passes(&self, size: usize) -> bool {
        self.pass_with(size, Some).is_some()
    }

    /// The same, if `take` then gives something for that size.
    #[inline(always)]
    pub fn pass_with<T>(&self, size: usize, take: impl FnOnce(usize) -> Option<T>) -> Option<T> {
        let left = self.left.get();
        (left > size).then(|| take(size))?.inspect(|_| self.left.set(left - size))
    }

    /// Counts off any block, and returns the bytes that it stands for if it is in the sample. One
    /// that is as long as the interval always is, and stands for itself. New intervals get the
    /// length `wanted`.
    pub(super) fn weigh(&self, size: usize, wanted: NonZeroUsize) -> Option<NonZeroUsize> {
        if self.left.get() == 0 {
            self.start_interval(wanted);
        }
        if size >= self.interval.get() {
            return NonZeroUsize::new(size);
        }
        let (mut weight, mut rest) = (0, size);
        while rest >= self.left.get() {
            rest -= self.left.get();
            match self.beyond.take() {
                Some(beyond) => {
                    weight += self.interval.get();
                    self.left.set(beyond);
                }
                None => self.start_interval(wanted),
            }
        }
        self.left.set(self.left.get() - rest);
        NonZeroUsize::new(weight)
    }

    /// Lets all blocks pass from now on.
    pub(super) fn stop(&self) {
        self.left.set(usize::MAX);
    }

    pub(super) fn seed(&self, seed: u64) {
        self.random.set(seed);
    }

    fn start_interval(&self, length: NonZeroUsize) {
        let point = ((u128::from(self.random()) * length.get() as u128) >> 64) as usize;
        self.interval.set(length.get());
        self.left.set(point + 1);
        self.beyond.set(Some(length.get() - 1 - point));
    }

    /// A counter, with its bits mixed by a wide multiplication.
    pub(super) fn random(&self) -> u64 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        self.random.update(|count| count.wrapping_add(GOLDEN));
        let count = self.random.get();
        let product = u128::from(count) * u128::from(count.rotate_left(32) ^ GOLDEN);
        (product >> 64 ^ product) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_in_a_strict_rhythm_is_estimated_without_bias_while_the_interval_changes() {
        const SIZES: [usize; 5] = [16, 1000, 56, 3000, 24];
        const ROUNDS: usize = 1_000_000;
        let (countdown, mut estimates) = (Countdown::new(), [0; SIZES.len()]);
        for round in 0..ROUNDS {
            let wanted = NonZeroUsize::new(512 << (round / 3 % 4)).unwrap();
            for (size, estimate) in SIZES.into_iter().zip(&mut estimates) {
                if !countdown.passes(size) {
                    *estimate += countdown.weigh(size, wanted).map_or(0, NonZeroUsize::get);
                }
            }
        }
        for (size, estimate) in SIZES.into_iter().zip(estimates) {
            let ratio = estimate as f64 / (size * ROUNDS) as f64;
            assert!((ratio - 1.0).abs() < 0.03, "{ratio} for {size} bytes");
        }
    }
}
