//! `BufferHeap` against the model, and against a plain list of its holes.

use std::alloc::Layout;
use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};

use clearheap_alloc::{BufferHeap, Fit};
use fastrand::Rng;

use crate::support::KIB;
use crate::support::model::{Live, Model, check_filled};
use crate::support::ranges::Ranges;
use crate::support::script::{for_seeds, random_align, random_size};

const GUARD: u8 = 0xa5;
/// From the chunk format: a block lies 16 bytes into its chunk, which has at least 32.
const HEADER: usize = 16;
const MIN_CHUNK: usize = 32;

fn chunk_size(request: usize) -> usize {
    (request + 8).next_multiple_of(16).max(MIN_CHUNK)
}

/// The free memory of one buffer. Top is the run that reaches `end`.
struct Holes {
    free: Ranges,
    end: usize,
}

impl Holes {
    /// A buffer begins with a record of 16 bytes, and ends with a fence of 32.
    fn of(buffer: Range<usize>) -> Self {
        let (mut free, end) = (Ranges::default(), buffer.end / 16 * 16 - 32);
        free.insert(buffer.start.next_multiple_of(16) + 16..end);
        Self { free, end }
    }

    /// Where `fit` puts a chunk of `size` bytes. Ties go to the lowest, and top comes last.
    fn choose(&self, fit: Fit, size: usize) -> Option<usize> {
        let mut large = self.free.iter().filter(|hole| hole.end != self.end && hole.len() >= size);
        let hole = match fit {
            Fit::First => large.next(),
            Fit::Best => large.min_by_key(Range::len),
            Fit::Worst => large.min_by_key(|hole| Reverse(hole.len())),
        };
        let top = self.free.iter().next_back().filter(|top| top.len() >= size + MIN_CHUNK);
        hole.or(top).map(|hole| hole.start)
    }

    /// The free bytes from `start` on, and how many of them a chunk may have.
    fn room_at(&self, start: usize) -> (usize, usize) {
        let Some(hole) = self.free.iter().find(|hole| hole.contains(&start)) else { return (0, 0) };
        (hole.end - start, hole.end - start - if hole.end == self.end { MIN_CHUNK } else { 0 })
    }

    /// Cuts a chunk, which also gets a rest that is too small to be one.
    fn take(&mut self, start: usize, size: usize) -> Range<usize> {
        let (free, room) = self.room_at(start);
        assert!(size <= room, "{size} bytes at {start:#x}, where there is room for {room}");
        let chunk = start..start + if free - size < MIN_CHUNK { free } else { size };
        self.free.remove(chunk.clone());
        chunk
    }
}

/// A heap, with what the model and the holes say about it.
struct Bench<'buffer> {
    heap: BufferHeap<'buffer>,
    fit: Option<Fit>,
    model: Model,
    holes: Holes,
    blocks: Vec<Live>,
}

impl Bench<'_> {
    fn allocate(&mut self, layout: Layout) {
        let block = self.heap.allocate(layout);
        self.check_placement(block, layout);
        if let Some(block) = block {
            let chunk = self.holes.take(block.addr().get() - HEADER, chunk_size(layout.size()));
            self.admit(chunk, layout);
        }
    }

    fn free(&mut self, index: usize) {
        let live = self.blocks.swap_remove(index);
        self.model.retire(&live);
        self.holes.free.insert(chunk_of(&live));
        // SAFETY: `live` was the only handle on the block.
        unsafe { self.heap.free(pointer(&live)) };
    }

    fn reallocate(&mut self, index: usize, layout: Layout) {
        let live = self.blocks.swap_remove(index);
        self.model.retire(&live);
        let (old, size) = (chunk_of(&live), chunk_size(layout.size()));
        let stays = size <= old.len() + self.holes.room_at(old.end).1
            && live.address.is_multiple_of(layout.align());
        // SAFETY: `live` was the only handle on the block.
        let block = unsafe { self.heap.reallocate(pointer(&live), layout) };
        assert_eq!(block == Some(pointer(&live)), stays, "{live:x?} to {layout:?}");
        if !stays {
            self.check_placement(block, layout);
        }
        let Some(block) = block else {
            live.check();
            return self.admit(old, Layout::from_size_align(live.size, live.align).unwrap());
        };
        // SAFETY: the block is the test's, and that large.
        unsafe { live.check_copy(block.addr().get(), live.len.min(layout.size())) };
        let start = block.addr().get() - HEADER;
        let moved = (!stays).then(|| self.holes.take(start, size));
        self.holes.free.insert(old);
        let chunk = moved.unwrap_or_else(|| self.holes.take(start, size));
        self.admit(chunk, layout);
    }

    #[track_caller]
    fn check_placement(&self, block: Option<NonNull<u8>>, layout: Layout) {
        let (start, size) =
            (block.map(|block| block.addr().get() - HEADER), chunk_size(layout.size()));
        match self.fit {
            Some(fit) if layout.align() <= 16 => {
                assert_eq!(start, self.holes.choose(fit, size), "{fit:?} fit of {size} bytes");
            }
            // The search may pass over a hole that is only just large enough.
            _ if start.is_none() => {
                let ample = (size + layout.align() + MIN_CHUNK) * 17 / 16;
                assert_eq!(self.holes.choose(Fit::First, ample), None, "{layout:?} was refused");
            }
            None if layout.align() <= 16 => {
                let (best, taken) = (self.holes.choose(Fit::Best, size * 17 / 16), start.unwrap());
                let [best, taken] = [best.unwrap_or(taken), taken].map(|at| self.holes.room_at(at));
                let is_top = |(free, room)| free != room;
                let is_near = is_top(best) || !is_top(taken) && taken.0 <= best.0 * 17 / 16;
                assert!(is_near, "{size} bytes took a hole of {}, not of {}", taken.0, best.0);
            }
            _ => {}
        }
    }

    fn admit(&mut self, chunk: Range<usize>, layout: Layout) {
        let (address, len) = (chunk.start + HEADER, chunk.len() - 8);
        // SAFETY: a block has all of its chunk but for one word.
        self.blocks.push(unsafe { self.model.admit(address, layout.size(), layout.align(), len) });
    }
}

fn chunk_of(live: &Live) -> Range<usize> {
    live.address - HEADER..live.address + live.len - 8
}

fn pointer(live: &Live) -> NonNull<u8> {
    NonNull::new(ptr::with_exposed_provenance_mut(live.address)).unwrap()
}

fn addresses(buffer: &[MaybeUninit<u8>]) -> Range<usize> {
    let Range { start, end } = buffer.as_ptr_range();
    start.addr()..end.addr()
}

fn random_layout(rng: &mut Rng) -> Layout {
    Layout::from_size_align(random_size(rng, 14), random_align(rng, 12)).unwrap()
}

/// Random calls that often run the buffer full, under policies drawn from `fits`.
fn play(fits: &[Option<Fit>]) {
    for_seeds(20, |mut rng| {
        let mut memory = vec![MaybeUninit::new(GUARD); 300 * KIB];
        // The same alignments on every run.
        let skip = memory.as_ptr().align_offset(4 * KIB) + rng.usize(1..100);
        let (below, rest) = memory.split_at_mut(skip);
        let (buffer, above) = rest.split_at_mut(rng.usize(200 * KIB..250 * KIB));
        let (holes, heap) = (Holes::of(addresses(buffer)), BufferHeap::new(buffer));
        let (all, overhead) = (holes.free.clone(), heap.used());
        let mut bench = Bench { heap, fit: None, model: Model::new(), holes, blocks: Vec::new() };
        for step in 0..3000 {
            if step % 300 == 0 {
                bench.fit = *rng.choice(fits).unwrap();
                bench.heap.set_fit(bench.fit);
            }
            match (rng.u8(..10), rng.choice(0..bench.blocks.len())) {
                (..3, Some(index)) => bench.free(index),
                (3..5, Some(index)) => bench.reallocate(index, random_layout(&mut rng)),
                _ => bench.allocate(random_layout(&mut rng)),
            }
            assert_eq!(bench.heap.used() - overhead, all.bytes() - bench.holes.free.bytes());
        }
        (0..bench.blocks.len()).for_each(|_| bench.free(0));
        assert_eq!(bench.heap.used(), overhead);
        bench.allocate(Layout::array::<u8>(all.bytes() - MIN_CHUNK - 8).unwrap());
        assert_eq!(bench.blocks.len(), 1, "all has merged again");
        for guard in [below, above] {
            // SAFETY: the guard is borrowed, and was filled.
            unsafe { check_filled(guard.as_mut_ptr().expose_provenance(), guard.len(), GUARD) };
        }
    });
}

#[test]
fn first_fit_is_exact() {
    play(&[Some(Fit::First)]);
}

#[test]
fn best_fit_is_exact() {
    play(&[Some(Fit::Best)]);
}

#[test]
fn worst_fit_is_exact() {
    play(&[Some(Fit::Worst)]);
}

#[test]
fn the_default_is_near_best_fit() {
    play(&[None]);
}

#[test]
fn the_policy_changes_with_blocks_in_use() {
    play(&[None, Some(Fit::First), Some(Fit::Best), Some(Fit::Worst)]);
}

/// Buffers of any size, even too small for a chunk, that touch or not.
#[test]
fn blocks_stay_within_many_buffers() {
    for_seeds(20, |mut rng| {
        let mut memory = vec![MaybeUninit::new(GUARD); 512 * KIB];
        let (mut rest, mut given) = (&mut memory[..], Ranges::default());
        let (mut heap, model, mut blocks) = (BufferHeap::<()>::empty(), Model::new(), Vec::new());
        let mut gaps = Vec::new();
        for _ in 0..30 {
            gaps.push(rest.split_off_mut(..rng.choice([0, 0, 1, 48]).unwrap()).unwrap());
            let len = rng.choice([1, 16]).unwrap() * (1 + random_size(&mut rng, 10));
            let buffer = rest.split_off_mut(..len).unwrap();
            given.insert(addresses(buffer));
            heap.add(buffer);
            for _ in 0..30 {
                let layout = random_layout(&mut rng);
                let Some(block) = heap.allocate(layout) else { continue };
                let (address, size) = (block.addr().get(), layout.size());
                assert!(given.covers(&(address..address + size.max(1))));
                // SAFETY: the block is new, and no block is empty.
                blocks.push(unsafe { model.admit(address, size, layout.align(), size.max(1)) });
                if rng.bool() {
                    let live = blocks.swap_remove(rng.usize(..blocks.len()));
                    model.retire(&live);
                    // SAFETY: `live` was the only handle on the block.
                    unsafe { heap.free(pointer(&live)) };
                }
            }
        }
        assert!(!blocks.is_empty());
        blocks.iter().for_each(Live::check);
        for gap in gaps {
            // SAFETY: the gap is borrowed, and was filled.
            unsafe { check_filled(gap.as_mut_ptr().expose_provenance(), gap.len(), GUARD) };
        }
    });
}

#[test]
fn the_largest_layouts_are_refused() {
    for fit in [None, Some(Fit::First), Some(Fit::Best), Some(Fit::Worst)] {
        let mut buffer = [MaybeUninit::uninit(); 4 * KIB];
        let mut heap = BufferHeap::new(&mut buffer);
        heap.set_fit(fit);
        let [hole, block] = [(); 2].map(|()| heap.allocate(Layout::new::<[u8; 100]>()).unwrap());
        // SAFETY: it is not used again.
        unsafe { heap.free(hole) };
        let used = heap.used();
        for align in (0..usize::BITS).map(|bits| 1 << bits) {
            let layout = Layout::from_size_align((1 << 63) - align, align).unwrap();
            assert_eq!(heap.allocate(layout), None);
            // SAFETY: the block is in use, and stays so.
            assert_eq!(unsafe { heap.reallocate(block, layout) }, None);
        }
        assert_eq!(heap.used(), used);
    }
}

#[test]
#[should_panic = "clearheap: double free at 0x"]
fn a_double_free_panics() {
    let mut buffer = [MaybeUninit::uninit(); KIB];
    let mut heap = BufferHeap::new(&mut buffer);
    let [block, _] = [(); 2].map(|()| heap.allocate(Layout::new::<u64>()).unwrap());
    // SAFETY: the second call breaks the rule, but reads only headers within the buffer.
    (0..2).for_each(|_| unsafe { heap.free(block) });
}
