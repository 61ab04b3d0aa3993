//! Chooses a sampled process's intervals.
//!
//! An estimate's error depends on how many samples it rests on, so a small heap needs shorter
//! intervals than the one asked for. It gets them as far as the samples stay cheap. A sample tells
//! about the peak only if its block lasts, so the size classes whose blocks do get more of them.
//! Each sample carries its own weight, so none of this brings a bias.

use std::num::NonZeroUsize;
use std::time::Duration;

use clearheap_wire::{BySize, Setup};
use foldhash::HashMap;

use crate::trace::{BlockNumber, Time};

/// A holder of a tenth of the peak then has a standard error of at most 7%, and mostly half of that,
/// since large blocks are exact and points are spread evenly.
const SAMPLES_AT_PEAK: f64 = 2000.0;
/// The share of the time that taking samples may have, in all threads together. Their frees and the
/// cache lines that they displace cost about twice as much again.
const BUDGET: f64 = 0.003;
/// The cost is an average over about this many seconds.
const MEMORY: f64 = 0.1;

pub struct Pace {
    shortest: usize,
    longest: usize,
    /// The interval of a class whose blocks last no better or worse than all.
    typical: f64,
    intervals: BySize<usize>,
    chosen_at: Time,
    /// The seconds that samples would have taken at a typical interval of one byte, out of how many.
    /// Both fade with age.
    cost: f64,
    seconds: f64,
    classes: BySize<Tally>,
    /// The size and the weight of each live sample that `classes` counts.
    live: HashMap<BlockNumber, (usize, u64)>,
}

/// A class's bytes, as estimated.
#[derive(Clone, Copy, Default)]
struct Tally {
    allocated: u64,
    live: u64,
    most_live: u64,
}

impl Pace {
    /// `None` if every block is recorded.
    pub fn new(setup: &Setup, start: Time) -> Option<Self> {
        Some(Self::between(setup.shortest_interval()?, setup.sample?, start))
    }

    fn between(shortest: NonZeroUsize, longest: NonZeroUsize, start: Time) -> Self {
        Self {
            shortest: shortest.get(),
            longest: longest.get(),
            typical: shortest.get() as f64,
            intervals: BySize([shortest.get(); _]),
            chosen_at: start,
            // The first samples are dear, for no unwind rule is cached yet. So the past counts as free.
            cost: 0.0,
            seconds: MEMORY,
            classes: BySize([Tally::default(); _]),
            live: HashMap::default(),
        }
    }

    pub fn allocated(&mut self, block: BlockNumber, size: usize, weight: u64) {
        // No choice changes how a larger one is treated.
        if size < self.longest {
            let class = self.classes.of_mut(size);
            class.allocated = class.allocated.saturating_add(weight);
            class.live = class.live.wrapping_add(weight);
            class.most_live = class.most_live.max(class.live);
            self.live.insert(block, (size, weight));
        }
    }

    pub fn freed(&mut self, block: BlockNumber) {
        if let Some((size, weight)) = self.live.remove(&block) {
            let class = self.classes.of_mut(size);
            class.live = class.live.wrapping_sub(weight);
        }
    }

    /// The process has `spent` so long on samples since the last choice.
    pub fn choose(&mut self, time: Time, spent: Duration, peak_bytes: u64) -> &BySize<usize> {
        let passed = Time(time.0.saturating_sub(self.chosen_at.0)).seconds();
        let fading = (-passed / MEMORY).exp();
        self.chosen_at = time;
        self.cost = self.cost * fading + spent.as_secs_f64() * self.typical;
        self.seconds = self.seconds * fading + passed;

        let affordable = self.cost / self.seconds / BUDGET;
        let wanted = affordable.max(peak_bytes as f64 / SAMPLES_AT_PEAK);
        self.typical = wanted.clamp(self.shortest as f64, self.longest as f64);
        self.share_out();
        &self.intervals
    }

    /// For a given number of samples, the variance is least if each class's interval goes with the
    /// root of its turnover (Neyman's allocation). Neither then exceeds that of the typical interval
    /// for all, but for the bounds.
    fn share_out(&mut self) {
        // A class counts as lasting until a sample or two of it have been freed.
        let turnover = |allocated, held| (allocated + self.typical) / (held + self.typical);
        let total =
            |bytes: fn(&Tally) -> u64| self.classes.0.iter().map(|it| bytes(it) as f64).sum();
        let overall = turnover(total(|it| it.allocated), total(|it| it.most_live));
        // Few distinct weights pack better.
        let step = self.shortest.div_ceil(4);
        for (interval, class) in self.intervals.0.iter_mut().zip(&self.classes.0) {
            let own = turnover(class.allocated as f64, class.most_live as f64);
            let wanted = (self.typical * (own / overall).sqrt()) as usize;
            *interval = (wanted / step * step).clamp(self.shortest, self.longest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace() -> Pace {
        let [shortest, longest] = [1024, 16 * 1024].map(|it| NonZeroUsize::new(it).unwrap());
        Pace::between(shortest, longest, Time(0))
    }

    /// The interval after a second in which samples would take `share` of the time at 1 KiB.
    fn settled(share: f64, peak_bytes: u64) -> usize {
        let (mut pace, mut interval) = (pace(), 1024);
        for millisecond in 1..=1000 {
            let spent = Duration::from_secs_f64(1e-3 * share * 1024.0 / interval as f64);
            interval = *pace.choose(Time(1000 * millisecond), spent, peak_bytes).of(64);
        }
        interval
    }

    #[test]
    fn the_interval_follows_the_heap_and_the_cost_within_its_bounds() {
        assert_eq!(settled(0.001, 100_000), 1024);
        assert_eq!(settled(0.001, 4096 * SAMPLES_AT_PEAK as u64), 4096);
        // It lies between two steps, and takes each in turn.
        assert!([8192, 8448].contains(&settled(8.1 * BUDGET, 100_000)));
        assert_eq!([settled(1.0, 0), settled(0.0, 1 << 40)], [16 * 1024; 2]);
    }

    #[test]
    fn a_size_whose_blocks_last_gets_more_samples_than_one_whose_blocks_go() {
        let mut pace = pace();
        for number in 0..16_000 {
            let (block, lasts) = (BlockNumber(number), number % 16 == 0);
            pace.allocated(block, if lasts { 48 } else { 200 }, 1024);
            if !lasts {
                pace.freed(block);
            }
        }
        let intervals = pace.choose(Time(0), Duration::ZERO, 8192 * SAMPLES_AT_PEAK as u64);
        assert_eq!([intervals.of(48), intervals.of(200)], [&2048, &(16 * 1024)]);
    }
}
