//! Follows the lists of freed chunks, checks each step, and marks the chunks for the walk.
//!
//! ```text
//!  tcache    head -> block -> block -> NULL       links masked from 2.32
//!  fastbin   head -> chunk -> chunk -> NULL       the same
//!  bin       bin <-> chunk <-> chunk <-> bin      never masked
//! ```

use std::ops::RangeInclusive;

use clearheap_text::count;

use super::format::ChunkAddress;
use super::links::{Links, Node};
use super::state::{BinHead, Field};
use super::tcache::SMALL_BINS;
use super::{Glibc, Part};
use crate::address::Address;
use crate::heap::marks::Marks;
use crate::heap::{Bin, Cause, Damage, Findings, Owner, State};
use crate::target::Target;

/// The index of the first bin for a range of sizes, the unsorted bin's being 0.
const FIRST_LARGE_BIN: usize = 63;

/// The chunks of a list whose marks are fetched together.
const BATCH: usize = 64;

/// A tcache bin or a fastbin.
struct Cache {
    bin: Bin,
    head: Field,
    sizes: RangeInclusive<u64>,
    /// What a tcache's counter says.
    count: Option<u64>,
}

/// Why a list ends early.
enum Stop {
    Damaged(Damage),
    /// The core lacks this chunk.
    Missing(Address),
}

pub(super) struct Lists<'a> {
    pub target: &'a Target,
    pub glibc: &'a Glibc,
    pub marks: &'a mut Marks,
    pub findings: &'a mut Findings,
}

impl Lists<'_> {
    /// Follows the tcaches and the fastbins.
    pub fn follow_caches(&mut self) {
        let caches = self.caches();
        let mut links = Links::new(self.target, self.glibc, self.are_masked(&caches));
        for mut cache in caches {
            let result = self.follow_cache(&mut links, &mut cache);
            self.record(cache.bin, result);
        }
    }

    /// Follows the unsorted, small and large bins.
    pub fn follow_bins(&mut self) {
        let format = self.glibc.format;
        let mut links = Links::new(self.target, self.glibc, false);
        for (arena, state) in self.glibc.arenas.iter().enumerate() {
            for (index, head) in state.bins.iter().enumerate() {
                let size = format.nth_size(index.clamp(1, FIRST_LARGE_BIN) - 1);
                let (kind, sizes) = match index {
                    0 => (State::Unsorted, size..=u64::MAX),
                    1..FIRST_LARGE_BIN => (State::SmallBin, size..=size),
                    _ => (State::LargeBin, size..=u64::MAX),
                };
                let mut bin = Bin::new(Owner::Arena(arena), kind);
                let result = self.follow_bin(&mut links, &mut bin, head, sizes);
                self.record(bin, result);
            }
        }
    }

    fn caches(&self) -> Vec<Cache> {
        let format = self.glibc.format;
        let mut caches = Vec::new();
        for tcache in &self.glibc.tcaches {
            caches.extend(tcache.bins.iter().enumerate().map(|(index, bin)| {
                let size = format.nth_size(index.min(SMALL_BINS - 1));
                Cache {
                    bin: Bin::new(Owner::Thread(tcache.thread), State::Tcache),
                    head: bin.head,
                    sizes: size..=if index < SMALL_BINS { size } else { u64::MAX },
                    count: Some(bin.count),
                }
            }));
        }
        for (arena, state) in self.glibc.arenas.iter().enumerate() {
            caches.extend(state.fastbins.iter().enumerate().map(|(index, &head)| Cache {
                bin: Bin::new(Owner::Arena(arena), State::Fastbin),
                head,
                sizes: format.fastbin_size(index)..=format.fastbin_size(index),
                count: None,
            }));
        }
        caches.retain(|cache| cache.head.value != Address::NULL || cache.count > Some(0));
        caches
    }

    /// Tries both readings of each list's first link. A link that is the end of a list, or leads to
    /// a chunk of the right size, speaks for its reading.
    fn are_masked(&self, caches: &[Cache]) -> bool {
        let votes = |masked| {
            let links = Links::<1>::new(self.target, self.glibc, masked);
            let makes_sense = |cache: &&Cache| {
                let Some(Node { links: [next], .. }) =
                    links.read(self.chunk(cache, cache.head.value))
                else {
                    return false;
                };
                match next {
                    Address::NULL => cache.count.is_none_or(|count| count == 1),
                    _ => links
                        .read(self.chunk(cache, next))
                        .is_some_and(|node| cache.sizes.contains(&node.size)),
                }
            };
            caches.iter().filter(makes_sense).count()
        };
        votes(true) >= votes(false)
    }

    /// The chunk that a link of `cache` stands for.
    fn chunk(&self, cache: &Cache, link: Address) -> ChunkAddress {
        if cache.bin.kind == State::Tcache {
            self.glibc.format.chunk(link)
        } else {
            ChunkAddress(link)
        }
    }

    fn follow_cache(&mut self, links: &mut Links<1>, cache: &mut Cache) -> Result<(), Stop> {
        let mut link = cache.head;
        while link.value != Address::NULL {
            let chunk = self.chunk(cache, link.value);
            let Node { links: [next], .. } =
                self.enter(links, &mut cache.bin, link.at, chunk, &cache.sizes)?;
            link = Field { at: self.glibc.format.block(chunk), value: next };
        }
        match cache.count {
            Some(expected) if expected != cache.bin.count => {
                let (bin, listed) = (&cache.bin, count(cache.bin.count, "chunk"));
                Err(blame(
                    bin,
                    link.at,
                    format!("a list in {bin} ends after {listed}, but its counter says {expected}"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn follow_bin(
        &mut self,
        links: &mut Links<2>,
        bin: &mut Bin,
        head: &BinHead,
        mut sizes: RangeInclusive<u64>,
    ) -> Result<(), Stop> {
        let format = self.glibc.format;
        let bad_back_link =
            |bin: &Bin, chunk: ChunkAddress, back: Address, previous: ChunkAddress| {
                let problem = format!(
                    "a back link in {bin} is {back}, but the chunk before it is at {}",
                    previous.0
                );
                blame(bin, format.block(chunk) + format.word, problem)
            };
        let (mut previous, mut chunk) = (head.address, head.forward);
        while chunk != head.address {
            let Node { size, links: [next, back] } =
                self.enter(links, bin, format.block(previous), chunk, &sizes)?;
            if back != previous.0 {
                return Err(bad_back_link(bin, chunk, back, previous));
            }
            if bin.kind == State::LargeBin {
                // It is sorted, largest first, and each size's first chunk links to the next size's.
                if size < *sizes.end() {
                    self.check_size_links(bin, chunk)?;
                }
                sizes = *sizes.start()..=size;
            }
            (previous, chunk) = (chunk, ChunkAddress(next));
        }
        if head.back == previous {
            Ok(())
        } else {
            Err(bad_back_link(bin, chunk, head.back.0, previous))
        }
    }

    fn check_size_links(&self, bin: &Bin, chunk: ChunkAddress) -> Result<(), Stop> {
        let format = self.glibc.format;
        let field =
            |chunk: ChunkAddress, index: u64| format.block(chunk) + (2 + index) * format.word;
        for index in 0..2 {
            let at = field(chunk, index);
            let other = self.target.pointer(at).ok_or(Stop::Missing(at))?;
            if self.glibc.part(other).is_none() {
                return Err(blame(
                    bin,
                    at,
                    format!("a size link in {bin} leads to {other}, outside the heap"),
                ));
            }
            let answer_at = field(ChunkAddress(other), 1 - index);
            if self.target.pointer(answer_at).ok_or(Stop::Missing(answer_at))? != chunk.0 {
                let problem =
                    format!("a size link in {bin} does not lead back to the chunk at {}", chunk.0);
                return Err(blame(bin, answer_at, problem));
            }
        }
        Ok(())
    }

    /// Takes one step, by the link at `link_at`. No chunk is entered twice, so every list ends.
    #[inline]
    fn enter<const N: usize>(
        &mut self,
        links: &mut Links<N>,
        bin: &mut Bin,
        link_at: Address,
        chunk: ChunkAddress,
        sizes: &RangeInclusive<u64>,
    ) -> Result<Node<N>, Stop> {
        let format = self.glibc.format;
        let block = format.block(chunk);
        let belongs = match (self.glibc.part(block), bin.owner) {
            (Some(Part::Arena(region)), Owner::Arena(arena)) => region.arena == arena,
            (part, Owner::Thread(_)) => part.is_some(),
            _ => false,
        };
        if !belongs
            && self.target.is_mapped(block.span(1))
            && !self.glibc.findings.unchecked.is_empty()
        {
            return Err(Stop::Missing(block));
        }
        if !belongs || !format.is_aligned(chunk) {
            return Err(blame(
                bin,
                link_at,
                format!("a link in {bin} leads to {block}, which is no chunk of its heap"),
            ));
        }
        let node = links.get(chunk).ok_or(Stop::Missing(block))?;
        if !sizes.contains(&node.size) {
            let problem = format!(
                "a link in {bin} leads to {block}, whose size of {:#x} does not belong there",
                node.size
            );
            return Err(blame(bin, link_at, problem));
        }
        if bin.count.is_multiple_of(BATCH as u64) {
            links.coming().take(BATCH).for_each(|chunk| self.marks.prefetch(format.block(chunk)));
        }
        self.marks.enter(bin, block, node.size).map_err(Stop::Damaged)?;
        Ok(node)
    }

    fn record(&mut self, bin: Bin, result: Result<(), Stop>) {
        match result {
            Ok(()) => {}
            Err(Stop::Damaged(damage)) => self.findings.add_damage(damage),
            Err(Stop::Missing(block)) => {
                self.findings
                    .unchecked
                    .push(format!("{bin} goes on at {block}, which could not be read"));
            }
        }
        self.findings.bins.extend((bin.count > 0).then_some(bin));
    }
}

/// A bad link is in a freed chunk, unless it is the list's head.
#[cold]
fn blame(bin: &Bin, link_at: Address, problem: String) -> Stop {
    let cause = if bin.count == 0 { Cause::StrayWrite } else { Cause::WriteAfterFree };
    Stop::Damaged(cause.at(link_at, problem))
}
