//! Which list each freed block was found on, in four bits for each smallest block.

use rustc_hash::FxHashMap;

use super::{Bin, Cause, Damage, State};
use crate::address::Address;
use crate::address_list::prefetch;

/// Smallest blocks to a leaf. Leaves exist only where there are marks.
const LEAF: u64 = 8192;
/// A mark's other bits are the number of its state, which is never `InUse`'s zero.
const UPPER_HALF: u8 = 8;

pub(super) struct Marks {
    /// No two blocks start less than 2 to this power apart, and each is aligned to half of that.
    shift: u32,
    leaves: FxHashMap<u64, Box<[u8; LEAF as usize / 2]>>,
    count: u64,
}

impl Marks {
    pub fn new(smallest_block: u64) -> Self {
        Self { shift: smallest_block.ilog2(), leaves: FxHashMap::default(), count: 0 }
    }

    /// Adds a block to `bin` and marks it, unless it or one that would overlap it has a mark.
    #[inline]
    pub fn enter(&mut self, bin: &mut Bin, block: Address, size: u64) -> Result<(), Damage> {
        debug_assert!((1..UPPER_HALF).contains(&(bin.kind as u8)));
        let (leaf, byte, bit, half) = self.place(block);
        let byte = &mut self.leaves.entry(leaf).or_insert_with(|| Box::new([0; _]))[byte];
        match *byte >> bit & 7 {
            0 => *byte |= (half | bin.kind as u8) << bit,
            earlier => return Err(listed_twice(bin, block, State::ALL[earlier as usize])),
        }
        self.count += 1;
        bin.add(block, size);
        Ok(())
    }

    /// Starts to fetch the place of a block's mark.
    #[inline]
    pub fn prefetch(&self, block: Address) {
        let (leaf, byte, ..) = self.place(block);
        self.leaves.get(&leaf).into_iter().for_each(|leaf| prefetch(&leaf[byte]));
    }

    /// Removes a block's mark.
    #[inline]
    pub fn take(&mut self, block: Address) -> Option<State> {
        if self.count == 0 {
            return None;
        }
        let (leaf, byte, bit, half) = self.place(block);
        let byte = &mut self.leaves.get_mut(&leaf)?[byte];
        let state = (*byte >> bit & 15).wrapping_sub(half);
        (1..UPPER_HALF).contains(&state).then(|| {
            *byte &= !(15 << bit);
            self.count -= 1;
            State::ALL[state as usize]
        })
    }

    /// The lowest block that still has a mark.
    pub fn first_left(&self) -> Option<Address> {
        let in_leaf = |(&leaf, bytes): (&u64, &[u8; LEAF as usize / 2])| {
            let marks = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
            let (mark, unit) = marks.zip(leaf * LEAF..).find(|&(mark, _)| mark != 0)?;
            Some(Address((2 * unit + u64::from(mark >= UPPER_HALF)) << (self.shift - 1)))
        };
        let leaves = self.leaves.iter().take_while(|_| self.count > 0);
        leaves.map(|(leaf, bytes)| (leaf, &**bytes)).filter_map(in_leaf).min()
    }

    #[inline]
    fn place(&self, block: Address) -> (u64, usize, u8, u8) {
        let unit = block.0 >> self.shift;
        let half = (block.0 >> (self.shift - 1) & 1) as u8 * UPPER_HALF;
        (unit / LEAF, (unit % LEAF / 2) as usize, (unit % 2 * 4) as u8, half)
    }
}

#[cold]
fn listed_twice(bin: &Bin, block: Address, earlier: State) -> Damage {
    let problem = if earlier == bin.kind {
        format!("{bin} comes to the chunk {block} a second time: it is in a cycle, or in two lists")
    } else {
        format!("the chunk {block} is in {bin}, and is also listed as {earlier}")
    };
    Cause::DoubleFree.at(block, problem)
}
