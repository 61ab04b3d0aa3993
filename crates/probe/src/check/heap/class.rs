//! The sizes of cells: each multiple of 16 bytes up to 256, and then eight to each doubling.
//! Each small size has a second class, for *brief* blocks: those that are expected to be freed soon.

/// The largest cell that shares its run.
pub const LARGEST: usize = 256 << 10;
const SIZES: u8 = Class::of(LARGEST).0 + 1;
const BRIEF_SIZES: u8 = Class::of(8 << 10).0 + 1;
pub const COUNT: usize = (SIZES + BRIEF_SIZES) as usize;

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

    /// That of its size for brief blocks, if there is one.
    #[inline(always)]
    pub fn brief(self) -> Self {
        Self(self.0 + if self.0 < BRIEF_SIZES { SIZES } else { 0 })
    }

    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub const fn size(self) -> usize {
        match (self.0 % SIZES) as usize {
            small @ ..16 => 16 * (small + 1),
            large => (9 + large % 8) << (large / 8 + 3),
        }
    }

    /// Its place in [`RUN_LENGTHS`].
    #[inline(always)]
    pub fn tier(self) -> usize {
        const LAST: [Class; 2] = [Class::of(256), Class::of(RUN_LENGTHS[1] / 9)];
        if self.0 >= SIZES { 1 } else { LAST.iter().filter(|last| self.0 > last.0).count() }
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
            assert_eq!(class.brief().size(), class.size());
            assert!(class.0 == 0 || Class(class.0 - 1).size() < bytes, "{bytes}");
        }
    }
}
