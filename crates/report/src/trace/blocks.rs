//! Something for each live block, in memory that grows with the live blocks only.

use super::BlockNumber;
use super::events::Fault;
use crate::near::NearMap;

/// Most blocks die young, and never leave a table that fits the CPU's cache.
const YOUNG: usize = 1 << 14;

/// A map from the numbers of live blocks.
pub struct BlockTable<T> {
    /// The last blocks, each at its number modulo the length.
    young: Box<[Option<T>; YOUNG]>,
    old: NearMap<T>,
    next: u64,
}

impl<T> Default for BlockTable<T> {
    fn default() -> Self {
        let young: Box<[_]> = std::iter::repeat_with(|| None).take(YOUNG).collect();
        let young = young.try_into().ok().expect("it has that length");
        Self { young, old: NearMap::default(), next: 0 }
    }
}

impl<T> BlockTable<T> {
    /// Adds the next block. Every block must be added, in order.
    #[inline]
    pub fn push(&mut self, value: T) {
        if let Some(survivor) = self.young[self.next as usize % YOUNG].replace(value) {
            self.old.insert(self.next - YOUNG as u64, survivor);
        }
        self.next += 1;
    }

    /// Takes out a block that is freed. The error is one for [`Trace::events`](super::Trace::events).
    #[inline]
    pub fn remove(&mut self, block: BlockNumber) -> Result<T, Fault> {
        let value = if self.next.wrapping_sub(block.0).wrapping_sub(1) < YOUNG as u64 {
            self.young[block.0 as usize % YOUNG].take()
        } else {
            self.old.remove(&block.0)
        };
        value.ok_or("frees a block twice")
    }
}
