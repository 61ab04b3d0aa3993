//! Chooses a sampled process's interval.
//!
//! An estimate's error depends on how many samples it rests on, so a small heap needs a shorter
//! interval than the one asked for. It gets that as far as the samples stay cheap. Each sample
//! carries its own weight, so a change of interval brings no bias.

use std::num::NonZeroUsize;

use clearheap_wire::Setup;

use crate::trace::Time;

/// A holder of a tenth of the peak then has a standard error of about 4%: half of what the bound
/// of 1/√n says, as large blocks are exact and points are spread evenly.
const SAMPLES_AT_PEAK: f64 = 800.0;
/// At about 0.1 µs each, they take 2% of a thread's time.
const SAMPLES_PER_SECOND: f64 = 200_000.0;
/// The rate of allocation is an average over about this many seconds.
const MEMORY: f64 = 0.1;

#[derive(Clone)]
pub struct Pace {
    shortest: usize,
    longest: usize,
    interval: usize,
    chosen_at: Time,
    /// The intervals that have been sampled, and the time that they took. Both fade with age.
    bytes: f64,
    seconds: f64,
}

impl Pace {
    /// `None` if every block is recorded.
    pub fn new(setup: &Setup, start: Time) -> Option<Self> {
        let (shortest, longest) = (setup.shortest_interval()?.get(), setup.sample?.get());
        let interval = shortest;
        Some(Self { shortest, longest, interval, chosen_at: start, bytes: 0.0, seconds: 0.0 })
    }

    /// A large block costs no more than any other sample.
    #[inline]
    pub fn note_sample(&mut self, weight: u64) {
        self.bytes += weight.min(self.interval as u64) as f64;
    }

    pub fn choose(&mut self, time: Time, peak_bytes: u64) -> Option<NonZeroUsize> {
        let passed = Time(time.0.saturating_sub(self.chosen_at.0)).seconds();
        (self.chosen_at, self.seconds) = (time, self.seconds + passed);
        let affordable = self.bytes / self.seconds / SAMPLES_PER_SECOND;
        let fading = (-passed / MEMORY).exp();
        (self.bytes, self.seconds) = (self.bytes * fading, self.seconds * fading);

        let wanted = affordable.max(peak_bytes as f64 / SAMPLES_AT_PEAK) as usize;
        // Few distinct weights pack better.
        let step = self.shortest.div_ceil(4);
        self.interval = (wanted / step * step).clamp(self.shortest, self.longest);
        NonZeroUsize::new(self.interval)
    }
}
