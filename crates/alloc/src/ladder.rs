//! Sizes that rise geometrically from 1 KiB, with `2^BITS` rungs in each doubling.

#[cfg(test)]
mod tests;

pub(crate) struct Ladder<const BITS: u32>;

const LOWEST_LOG: u32 = 10;

impl<const BITS: u32> Ladder<BITS> {
    /// The size of rung 0.
    pub const LOWEST: usize = 1 << LOWEST_LOG;

    /// The highest rung at or below `size`, which is at least [`Self::LOWEST`].
    #[inline]
    pub const fn rung(size: usize) -> usize {
        let log = (size | Self::LOWEST).ilog2();
        (((log - LOWEST_LOG) as usize) << BITS) + (size >> (log - BITS)) - (1 << BITS)
    }

    #[inline]
    pub const fn size(rung: usize) -> usize {
        ((1 << BITS) + rung % (1 << BITS)) << ((rung >> BITS) as u32 + LOWEST_LOG - BITS)
    }
}
