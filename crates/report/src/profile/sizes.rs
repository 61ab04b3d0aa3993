//! How many blocks of each size were allocated.

use crate::trace::Amount;

/// Sizes up to this are counted one by one.
const EXACT: u64 = 4096;
/// The first range ends at two to this power.
const FIRST_POWER: u32 = 3;

pub struct Sizes {
    exact: Box<[Amount]>,
    /// By the power of two at which their range ends.
    larger: [Amount; 65],
}

/// The blocks with more than half of `up_to` bytes. The first range starts at zero.
pub struct Range {
    pub up_to: u64,
    pub amount: Amount,
    /// The size that most of them have, and their number. Not known for large blocks.
    pub commonest: Option<(u64, f64)>,
}

impl Default for Sizes {
    fn default() -> Self {
        let exact = vec![Amount::default(); EXACT as usize + 1].into();
        Self { exact, larger: [Amount::default(); _] }
    }
}

impl Sizes {
    #[inline(always)]
    pub fn add(&mut self, size: u64, amount: Amount) {
        match self.exact.get_mut(size as usize) {
            Some(exact) => *exact += amount,
            None => self.larger[(size - 1).ilog2() as usize + 1] += amount,
        }
    }

    /// Those that are not empty, the smallest first.
    pub fn ranges(&self) -> impl Iterator<Item = Range> {
        let range = |power: u32| {
            let up_to = 2_u64.saturating_pow(power);
            if up_to > EXACT {
                return Range { up_to, amount: self.larger[power as usize], commonest: None };
            }
            let from = if power == FIRST_POWER { 0 } else { up_to / 2 + 1 };
            let sizes = (from..=up_to).map(|size| (size, self.exact[size as usize]));
            let counts = sizes.clone().map(|(size, amount)| (size, amount.blocks));
            let commonest = counts.max_by(|a, b| a.1.total_cmp(&b.1));
            Range { up_to, amount: sizes.map(|(_, amount)| amount).sum(), commonest }
        };
        (FIRST_POWER..=64).map(range).filter(|range| !range.amount.is_zero())
    }
}
