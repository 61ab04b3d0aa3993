//! The things that are counted for each stack.

use std::iter::Sum;
use std::ops::{AddAssign, Neg};

use crate::trace::Amount;

/// A way to rank stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The bytes in use at the window's end, less those at its start.
    Growth,
    /// The bytes in use when the process had the most.
    Peak,
    /// The number of blocks ever allocated.
    Allocations,
    /// Their bytes.
    Allocated,
    /// The number of blocks that their thread freed almost at once.
    ShortLived,
    /// The bytes in use at the end.
    Unfreed,
}

impl Measure {
    /// In the order of a report.
    pub const ALL: [Self; 6] = [
        Self::Growth,
        Self::Peak,
        Self::Allocations,
        Self::Allocated,
        Self::ShortLived,
        Self::Unfreed,
    ];

    /// As the command line has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Growth => "growth",
            Self::Peak => "peak",
            Self::Allocations => "allocations",
            Self::Allocated => "allocated",
            Self::ShortLived => "short-lived",
            Self::Unfreed => "unfreed",
        }
    }

    pub(super) fn counts_blocks(self) -> bool {
        matches!(self, Self::Allocations | Self::ShortLived)
    }

    /// The number to rank by.
    pub(super) fn weigh(self, amount: Amount) -> f64 {
        if self.counts_blocks() { amount.blocks } else { amount.bytes }
    }
}

/// All that is counted for one stack, or for several together.
#[derive(Clone, Copy, Default)]
pub struct Amounts {
    pub allocated: Amount,
    pub short_lived: Amount,
    pub peak: Amount,
    pub unfreed: Amount,
    pub growth: Amount,
}

impl Amounts {
    pub fn get(&self, measure: Measure) -> Amount {
        match measure {
            Measure::Growth => self.growth,
            Measure::Peak => self.peak,
            Measure::Allocations | Measure::Allocated => self.allocated,
            Measure::ShortLived => self.short_lived,
            Measure::Unfreed => self.unfreed,
        }
    }

    pub fn weight(&self, measure: Measure) -> f64 {
        measure.weigh(self.get(measure))
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, more: Self) {
        self.allocated += more.allocated;
        self.short_lived += more.short_lived;
        self.peak += more.peak;
        self.unfreed += more.unfreed;
        self.growth += more.growth;
    }
}

impl Neg for Amounts {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            allocated: -self.allocated,
            short_lived: -self.short_lived,
            peak: -self.peak,
            unfreed: -self.unfreed,
            growth: -self.growth,
        }
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|amounts| sum += amounts);
        sum
    }
}
