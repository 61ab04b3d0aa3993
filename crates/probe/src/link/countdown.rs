//! A thread's bytes of each size class are counted off into intervals, and each interval gets one
//! random *point*:
//!
//! ```text
//! blocks     |  a  | b |   c    | d |e|    f     |
//! intervals  |       ·    |    ·       |   ·              b, c and f are sampled
//! ```
//!
//! Every byte of an interval has the same chance, so its point stands for all of them without bias.
//! Unlike independent points, these leave almost no error where one caller has most of a class's
//! blocks for a while.

use core::cell::Cell;
use core::num::NonZeroUsize;

use clearheap_wire::BySize;

use super::seat::Seat;

/// All zeroes in a thread that has no seat, so that its first allocation does not pass.
pub struct Countdown {
    /// Up to and with the next stop: the point, or else the interval's last byte.
    left: BySize<Cell<usize>>,
    intervals: BySize<Interval>,
    random: Cell<u64>,
}

struct Interval {
    length: Cell<usize>,
    /// From the point to the end, until the point is reached.
    beyond: Cell<Option<usize>>,
}

impl Countdown {
    pub(super) const fn new() -> Self {
        let intervals = [const { Interval { length: Cell::new(0), beyond: Cell::new(None) } }; _];
        let left = BySize([const { Cell::new(0) }; _]);
        Self { left, intervals: BySize(intervals), random: Cell::new(0) }
    }

    /// The calling thread's.
    #[inline(always)]
    pub fn of_thread<'call>() -> &'call Self {
        &Seat::current().countdown
    }

    /// Counts off `size` bytes, unless they reach the next stop. A block without a class always stops.
    #[inline(always)]
    pub fn passes(&self, size: usize) -> bool {
        self.pass_with(size, Some).is_some()
    }

    /// The same, if `take` then gives something for that size.
    #[inline(always)]
    pub fn pass_with<T>(&self, size: usize, take: impl FnOnce(usize) -> Option<T>) -> Option<T> {
        let left = self.left.of_class(size)?;
        let before = left.get();
        if before <= size {
            return None;
        }
        take(size).inspect(|_| left.set(before - size))
    }

    /// Counts off any block, and returns the bytes that it stands for if it is in the sample. One
    /// that is as long as the interval always is, and stands for itself. New intervals get the
    /// length `wanted`.
    pub(super) fn weigh(&self, size: usize, wanted: NonZeroUsize) -> Option<NonZeroUsize> {
        let (left, Interval { length, beyond }) = (self.left.of(size), self.intervals.of(size));
        let start_interval = || {
            let point = ((u128::from(self.random()) * wanted.get() as u128) >> 64) as usize;
            length.set(wanted.get());
            left.set(point + 1);
            beyond.set(Some(wanted.get() - 1 - point));
        };
        if left.get() == 0 {
            start_interval();
        }
        // Such a block uses up no interval. With `length` alone, its class might never get a new one.
        if size >= length.get().max(wanted.get()) {
            return NonZeroUsize::new(size);
        }
        let (mut weight, mut rest) = (0, size);
        while rest >= left.get() {
            rest -= left.get();
            match beyond.take() {
                Some(beyond) => {
                    weight += length.get();
                    left.set(beyond);
                }
                None => start_interval(),
            }
        }
        left.set(left.get() - rest);
        NonZeroUsize::new(weight)
    }

    /// Lets all blocks pass from now on.
    pub(super) fn stop(&self) {
        self.left.0.iter().for_each(|left| left.set(usize::MAX));
    }

    pub(super) fn seed(&self, seed: u64) {
        self.random.set(seed);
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
