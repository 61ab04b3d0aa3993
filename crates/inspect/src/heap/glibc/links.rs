//! Reads the sizes and links of listed chunks, quickly even if a list has millions.
//!
//! A list jumps all over the heap, so each step is a system call. Once those have cost as much as
//! reading the whole heap in order would, that is done instead, and the chunks that look listed are
//! kept in a small table. The table is only a cache: what it lacks is still read directly.
//!
//! Even in the table each step would wait for a cache miss. So an entry also names the one that
//! comes some steps later, which is fetched meanwhile.

use std::iter;

use super::Glibc;
use super::format::{ChunkAddress, Header};
use super::regions::Shape;
use crate::address::Address;
use crate::address_list::{AddressList, prefetch};
use crate::heap::SizeWord;
use crate::target::{Reader, Target};

/// Heap bytes that can be swept in the time of one system call.
const BYTES_PER_CALL: u64 = 4 << 10;
/// Links are kept as distances in this unit, which reaches 16 GiB.
const UNIT: i64 = 8;
/// Steps that together take about as long as a cache miss.
const LOOKAHEAD: usize = 6;
/// An index that no table reaches.
const NOWHERE: u32 = u32::MAX;

/// A chunk on a list with `N` links, which are unmasked.
#[derive(Clone, Copy)]
pub(super) struct Node<const N: usize> {
    pub size: u64,
    pub links: [Address; N],
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Entry<const N: usize> {
    size: u16,
    distances: [i32; N],
    /// The indices of the chunk that the first link leads to, and of the one `LOOKAHEAD` steps on.
    next: u32,
    ahead: u32,
}

impl<const N: usize> Entry<N> {
    #[inline]
    fn links(self, chunk: Address) -> [Address; N] {
        self.distances.map(|distance| chunk + (i64::from(distance) * UNIT) as u64)
    }
}

pub(super) struct Links<'a, const N: usize> {
    target: &'a Target,
    glibc: &'a Glibc,
    /// Safe-linking, from 2.32, mixes a link with its own address.
    masked: bool,
    calls_before_sweep: u64,
    chunks: AddressList,
    entries: Vec<Entry<N>>,
    /// The chunk that follows the last one asked for, and its index.
    expected: (Address, u32),
}

impl<'a, const N: usize> Links<'a, N> {
    pub fn new(target: &'a Target, glibc: &'a Glibc, masked: bool) -> Self {
        let bytes: u64 = glibc.arena_regions().map(|region| region.span.len()).sum();
        let calls_before_sweep = bytes / BYTES_PER_CALL + 1;
        Self {
            target,
            glibc,
            masked,
            calls_before_sweep,
            chunks: AddressList::default(),
            entries: Vec::new(),
            expected: (Address::NULL, NOWHERE),
        }
    }

    #[inline]
    pub fn get(&mut self, chunk: ChunkAddress) -> Option<Node<N>> {
        let index = if chunk.0 == self.expected.0 { self.expected.1 } else { self.index(chunk.0) };
        if let Some(&entry) = self.entries.get(index as usize) {
            let links = entry.links(chunk.0);
            self.expected = (links[0], entry.next);
            return Some(Node { size: entry.size.into(), links });
        }
        self.calls_before_sweep = self.calls_before_sweep.wrapping_sub(1);
        if self.calls_before_sweep == 0 {
            self.sweep();
            self.connect();
        }
        self.read(chunk)
    }

    /// The chunks that follow the last one asked for, as far as the table has them.
    pub fn coming(&self) -> impl Iterator<Item = ChunkAddress> {
        let steps = iter::successors(Some(self.expected), |&(chunk, index)| {
            let entry = self.entries.get(index as usize)?;
            self.entries.get(entry.ahead as usize).into_iter().for_each(prefetch);
            Some((entry.links(chunk)[0], entry.next))
        });
        steps.map(|(chunk, _)| ChunkAddress(chunk))
    }

    #[inline]
    fn index(&self, chunk: Address) -> u32 {
        let found = self.chunks.floor(chunk).filter(|&(_, found)| found == chunk);
        found.map_or(NOWHERE, |(index, _)| index as u32)
    }

    /// Reads one chunk from the target itself.
    pub fn read(&self, chunk: ChunkAddress) -> Option<Node<N>> {
        let [_, word, links @ ..] = self.target.words::<4>(chunk.0)?;
        Some(Node { size: SizeWord(word).size(), links: self.unmask(chunk, links) })
    }

    fn unmask(&self, chunk: ChunkAddress, links: [u64; 2]) -> [Address; N] {
        let mask = if self.masked { self.glibc.format.block(chunk).0 >> 12 } else { 0 };
        std::array::from_fn(|index| Address(links[index] ^ mask))
    }

    #[cold]
    fn sweep(&mut self) {
        let format = self.glibc.format;
        let mut reader = Reader::new(self.target);
        for region in self.glibc.arena_regions() {
            let mut chunk = region.first;
            while let Some([_, word, links @ ..]) = reader.words::<4>(chunk.0) {
                let word = SizeWord(word);
                chunk = match region.shape(&mut reader, chunk, word) {
                    Shape::Chunk => {
                        let next = chunk.after(word.size());
                        // Only a free chunk has two links. A cached one looks like any in use.
                        let listed = N == 1
                            || Header::read(&mut reader, next).is_some_and(Header::follows_free);
                        if listed && let Some(entry) = self.entry(chunk, word.size(), links) {
                            self.chunks.push(chunk.0);
                            self.entries.push(entry);
                        }
                        next
                    }
                    Shape::Top => break,
                    Shape::Fence(_) | Shape::Broken => {
                        let Some(next) = region.resume(self.target, format.block(chunk)) else {
                            break;
                        };
                        next
                    }
                };
            }
        }
    }

    /// No step here waits for the one before, so their cache misses overlap.
    #[cold]
    fn connect(&mut self) {
        let mut later = self.chunks.iter().enumerate().skip(2 * LOOKAHEAD);
        for (index, chunk) in self.chunks.iter().enumerate() {
            if let Some((index, chunk)) = later.next() {
                self.chunks.prefetch(self.entries[index].links(chunk)[0]);
            }
            self.entries[index].next = self.index(self.entries[index].links(chunk)[0]);
            self.entries[index].ahead = self.entries[index].next;
        }
        for index in (1..LOOKAHEAD).flat_map(|_| 0..self.chunks.len()) {
            let ahead = self.entries.get(self.entries[index].ahead as usize);
            self.entries[index].ahead = ahead.map_or(NOWHERE, |entry| entry.next);
        }
    }

    #[inline]
    fn entry(&self, chunk: ChunkAddress, size: u64, links: [u64; 2]) -> Option<Entry<N>> {
        let mut distances = [0; N];
        for (distance, link) in distances.iter_mut().zip(self.unmask(chunk, links)) {
            let bytes = (link - chunk.0) as i64;
            *distance = i32::try_from(bytes / UNIT)
                .ok()
                .filter(|_| bytes % UNIT == 0 && link != Address::NULL)?;
        }
        Some(Entry { size: size.try_into().ok()?, distances, next: NOWHERE, ahead: NOWHERE })
    }
}
