//! The live blocks of one process, by their addresses.
//!
//! A hash table of millions of blocks misses the CPU's cache on every call. So small blocks, which
//! are many and lie close together, have a *cell* in a copy of their part of the address space:
//!
//! ```text
//! address   | which leaf | which cell: 7 bits | 0000 |
//! cell      | the block's number + 1 | its size: 8 bits |      zero if there is none
//! ```

use std::mem;

use clearheap_alloc::address::Address;

use super::near::NearMap;
use crate::trace::BlockNumber;

const GRAIN: usize = 16;
/// A leaf is half the size of what it stands for, so a lone block costs no more than 1 KiB.
const CELLS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Live {
    pub number: BlockNumber,
    /// In a sample, the bytes that it stands for.
    pub bytes: u64,
}

#[derive(Default)]
pub struct Blocks {
    /// Places in `leaves`.
    directory: NearMap<u32>,
    leaves: Vec<[u64; CELLS]>,
    others: NearMap<Live>,
}

impl Blocks {
    /// Returns a block of like size that still had the address.
    #[inline(always)]
    pub fn insert(&mut self, block: Address, live: Live) -> Option<Live> {
        let (Ok(size), true) = (u8::try_from(live.bytes), block.is_aligned(GRAIN)) else {
            return self.others.insert(key(block), live).or_else(|| self.take_cell(block));
        };
        let leaf = self.directory.get(&leaf_key(block)).copied();
        let leaf = leaf.unwrap_or_else(|| self.add_leaf(block));
        let cell = &mut self.leaves[leaf as usize][block.0 / GRAIN % CELLS];
        unpack(mem::replace(cell, (live.number.0 + 1) << 8 | u64::from(size)))
    }

    #[inline(always)]
    pub fn remove(&mut self, block: Address) -> Option<Live> {
        self.take_cell(block).or_else(|| self.others.remove(&key(block)))
    }

    #[inline(always)]
    fn take_cell(&mut self, block: Address) -> Option<Live> {
        let &leaf = self.directory.get(&leaf_key(block)).filter(|_| block.is_aligned(GRAIN))?;
        unpack(mem::take(&mut self.leaves[leaf as usize][block.0 / GRAIN % CELLS]))
    }

    #[cold]
    fn add_leaf(&mut self, block: Address) -> u32 {
        let leaf = self.leaves.len() as u32;
        self.leaves.push([0; CELLS]);
        self.directory.insert(leaf_key(block), leaf);
        leaf
    }
}

#[inline]
fn unpack(cell: u64) -> Option<Live> {
    Some(Live { number: BlockNumber((cell >> 8).checked_sub(1)?), bytes: cell & 0xff })
}

#[inline]
fn leaf_key(block: Address) -> u64 {
    (block.0 / GRAIN / CELLS) as u64
}

/// Its low bits are those that differ between neighbours.
#[inline]
fn key(block: Address) -> u64 {
    (block.0 as u64).rotate_right(4)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_for_any_size_and_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut blocks, mut model) = (Blocks::default(), HashMap::new());
        for number in 0..50_000 {
            let block = Address(0x5000_0000 + 8 * random.usize(..2000));
            assert_eq!(blocks.remove(block), model.remove(&block));
            if random.bool() {
                let live = Live { number: BlockNumber(number), bytes: random.u64(..400) };
                assert_eq!(blocks.insert(block, live), model.insert(block, live));
            }
        }
    }
}
