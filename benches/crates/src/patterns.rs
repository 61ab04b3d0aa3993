//! Calls of one thread on any heap. Each is named after its like in `benches/patterns`.

use std::ops::Range;

use crate::blocks::{Block, Heap, KIB, Random};

pub type Pattern<H> = fn(&mut H, usize) -> u64;

pub fn all<H: Heap>() -> [(&'static str, Pattern<H>); 7] {
    [
        ("small-churn", |heap, scale| churn(heap, 4000, 16..512, &[8], 10_000_000 * scale)),
        ("small-churn-huge", |heap, scale| {
            churn(heap, 500_000 * scale, 16..256, &[8], 1_500_000 * scale)
        }),
        ("medium-churn", |heap, scale| {
            churn(heap, 1000 * scale, KIB..64 * KIB, &[8], 2_000_000 * scale)
        }),
        ("aligned", |heap, scale| {
            churn(heap, 4000 * scale, 16..KIB, &[8, 8, 32, 64, 64, 256], 4_000_000 * scale)
        }),
        ("bursts", bursts),
        ("realloc-growth", realloc_growth),
        ("shifting-size", shifting_size),
    ]
}

fn free_all(heap: &mut impl Heap, blocks: impl IntoIterator<Item = Block>) -> u64 {
    blocks.into_iter().map(|block| block.free(heap)).sum()
}

/// Replaces a random one of `live` blocks at each step.
#[inline]
pub fn churn(
    heap: &mut impl Heap,
    live: usize,
    sizes: Range<usize>,
    aligns: &[usize],
    steps: usize,
) -> u64 {
    let (mut random, mut checksum) = (Random(1), 0);
    let mut table = Vec::from_iter((0..live).map(|_| None::<Block>));
    for _ in 0..steps {
        let entry = &mut table[random.below(live)];
        checksum += entry.take().map_or(0, |block| block.free(heap));
        *entry = Some(Block::new(heap, random.size(&sizes), aligns[random.below(aligns.len())]));
    }
    checksum + free_all(heap, table.into_iter().flatten())
}

fn bursts(heap: &mut impl Heap, scale: usize) -> u64 {
    let (mut random, mut checksum, mut table) = (Random(1), 0, Vec::new());
    for _ in 0..400 {
        let count = random.size(&(KIB..64 * KIB)) * scale;
        table.extend((0..count).map(|_| Block::new(heap, random.size(&(16..512)), 8)));
        checksum += match random.below(2) {
            0 => free_all(heap, table.drain(..)),
            _ => free_all(heap, table.drain(..).rev()),
        };
    }
    checksum
}

/// Half of the buffers grow by just what is appended, and half double.
fn realloc_growth(heap: &mut impl Heap, scale: usize) -> u64 {
    let (mut random, mut checksum) = (Random(1), 0);
    let mut table = Vec::from_iter((0..1000 * scale).map(|_| None::<(Block, usize)>));
    for _ in 0..1_500_000 * scale {
        let index = random.below(table.len());
        let step = random.size(&(8..256));
        table[index] = match table[index].take() {
            None => Some((Block::new(heap, step, 8), random.size(&(64..16 * KIB)))),
            Some((block, complete)) if block.size() < complete => {
                let extra = if index % 2 == 0 { step } else { block.size() };
                Some((block.grown(heap, extra), complete))
            }
            Some((block, _)) => {
                checksum += block.free(heap);
                None
            }
        };
    }
    checksum + free_all(heap, table.into_iter().flatten().map(|(block, _)| block))
}

/// Each phase has sizes of its own, frees them in random order, and leaves survivors.
fn shifting_size(heap: &mut impl Heap, scale: usize) -> u64 {
    let (mut random, mut checksum, mut survivors) = (Random(1), 0, Vec::new());
    for _ in 0..60 {
        let least = random.size(&(32..2 * KIB));
        let count = 8 * KIB * KIB * scale / least;
        let new = |_| Block::new(heap, least + random.below(least / 4), 8);
        let mut table = Vec::from_iter((0..count).map(new));
        while table.len() > count / 200 {
            checksum += table.swap_remove(random.below(table.len())).free(heap);
        }
        survivors.append(&mut table);
    }
    checksum + free_all(heap, survivors)
}
