//! Chooses a sampled process's interval.
//!
//! An estimate's error depends on how many samples it rests on, so a small heap needs a shorter
//! interval than the one asked for. It gets that as far as the samples stay cheap. Each sample
//! carries its own weight, so a change of interval brings no bias.

use std::num::NonZeroUsize;
use std::time::Duration;

use clearheap_wire::Setup;

use crate::trace::Time;

/// A holder of a tenth of the peak then has a standard error of at most 7%, and mostly half of that,
/// since large blocks are exact and points are spread evenly.
const SAMPLES_AT_PEAK: f64 = 2000.0;
/// The share of the time that the samples may take, in all threads together.
const BUDGET: f64 = 0.015;
/// The cost is an average over about this many seconds.
const MEMORY: f64 = 0.1;

pub struct Pace {
    shortest: usize,
    longest: usize,
    interval: usize,
    chosen_at: Time,
    /// The seconds that samples would have taken at an interval of one byte, out of how many.
    /// Both fade with age.
    cost: f64,
    seconds: f64,
}

impl Pace {
    /// `None` if every block is recorded.
    pub fn new(setup: &Setup, start: Time) -> Option<Self> {
        let (shortest, longest) = (setup.shortest_interval()?.get(), setup.sample?.get());
        // The first samples are dear, for no unwind rule is cached yet. So the past counts as free.
        let (interval, cost, seconds) = (shortest, 0.0, MEMORY);
        Some(Self { shortest, longest, interval, chosen_at: start, cost, seconds })
    }

    /// The process has `spent` so long on samples since the last choice.
    pub fn choose(&mut self, time: Time, spent: Duration, peak_bytes: u64) -> Option<NonZeroUsize> {
        let passed = Time(time.0.saturating_sub(self.chosen_at.0)).seconds();
        let fading = (-passed / MEMORY).exp();
        self.chosen_at = time;
        self.cost = self.cost * fading + spent.as_secs_f64() * self.interval as f64;
        self.seconds = self.seconds * fading + passed;

        let affordable = self.cost / self.seconds / BUDGET;
        let wanted = affordable.max(peak_bytes as f64 / SAMPLES_AT_PEAK) as usize;
        // Few distinct weights pack better.
        let step = self.shortest.div_ceil(4);
        self.interval = (wanted / step * step).clamp(self.shortest, self.longest);
        NonZeroUsize::new(self.interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The interval after a second in which samples would take `share` of the time at 1 KiB.
    fn settled(share: f64, peak_bytes: u64) -> usize {
        let (shortest, longest, chosen_at) = (1024, 16 * 1024, Time(0));
        let mut pace =
            Pace { shortest, longest, interval: shortest, chosen_at, cost: 0.0, seconds: MEMORY };
        for millisecond in 1..=1000 {
            let spent = Duration::from_secs_f64(1e-3 * share * 1024.0 / pace.interval as f64);
            pace.choose(Time(1000 * millisecond), spent, peak_bytes);
        }
        pace.interval
    }

    #[test]
    fn the_interval_follows_the_heap_and_the_cost_within_its_bounds() {
        assert_eq!(settled(0.001, 100_000), 1024);
        assert_eq!(settled(0.001, 4096 * SAMPLES_AT_PEAK as u64), 4096);
        assert_eq!(settled(8.1 * BUDGET, 100_000), 8192);
        assert_eq!([settled(1.0, 0), settled(0.0, 1 << 40)], [16 * 1024; 2]);
    }
}
