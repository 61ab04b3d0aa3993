//! The sizes of cells: each multiple of 16 bytes up to 256, and then eight to each doubling.
//!
//! Where pages may [move](super::moving), a size of up to 16 KiB has two *mobile* classes as well:
//! one for brief blocks and one for lasting ones. Their runs are long enough to be worth a move.

/// The largest cell that shares its run.
pub const LARGEST: usize = 256 << 10;
const SIZES: u8 = Class::of(LARGEST).0 + 1;
const MOBILE_SIZES: u8 = Class::of(16 << 10).0 + 1;
pub const COUNT: usize = (SIZES + 2 * MOBILE_SIZES) as usize;

/// The lengths of shared runs. An empty run's memory serves any class of its length.
pub const RUN_LENGTHS: [usize; 3] = [64 << 10, 128 << 10, 1 << 20];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// The smallest that holds `bytes`, which is from 1 to [`LARGEST`].
    #[inline(always)]
    pub const fn of(bytes: usize) -> Self {
        let last = bytes - 1;
        if last < 256 {
            return Self((last / 16) as u8);
        }
        let shift = last.ilog2() - 3;
        Self((16 + 8 * (shift as usize - 5) + (last >> shift) - 8) as u8)
    }

    /// The class of its size for a block whose pages may move. The smallest lasting blocks stay in
    /// this one: their runs are seldom idle, and moves would break up their huge pages.
    #[inline(always)]
    pub fn mobile(self, is_brief: bool) -> Self {
        const FIRST_LASTING: u8 = Class::of(257).0;
        let is_mobile = (self.0 < MOBILE_SIZES) & (is_brief | (self.0 >= FIRST_LASTING));
        Self(self.0 + u8::from(is_mobile) * (SIZES + u8::from(is_brief) * MOBILE_SIZES))
    }

    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub const fn size(self) -> usize {
        let ordinary = if self.0 < SIZES { self.0 } else { (self.0 - SIZES) % MOBILE_SIZES };
        match ordinary as usize {
            small @ ..16 => 16 * (small + 1),
            large => (9 + large % 8) << (large / 8 + 3),
        }
    }

    /// Its place in [`RUN_LENGTHS`].
    #[inline(always)]
    pub fn tier(self) -> usize {
        const LAST_OF_FIRST: Class = Class::of(RUN_LENGTHS[0] / 9);
        match self.0 {
            SIZES.. => 1,
            ordinary => 2 * usize::from(ordinary > LAST_OF_FIRST.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        for bytes in 1..=LARGEST {
            let class = Class::of(bytes);
            assert!(class.size() >= bytes, "{bytes}");
            assert_eq!([true, false].map(|brief| class.mobile(brief).size()), [class.size(); 2]);
            assert!(class.0 == 0 || Class(class.0 - 1).size() < bytes, "{bytes}");
        }
    }
}
