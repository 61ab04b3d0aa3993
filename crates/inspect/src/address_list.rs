//! Millions of ascending addresses, in two bytes each, any of which is found in two cache misses.
//!
//! ```text
//!  runs     a stretch of granules with no large gap: its first granule, and its place in `firsts`
//!  firsts   for each granule, the index of the first address in or after it
//!  offsets  for each address, its offset in its granule
//! ```

use std::ops::Range;

use crate::address::Address;

/// The offsets of one granule fill a cache line or two.
const GRANULE: u64 = 4096;
/// A gap of more granules starts a new run.
const LONGEST_GAP: u64 = 256;

struct Run {
    granule: u64,
    place: usize,
}

#[derive(Default)]
pub(crate) struct AddressList {
    runs: Vec<Run>,
    firsts: Vec<u32>,
    offsets: Vec<u16>,
}

impl AddressList {
    /// Appends an address that is above all the others.
    #[inline]
    pub fn push(&mut self, address: Address) {
        let (granule, places) = (address.0 / GRANULE, self.firsts.len());
        let place = self.runs.last().map(|run| run.place as u64 + (granule - run.granule));
        let place = place.filter(|&place| place <= places as u64 + LONGEST_GAP);
        self.runs.extend(place.is_none().then_some(Run { granule, place: places }));
        self.firsts.resize(place.map_or(places, |place| place as usize) + 1, self.len() as u32);
        self.offsets.push((address.0 % GRANULE) as u16);
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn get(&self, index: usize) -> Address {
        let place = self.firsts.partition_point(|&first| first as usize <= index) - 1;
        let run = &self.runs[self.runs.partition_point(|run| run.place <= place) - 1];
        let granule = run.granule + (place - run.place) as u64;
        Address(granule * GRANULE + u64::from(self.offsets[index]))
    }

    pub fn iter(&self) -> impl Iterator<Item = Address> {
        let ends = self.runs.iter().skip(1).map(|run| run.place).chain([self.firsts.len()]);
        let places = |(run, end): (&Run, usize)| (run.place..end).zip(run.granule..);
        self.runs.iter().zip(ends).flat_map(places).flat_map(|(place, granule)| {
            let offsets = &self.offsets[self.first_in(place)..self.first_in(place + 1)];
            offsets.iter().map(move |&offset| Address(granule * GRANULE + u64::from(offset)))
        })
    }

    #[inline]
    fn first_in(&self, place: usize) -> usize {
        self.firsts.get(place).map_or(self.len(), |&first| first as usize)
    }

    /// The indices of the addresses in the granule of `address`.
    #[inline]
    fn around(&self, address: Address) -> Option<Range<usize>> {
        let granule = address.0 / GRANULE;
        let number = self.runs.partition_point(|run| run.granule <= granule).checked_sub(1)?;
        let run = &self.runs[number];
        let end = self.runs.get(number + 1).map_or(self.firsts.len(), |next| next.place);
        let place = run.place + (granule - run.granule) as usize;
        Some(self.first_in(place.min(end))..self.first_in((place + 1).min(end)))
    }

    /// Starts to fetch what a search for `address` will read.
    #[inline]
    pub fn prefetch(&self, address: Address) {
        let offsets = &self.offsets[self.around(address).unwrap_or_default()];
        offsets.first().into_iter().chain(offsets.last()).for_each(prefetch);
    }

    /// The last address that is not above `address`, with its index.
    #[inline]
    pub fn floor(&self, address: Address) -> Option<(usize, Address)> {
        let (Range { start: first, end: next }, offset) =
            (self.around(address)?, (address.0 % GRANULE) as u16);
        // Counting reads the lines side by side, where a search would wait for one after the other.
        let below = self.offsets[first..next].iter().filter(|&&other| other <= offset).count();
        let index = (first + below).checked_sub(1)?;
        Some(match below {
            0 => (index, self.get(index)),
            _ => (index, address.align_down(GRANULE) + u64::from(self.offsets[index])),
        })
    }
}

/// Starts to bring `item` into the cache.
#[inline]
pub(crate) fn prefetch<T>(item: &T) {
    clearheap_alloc::address::Address(std::ptr::from_ref(item).addr()).prefetch_for_write();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_a_plain_list_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut list, mut plain, mut last) = (AddressList::default(), Vec::new(), Address(5000));
        assert_eq!(list.floor(last), None);
        for _ in 0..5000 {
            let bits = random.u32(..24);
            last = last + random.u64(1..=1 << bits);
            list.push(last);
            plain.push(last);
        }
        assert!((0..plain.len()).all(|index| list.get(index) == plain[index]));
        assert!(list.iter().eq(plain.iter().copied()));
        let near = plain.iter().flat_map(|&at| [at - 1, at, at + 1, at + GRANULE, at + (1 << 21)]);
        for address in near.chain([Address::NULL, Address(u64::MAX)]) {
            let index = plain.partition_point(|&other| other <= address).checked_sub(1);
            assert_eq!(list.floor(address), index.map(|index| (index, plain[index])));
        }
    }
}
