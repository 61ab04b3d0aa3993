//! Something for each live block, in memory that grows with the live blocks only.
//!
//! Most blocks die young, and never leave a ring that fits the CPU's cache. The survivors of each 64
//! consecutive blocks move out together as a *group*, so that few keys are hashed.

use foldhash::HashMap;

use super::BlockNumber;
use super::Fault;

const YOUNG: u64 = 1 << 14;
const GROUP: u64 = u64::BITS as u64;

/// A map from the numbers of live blocks.
pub struct BlockTable<T> {
    /// The blocks from `first_young` to `next`, each at its number modulo the length.
    young: Box<[Option<T>; YOUNG as usize]>,
    first_young: u64,
    next: u64,
    /// By their blocks' numbers, divided by [`GROUP`].
    old: HashMap<u64, Group<T>>,
}

struct Group<T> {
    /// A bit for each block that has a place in `values`.
    members: u64,
    values: Box<[Option<T>]>,
    live: usize,
}

impl<T> Default for BlockTable<T> {
    fn default() -> Self {
        let young: Box<[_]> = (0..YOUNG).map(|_| None).collect();
        let young = young.try_into().ok().expect("it has that length");
        Self { young, first_young: 0, next: 0, old: HashMap::default() }
    }
}

impl<T> BlockTable<T> {
    /// Adds the next block. Every block must be added, in order.
    #[inline]
    pub fn push(&mut self, value: T) {
        if self.next - self.first_young == YOUNG {
            self.move_out_oldest();
        }
        self.young[(self.next % YOUNG) as usize] = Some(value);
        self.next += 1;
    }

    /// Takes out a block that is freed. The error is one for [`Trace::events`](super::Trace::events).
    #[inline]
    pub fn remove(&mut self, BlockNumber(number): BlockNumber) -> Result<T, Fault> {
        let value = if (self.first_young..self.next).contains(&number) {
            self.young[(number % YOUNG) as usize].take()
        } else {
            self.remove_old(number)
        };
        value.ok_or("frees a block twice")
    }

    fn move_out_oldest(&mut self) {
        let oldest = &mut self.young[(self.first_young % YOUNG) as usize..][..GROUP as usize];
        let group = Group::of_survivors(u64::MAX, oldest);
        if group.live > 0 {
            self.old.insert(self.first_young / GROUP, group);
        }
        self.first_young += GROUP;
    }

    #[inline]
    fn remove_old(&mut self, number: u64) -> Option<T> {
        let (key, bit) = (number / GROUP, 1 << (number % GROUP));
        let group = self.old.get_mut(&key).filter(|group| group.members & bit != 0)?;
        let value = group.values[(group.members & (bit - 1)).count_ones() as usize].take()?;
        group.live -= 1;
        if group.live == 0 {
            self.old.remove(&key);
        } else if 8 * group.live <= group.values.len() {
            *group = Group::of_survivors(group.members, &mut group.values);
        }
        Some(value)
    }
}

impl<T> Group<T> {
    /// Empties `values`, which has a place for each bit in `places`.
    fn of_survivors(mut places: u64, values: &mut [Option<T>]) -> Self {
        let mut members = 0_u64;
        for value in &*values {
            let bit = places & places.wrapping_neg();
            members |= if value.is_some() { bit } else { 0 };
            places ^= bit;
        }
        let live = members.count_ones() as usize;
        let mut survivors = Vec::with_capacity(live);
        survivors.extend(values.iter_mut().filter_map(Option::take).map(Some));
        Self { members, values: survivors.into(), live }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_comes_out_once_and_the_dead_take_no_room() {
        let (mut table, mut live) = (BlockTable::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..10 * YOUNG {
            table.push(number);
            live.push(number);
            if live.len() > 20_000 {
                let freed = live.swap_remove(random.usize(..live.len()));
                assert_eq!(table.remove(BlockNumber(freed)), Ok(freed));
                assert!(table.remove(BlockNumber(freed)).is_err());
            }
        }
        assert!(table.old.values().all(|group| group.values.len() < 8 * group.live));
        assert!(live.into_iter().all(|number| table.remove(BlockNumber(number)) == Ok(number)));
        assert!(table.old.is_empty());
    }
}
