//! `summary`: why is RSS this high?

mod holes;
mod remarks;
mod show;
mod tally;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use self::holes::{Fragmentation, Holes};
use self::tally::{Amount, ByUsage, Tally};
use crate::address::Span;
use crate::heap::{Arena, Chunk, Depth, Findings, Heap, Mallinfo, Usage};

#[derive(Clone, Serialize)]
pub struct Summary {
    /// This and the other figures about residency are unknown for a core.
    rss: Option<u64>,
    bytes: ByUsage,
    resident: Option<ByUsage>,
    given_back: Option<u64>,
    outside_heap: Option<u64>,
    /// For a core, the most that it can be.
    trimmable: u64,
    blocks_in_use: u64,
    blocks_cached: u64,
    sizes: Vec<SizeClass>,
    fragmentation: Fragmentation,
    pub arenas: Vec<ArenaSummary>,
    pub mapped: Mapped,
    remarks: Vec<String>,
    mallinfo: Option<Mallinfo>,
}

/// The blocks in use that have one usable size.
#[derive(Clone, Serialize)]
struct SizeClass {
    size: u64,
    count: u64,
    bytes: u64,
}

#[derive(Clone, Serialize)]
pub struct ArenaSummary {
    #[serde(flatten)]
    pub arena: Arena,
    pub regions: Vec<Span>,
    pub bytes: ByUsage,
    pub resident: Option<ByUsage>,
    pub top: u64,
    #[serde(serialize_with = "symbols")]
    map: Vec<(char, Usage)>,
}

#[derive(Clone, Serialize)]
pub struct Mapped {
    pub count: u64,
    pub bytes: u64,
    pub resident: Option<u64>,
}

/// Counts blocks by usable size.
struct Sizes {
    small: Vec<u64>,
    large: FxHashMap<u64, u64>,
}

impl Sizes {
    #[inline]
    fn add(&mut self, size: u64) {
        match self.small.get_mut(size as usize) {
            Some(count) => *count += 1,
            None => *self.large.entry(size).or_default() += 1,
        }
    }

    fn heaviest(self) -> Vec<SizeClass> {
        const SHOWN: usize = 8;
        let used = (0..).zip(self.small).filter(|&(_, count)| count > 0).chain(self.large);
        let mut sizes: Vec<_> =
            used.map(|(size, count)| SizeClass { size, count, bytes: size * count }).collect();
        sizes.sort_by_key(|class| (Reverse(class.bytes), class.size));
        sizes.truncate(SHOWN);
        sizes
    }
}

impl Summary {
    pub fn gather(heap: &Heap) -> (Self, Findings) {
        Self::gather_with(heap, Depth::Headers, |_| ())
    }

    /// `also` sees each chunk too.
    pub fn gather_with(
        heap: &Heap,
        depth: Depth,
        mut also: impl FnMut(&Chunk),
    ) -> (Self, Findings) {
        let (mut tally, mut holes) = (Tally::new(heap), Holes::new(heap));
        let mut sizes = Sizes { small: vec![0; 4096], large: FxHashMap::default() };
        let mut chunks = [0; 5];
        let findings = heap.walk(depth, |chunk| {
            tally.add(chunk);
            holes.add(chunk);
            chunks[chunk.state.usage() as usize] += 1;
            if chunk.state.usage() == Usage::InUse {
                sizes.add(chunk.block.len());
            }
            also(chunk);
        });
        holes.close();

        let maps = tally.finish();
        let all = Amount::sum(maps.iter().flatten());
        let rss = heap.target.rss();
        let regions = |arena| {
            heap.regions
                .iter()
                .filter(move |region| region.arena == arena)
                .map(|region| region.span)
        };
        let arena = |(index, arena): (usize, &Arena)| {
            let Amount { bytes, resident } = Amount::sum(&maps[index]);
            ArenaSummary {
                arena: arena.clone(),
                regions: regions(Some(index)).collect(),
                bytes,
                resident: rss.and(Some(resident)),
                top: holes.tops[index],
                map: maps[index].iter().map(Amount::symbol).collect(),
            }
        };
        let arenas: Vec<_> = heap.arenas.iter().enumerate().map(arena).collect();
        let mapped = Amount::sum(&maps[arenas.len()]);
        let below_tops: u64 = arenas.iter().map(|arena| arena.bytes.total() - arena.top).sum();
        let ratio = holes.fragmentation.bytes as f64 / below_tops.max(1) as f64;

        // Most of a page map is never touched, so only what is resident of the records counts.
        let records =
            heap.bookkeeping.iter().filter_map(|&span| heap.target.resident(span)).sum::<u64>();
        let [bytes, resident] = [all.bytes, all.resident]
            .map(|sum| ByUsage { overhead: sum.overhead + records, ..sum });
        let mut summary = Self {
            rss,
            bytes,
            resident: rss.and(Some(resident)),
            given_back: rss.and(Some(all.given_back())),
            outside_heap: rss.map(|rss| rss.saturating_sub(resident.total())),
            trimmable: holes.trimmable,
            blocks_in_use: chunks[Usage::InUse as usize],
            blocks_cached: chunks[Usage::Cached as usize],
            sizes: sizes.heaviest(),
            fragmentation: Fragmentation { ratio, ..holes.fragmentation },
            arenas,
            mapped: Mapped {
                count: regions(None).count() as u64,
                bytes: mapped.bytes.total(),
                resident: rss.and(Some(mapped.resident.total())),
            },
            remarks: Vec::new(),
            mallinfo: findings.mallinfo,
        };
        summary.remarks = remarks::of(&summary, heap.allocator(), &holes.pins);
        (summary, findings)
    }

    /// RSS, or for a core the size of the heap.
    fn total(&self) -> u64 {
        self.rss.unwrap_or(self.bytes.total())
    }
}

fn symbols<S: Serializer>(map: &[(char, Usage)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_iter(map.iter().map(|cell| cell.0)))
}
