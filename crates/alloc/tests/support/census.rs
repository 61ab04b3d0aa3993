//! Accounting for every byte. `verify` knows whether a heap agrees with itself; this asks whether
//! it agrees with the kernel, with the program, and with the figures that it publishes.

use std::collections::BTreeMap;
use std::ops::Range;

use clearheap_alloc::address::Span;
use clearheap_alloc::chunk::{HEADER, SizeWord, WORD};
use clearheap_alloc::observer::{Observer, Place};
use clearheap_alloc::os::System;
use clearheap_alloc::walk::{ArenaView, ChunkState, ChunkView};

use super::ranges::Ranges;
use super::rig::Rig;

/// What a walk finds, in bytes. Each has its like among the heap's figures.
#[derive(Debug, Default, PartialEq, Eq)]
struct Totals {
    footprint: usize,
    binned: usize,
    fast: usize,
    depot: usize,
    top: usize,
    free_slots: usize,
    mapped: usize,
}

pub fn take<O: Observer>(rig: &Rig<O>) {
    check_blocks(rig);
    check_memory(rig);
}

/// Every region of every arena.
pub fn regions<O: Observer>(rig: &Rig<O>) -> Vec<(ArenaView, Span)> {
    let (walk, mut all) = (rig.walk(), Vec::new());
    for arena in walk.arenas().map(Result::unwrap) {
        all.extend(walk.regions(&arena).map(|region| (arena, region.unwrap())));
    }
    all
}

/// Every chunk of every arena.
pub fn chunks<O: Observer>(rig: &Rig<O>) -> Vec<ChunkView> {
    let (walk, mut all) = (rig.walk(), Vec::new());
    for (arena, region) in regions(rig) {
        all.extend(walk.chunks(&arena, region).map(Result::unwrap));
    }
    all
}

/// What is neither free nor cached is exactly what the program holds, and the figures say so.
fn check_blocks<O: Observer>(rig: &Rig<O>) {
    let (walk, mut totals) = (rig.walk(), Totals::default());
    // Where each block that is not free ends.
    let mut used = BTreeMap::new();
    for chunk in chunks(rig) {
        match chunk.state {
            ChunkState::InUse => {
                let borrowed = if chunk.word.has(SizeWord::IS_SLOT) { 0 } else { WORD };
                used.insert(chunk.span.start + HEADER, chunk.span.end + borrowed);
            }
            ChunkState::Free => totals.binned += chunk.span.len(),
            ChunkState::Top => totals.top += chunk.span.len(),
            ChunkState::Slab => {
                let slab = walk.slab(chunk.span.start + HEADER).unwrap().unwrap();
                totals.free_slots += slab.free() * slab.slot_size;
                for slot in (0..slab.slots).filter(|&slot| !slab.is_free(slot)) {
                    let block = slab.base + slot * slab.slot_size;
                    used.insert(block, block + slab.slot_size);
                }
            }
        }
    }
    for arena in walk.arenas().map(Result::unwrap) {
        totals.footprint += walk.regions(&arena).map(|region| region.unwrap().len()).sum::<usize>();
        let binned = walk.binned(&arena, |place, _, chunk| {
            if place.is_unmerged() {
                *if place == Place::Depot { &mut totals.depot } else { &mut totals.fast } +=
                    chunk.len();
                used.remove(&(chunk.start + HEADER)).expect("an unmerged chunk is listed once");
            }
            Ok(())
        });
        binned.unwrap();
    }
    for tcache in walk.tcaches().map(Result::unwrap) {
        let cached = walk.cached(&tcache, |cached| {
            used.remove(&cached.block.address()).expect("a block is cached once");
            Ok(())
        });
        cached.unwrap();
    }
    for mapped in walk.mapped().map(Result::unwrap) {
        totals.mapped += mapped.mapping.len();
        used.insert(mapped.block, mapped.mapping.end);
    }

    let (taken, mut lost) = (rig.model.taken(), Ranges::default());
    used.into_iter().for_each(|(start, end)| lost.insert(start.0..end.0));
    taken.iter().for_each(|blocks| lost.remove(blocks));
    assert_eq!(lost, Ranges::default(), "nobody holds these blocks");

    let figures = rig.heap.figures();
    let arenas = figures.arenas;
    let published = Totals {
        footprint: arenas.footprint,
        binned: arenas.binned,
        fast: arenas.fast,
        depot: arenas.depot,
        top: arenas.top,
        free_slots: arenas.free_slots,
        mapped: figures.mapped,
    };
    assert_eq!(published, totals);
    assert!(arenas.used() + figures.mapped >= taken.bytes() + figures.cached, "{figures:?}");
    assert!(arenas.peak_footprint >= arenas.footprint && figures.peak_mapped >= figures.mapped);
}

/// The heap knows of all that it has from the kernel, and of nothing else.
fn check_memory<O: Observer>(rig: &Rig<O>) {
    let (walk, page) = (rig.walk(), rig.kernel().page_size());
    let (mut unknown, refused) = rig.kernel().handed_out();
    regions(rig).into_iter().for_each(|(_, region)| unknown.remove(range(region)));
    walk.mapped().for_each(|mapped| unknown.remove(range(mapped.unwrap().mapping)));
    let records = walk.bookkeeping(|records| {
        if records.start.0 != (&raw const *rig.heap).addr() {
            unknown.remove(records.start.0..records.end.align_up(page).0);
        }
    });
    records.unwrap();
    let lost: Vec<_> = unknown.iter().filter(|run| !rig.kernel().is_stranded(run)).collect();
    assert!(lost.iter().map(Range::len).sum::<usize>() <= refused, "the heap has lost {lost:x?}");
}

fn range(span: Span) -> Range<usize> {
    span.start.0..span.end.0
}
