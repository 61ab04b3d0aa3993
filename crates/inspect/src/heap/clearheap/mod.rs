//! clearheap's heap. It describes itself, and [`clearheap_alloc::walk`] reads and checks that
//! description, so this only finds the root and puts what the walk yields into the common model.

mod memory;
mod walk;

use std::cmp::Reverse;

use clearheap_alloc::chunk::{HEADER, WORD};
use clearheap_alloc::walk::{self as own, ArenaView, Root, Walk};

use self::memory::CachedMemory;
use super::{Arena, Cause, Findings, Heap, Region, Walker};
use crate::address::{Address, Span, holder};
use crate::error::{Error, Result};
use crate::target::{Reader, Target};

pub(super) struct Clearheap {
    /// Where its `Heap` value lies.
    address: Address,
    arenas: Vec<ArenaView>,
    /// For each region, where its block starts if it is a mapped chunk.
    mapped_blocks: Vec<Option<Address>>,
    /// What was wrong or missing before any walk.
    findings: Findings,
}

/// A process may have several copies of clearheap. This opens the one with the most memory.
pub(super) fn open(target: &Target) -> Option<Result<Heap<'_>>> {
    let mut heaps: Vec<_> = roots(target).into_iter().map(|root| Ok(read(target, root?))).collect();
    let size = |heap: &Heap| heap.regions.iter().map(|region| region.span.len()).sum::<u64>();
    heaps.sort_by_key(|heap: &Result<Heap>| Reverse(heap.as_ref().ok().map(size)));
    let others = heaps.iter().skip(1).flatten().any(|heap| size(heap) > 0);
    let mut largest = heaps.into_iter().next()?;
    if let Ok(heap) = &mut largest {
        heap.others
            .extend(others.then(|| {
                "the process has several clearheap heaps, and this is the largest".into()
            }));
    }
    Some(largest)
}

/// Finds roots by their magic, as a stripped program or a core may have no symbols.
fn roots(target: &Target) -> Vec<Result<Address>> {
    let mut spans = Vec::new();
    for data in target.data_mappings().iter().filter(|_| target.word_size() == WORD as u64) {
        // The loader writes to a root, unless the program has a fixed address, which is a low one.
        if data.span.end.0 < 1 << 32 {
            spans.push(data.span)
        } else {
            spans.extend(target.populated(data.span))
        }
    }
    let mut reader = Reader::new(target);
    let places = spans.into_iter().flat_map(|span| span.step_by(WORD as u64));
    let marked = places.filter(|&place| reader.bytes(place, WORD) == Some(&Root::MAGIC[..WORD]));
    let parsed = marked.filter_map(|root| {
        Root::parse(&target.bytes(root.span(size_of::<Root>() as u64))?, root.into())
    });
    let other_version = |_| {
        Error::UnknownLayout(
            "it is that of another version of clearheap, whose own command can read it".into(),
        )
    };
    parsed.map(|heap| heap.map(Address::from).map_err(other_version)).collect()
}

fn read(target: &Target, address: Address) -> Heap<'_> {
    let memory = CachedMemory::new(target, &[]);
    let walk = Walk::new(&memory, address.into());
    let mut damage = Vec::new();
    let arenas: Vec<_> =
        walk.arenas().map_while(|arena| arena.map_err(|found| damage.push(found)).ok()).collect();
    let tcaches: Vec<_> = walk.tcaches().flatten().collect();

    let in_arena = |(index, arena)| {
        let part = move |span| (Region { span: Span::from(span), arena: Some(index) }, None);
        walk.regions(arena).map(move |region| region.map(part))
    };
    let mapped = |view: own::MappedView| {
        (Region { span: view.mapping.into(), arena: None }, Some(view.block.into()))
    };
    let parts = arenas
        .iter()
        .enumerate()
        .flat_map(in_arena)
        .chain(walk.mapped().map(|view| view.map(mapped)));
    let mut parts: Vec<_> =
        parts.filter_map(|part| part.map_err(|found| damage.push(found)).ok()).collect();
    let mut bookkeeping = Vec::new();
    damage.extend(walk.bookkeeping(|span| bookkeeping.push(Span::from(span))).err());
    bookkeeping.retain(|&span| target.is_mapped(span));

    let mut findings = Findings::default();
    damage.into_iter().for_each(|damage| record(&mut findings, target, &[], damage));
    parts.retain(|&(Region { span, .. }, block)| {
        let is_there = !span.is_empty()
            && target.is_mapped(span)
            && block.is_none_or(|block| span.contains(block));
        findings
            .unchecked
            .extend((!is_there).then(|| format!("the region {span} is not all there")));
        is_there
    });
    findings.put_in_order(&mut parts, |(region, _)| region.span);
    let (regions, mapped_blocks) = parts.into_iter().unzip();

    let describe = |arena: &ArenaView| Arena {
        address: Some(arena.address.into()),
        threads: Some(tcaches.iter().filter(|tcache| tcache.arena == arena.number).count() as u64),
        locked: arena.is_locked,
    };
    Heap {
        target,
        arenas: arenas.iter().map(describe).collect(),
        regions,
        bookkeeping,
        others: Vec::new(),
        walker: Walker::Clearheap(Clearheap { address, arenas, mapped_blocks, findings }),
    }
}

/// Says what clearheap's walk has found wrong, in this crate's terms.
fn record(findings: &mut Findings, target: &Target, regions: &[Region], damage: own::Damage) {
    let (at, what) = (Address::from(damage.at), damage.what);
    // Memory that is not even mapped was reached through a broken pointer.
    if what == own::Damage::UNREADABLE && target.mapping(at).is_some() {
        return findings.unchecked.push(format!("the memory at {at} could not be read"));
    }
    let block = at + HEADER as u64;
    findings.damage.push(match holder(regions, at, |region| region.span) {
        Some(_) if damage.is_in_header() => Cause::Overflow
            .at(at + WORD as u64, format!("{what} in the header of the chunk {block}")),
        Some(_) if damage.is_in_links() => {
            Cause::WriteAfterFree.at(block, format!("{what}, at the free chunk {block}"))
        }
        _ => Cause::StrayWrite.at(at, damage.to_string()),
    });
}
