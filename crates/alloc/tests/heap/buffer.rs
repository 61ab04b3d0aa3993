//! `BufferHeap` against the model, and against a plain list of its holes.

use std::alloc::Layout;
use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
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

    /// Cuts a chunk, which also gets a rest that is too small to be one. Unless placement is
    /// `exact`, a hole may end early, at a cached chunk, and a chunk may keep a sixteenth.
    fn take(&mut self, start: usize, size: usize, exact: bool) -> Range<usize> {
        let (free, room) = self.room_at(start);
        assert!(size <= room, "{size} bytes at {start:#x}, where there is room for {room}");
        // SAFETY: the heap has just written a header there.
        let len = unsafe { ptr::with_exposed_provenance::<usize>(start + 8).read() } & !1;
        if exact {
            assert_eq!(len, if free - size < MIN_CHUNK { free } else { size });
        }
        assert!((size..=size + HEADER.max(size / 16)).contains(&len), "{len} bytes for {size}");
        let chunk = start..start + len;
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
            let chunk = self.holes.take(
                block.addr().get() - HEADER,
                chunk_size(layout.size()),
                self.fit.is_some(),
            );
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
        let could_stay = size <= old.len() + self.holes.room_at(old.end).1
            && live.address.is_multiple_of(layout.align());
        // SAFETY: `live` was the only handle on the block.
        let block = unsafe { self.heap.reallocate(pointer(&live), layout) };
        let stays = block == Some(pointer(&live));
        // A cached neighbour may make it move, but never fail.
        let is_excused = self.fit.is_none() && !stays && block.is_some() && size > old.len();
        assert!(stays == could_stay || is_excused, "{live:x?} to {layout:?}");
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
        let moved = (!stays).then(|| self.holes.take(start, size, self.fit.is_some()));
        self.holes.free.insert(old);
        let chunk = moved.unwrap_or_else(|| self.holes.take(start, size, self.fit.is_some()));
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

/// Hundreds of holes share a few large bins, so a search must tell sizes apart within one.
#[test]
fn every_fit_is_exact_among_holes_of_nearly_one_size() {
    for fit in Fit::ALL {
        let (mut memory, mut rng) = (vec![MaybeUninit::uninit(); 8 << 20], Rng::with_seed(1));
        let (holes, mut heap) = (Holes::of(addresses(&memory)), BufferHeap::new(&mut memory));
        heap.set_fit(Some(fit));
        let (fit, model) = (Some(fit), Model::new());
        let mut bench = Bench { heap, fit, model, holes, blocks: Vec::new() };
        let mut near_8k = || Layout::array::<u8>(rng.usize(8000..9000)).unwrap();
        (0..800).for_each(|_| bench.allocate(near_8k()));
        (0..400).rev().for_each(|pair| bench.free(2 * pair));
        for _ in 0..1000 {
            bench.allocate(near_8k());
            bench.free(bench.blocks.len() - 1);
        }
        (0..400).for_each(|_| bench.allocate(near_8k()));
    }
}

#[test]
fn the_default_fails_only_when_no_hole_fits() {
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
        let (mut heap, model, mut blocks) = (BufferHeap::empty(), Model::new(), Vec::new());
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

/// The message of the panic that `misuse` ends in, given a heap and a row of blocks of `size` bytes.
fn fault_after(size: usize, misuse: impl FnOnce(&mut BufferHeap, &[NonNull<u8>])) -> String {
    let mut buffer = vec![MaybeUninit::new(0); 512 * KIB];
    let mut heap = BufferHeap::new(&mut buffer);
    let layout = Layout::array::<u8>(size).unwrap();
    let blocks = Vec::from_iter((0..100).map(|_| heap.allocate(layout).unwrap()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| misuse(&mut heap, &blocks)));
    *outcome.expect_err("the misuse went unnoticed").downcast().unwrap()
}

/// Runs of these lengths end in the cache, in the spare, in a spare let go, in the queue, and in the
/// arena.
#[test]
fn a_double_free_panics_wherever_the_block_went() {
    for (size, count) in [(8, 1), (100, 33), (100, 40), (500, 99), (3000, 3), (3000, 20)] {
        for (again, is_rising) in (0..count).flat_map(|again| [(again, true), (again, false)]) {
            let fault = fault_after(size, |heap, blocks| {
                let order = (0..count).map(|turn| if is_rising { turn } else { count - 1 - turn });
                // SAFETY: the last call breaks the rule, but reads only headers within the buffer.
                order.chain([again]).for_each(|index| unsafe { heap.free(blocks[index]) });
            });
            assert!(fault.starts_with("clearheap: double free at 0x"), "{size}, {again}: {fault}");
        }
    }
}

#[test]
fn a_write_to_free_memory_panics() {
    let layout = Layout::new::<[u8; 104]>();
    let link = fault_after(layout.size(), |heap, blocks| {
        // SAFETY: the write breaks the rule, but stays within the buffer.
        unsafe {
            heap.free(blocks[0]);
            blocks[0].cast().write(blocks[5].addr().get() - HEADER);
        }
        heap.allocate(layout);
    });
    assert!(link.starts_with("clearheap: corrupt link at 0x"), "{link}");
    let header = fault_after(layout.size(), |heap, blocks| {
        // SAFETY: as above.
        unsafe { blocks[99].add(layout.size()).cast().write(64 * KIB + 1) };
        heap.allocate(layout);
    });
    assert!(header.starts_with("clearheap: corrupt header at 0x"), "{header}");
}

/// What the cache and the spare cost in room, beside exact best fit.
#[test]
fn the_default_fills_a_buffer_nearly_as_far_as_best_fit() {
    let held_when_full = |fit, mut rng: Rng| {
        let mut buffer = vec![MaybeUninit::uninit(); 1024 * KIB];
        let (mut heap, mut blocks) = (BufferHeap::new(&mut buffer), Vec::new());
        heap.set_fit(fit);
        loop {
            let size = random_size(&mut rng, 12);
            let Some(block) = heap.allocate(Layout::array::<u8>(size).unwrap()) else {
                return blocks.iter().map(|(_, size)| size).sum::<usize>();
            };
            blocks.push((block, size));
            if rng.u8(..10) > 0 {
                // SAFETY: the list had the only handle on the block.
                unsafe { heap.free(blocks.swap_remove(rng.usize(..blocks.len())).0) };
            }
        }
    };
    let (mut default, mut best) = (0, 0);
    for_seeds(10, |rng| {
        default += held_when_full(None, rng.clone());
        best += held_when_full(Some(Fit::Best), rng);
    });
    assert!(default >= best * 98 / 100, "{default} bytes, and {best} by best fit");
}
