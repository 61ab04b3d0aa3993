//! Long random runs of a real heap, whose picture must stay what a walk of the heap finds.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use clearheap_alloc::Fit;
use clearheap_alloc::address::{Address, Block, Span};
use clearheap_alloc::chunk::{ALIGN, SizeWord};
use clearheap_alloc::heap::{Heap, Tcache};
use clearheap_alloc::observer::{Observer, Step};
use clearheap_alloc::os::System;
use clearheap_alloc::setting::Setting;
use clearheap_alloc::walk::{OwnMemory, Walk};
use clearheap_wire::Call;
use fastrand::Rng;

use super::labels::Bin;
use super::picture::{Layer, Picture, Piece, State};
use super::site::Site;
use super::story::{Passage, Story};
use super::topic::Topic;
use crate::replay::sandbox::Sandbox;

const THREADS: usize = 3;

thread_local! {
    static STEPS: RefCell<Vec<Step>> = const { RefCell::new(Vec::new()) };
}

struct Log;

impl Observer for Log {
    fn observe(step: Step) {
        STEPS.with_borrow_mut(|steps| steps.push(step));
    }
}

/// A program whose threads take turns. Each has its number as its id.
struct Program<'heap> {
    heap: &'heap Heap<Sandbox, Log>,
    tcaches: [Option<&'heap Tcache>; THREADS + 1],
    thread: usize,
    fit: Option<Fit>,
    blocks: Vec<Block>,
    story: Story,
    topics: BTreeSet<Topic>,
    /// The `PREV_INUSE` of each chunk of an arena, and its size, after the last call.
    bits: BTreeMap<Address, (bool, usize)>,
}

impl<'heap> Program<'heap> {
    fn new(heap: &'heap Heap<Sandbox, Log>, fit: Option<Fit>) -> Self {
        let (blocks, topics, bits) = Default::default();
        let (tcaches, story) = (Default::default(), Story::new(1));
        let mut program = Self { heap, tcaches, thread: 1, fit, blocks, story, topics, bits };
        fit.inspect(|&fit| heap.set(program.tcache(), Setting::Fit, fit as usize));
        program
    }

    fn tcache(&mut self) -> &'heap Tcache {
        let (heap, thread) = (self.heap, self.thread);
        // SAFETY: the identity is not attached, and one real thread makes all the calls.
        self.tcaches[thread]
            .get_or_insert_with(|| unsafe { heap.attach(Address(thread), thread as i32).unwrap() })
    }

    fn end_thread(&mut self) {
        self.tcaches[self.thread] = None;
        // SAFETY: no reference to its tcache is left.
        unsafe { self.heap.detach(Address(self.thread)) };
        STEPS.take().into_iter().for_each(|step| self.story.step(self.thread, step));
        self.story.take_strays();
    }

    /// Frees, resizes or allocates, as the arguments of `realloc` would say; with neither, trims.
    fn call(&mut self, given: Option<Block>, request: Option<usize>, align: usize) -> Passage {
        let (heap, tcache) = (self.heap, self.tcache());
        let number = self.story.latest.unwrap_or(0) + 1;
        let call = Call { number, function: "f", given, request, align, fit: self.fit };
        self.story.begin(self.thread, call, Site::default());
        // SAFETY: `given` has been taken from the blocks in use.
        let result = unsafe {
            match (given, request) {
                (None, Some(size)) => heap
                    .allocate_cached(tcache, size, align)
                    .or_else(|| heap.allocate(tcache, size, align)),
                (Some(block), Some(size)) => heap.reallocate(tcache, block, size, ALIGN),
                (Some(block), None) => {
                    heap.free(tcache, block);
                    None
                }
                (None, None) => {
                    heap.trim(tcache, 0);
                    None
                }
            }
        };
        self.blocks.extend(result);
        STEPS.take().into_iter().for_each(|step| self.story.step(self.thread, step));
        let passage = self.story.end(result).unwrap();
        self.story.picture.take_changes();
        self.topics.extend(passage.lines.iter().map(|line| line.topic));
        assert_is_whole(&passage, given, result);
        passage
    }

    fn random_call(&mut self, random: &mut Rng, frees_in_100: u8, size: usize) -> Passage {
        let roll = random.u8(..100);
        let count = self.blocks.len();
        let given = (roll < frees_in_100 + 5 && count > 0)
            .then(|| self.blocks.swap_remove(random.usize(..count)));
        let request = (given.is_none() || roll >= frees_in_100).then_some(size);
        let align =
            if given.is_none() && random.u8(..30) == 0 { 64 << random.u8(..7) } else { ALIGN };
        self.call(given, request, align)
    }

    fn walk<T>(&self, read: impl FnOnce(Walk<OwnMemory>) -> T) -> T {
        // SAFETY: no other thread has the heap.
        read(Walk::new(&unsafe { OwnMemory::new() }, Address::of(self.heap)))
    }

    /// Reads every `PREV_INUSE` from the chunks' real headers, and returns the last reading.
    fn read_bits(&mut self) -> BTreeMap<Address, (bool, usize)> {
        let mut bits = BTreeMap::new();
        self.walk(|walk| {
            for arena in walk.arenas().map(Result::unwrap) {
                let regions = walk.regions(&arena).map(Result::unwrap);
                for chunk in regions.flat_map(|region| walk.chunks(&arena, region)) {
                    let (span, word) = chunk.map(|chunk| (chunk.span, chunk.word)).unwrap();
                    bits.insert(span.start, (word.has(SizeWord::PREV_INUSE), span.len()));
                }
            }
        });
        std::mem::replace(&mut self.bits, bits)
    }

    fn assert_picture_is_true(&mut self) {
        let mut real = Picture::default();
        // SAFETY: the break is only asked for.
        let program_break = unsafe { self.heap.system().move_break(0) }.unwrap();
        let recall = |step, thread: i32| real.recall(step, thread as usize);
        self.walk(|walk| walk.retell(program_break, recall)).unwrap();
        self.read_bits();

        let (drawn, call) = (&self.story.picture, self.story.latest);
        let outline = |piece: &Piece| match piece.state {
            State::InUse { .. } => (piece.layer, piece.span, None, piece.stands_in),
            state => (piece.layer, piece.span, Some(state), piece.stands_in),
        };
        let (mut ours, mut theirs) = (drawn.pieces().map(outline), real.pieces().map(outline));
        while let (ours, theirs) = (ours.next(), theirs.next())
            && ours.or(theirs).is_some()
        {
            assert_eq!(ours, theirs, "the picture, and the heap, after call {call:?}");
        }
        let real_bins = bins(&real);
        for (bin, members) in bins(drawn) {
            assert_eq!(members, real_bins[&bin], "the order of {} after call {call:?}", bin.label);
        }

        for (&start, &(bit, _)) in &self.bits {
            let below = drawn.covering(Layer::Chunk, start - 1);
            assert_eq!(
                below.is_none_or(|below| below.looks_in_use()),
                bit,
                "PREV_INUSE at {start}"
            );
        }
        let is_told = |piece: &&Piece| matches!(piece.state, State::InUse { request: Some(_) });
        let held: BTreeSet<_> = drawn.pieces().filter(is_told).map(Piece::address).collect();
        assert!(held == self.blocks.iter().map(|block| block.address()).collect());
    }
}

fn bins(picture: &Picture) -> BTreeMap<Bin, Vec<Span>> {
    let mut pieces: Vec<_> = picture.pieces().collect();
    pieces.sort_by_key(|piece| piece.recency);
    let mut bins = BTreeMap::<_, Vec<_>>::new();
    for piece in pieces {
        if let Some(bin) = Bin::of(piece, picture) {
            bins.entry(bin).or_default().push(piece.span);
        }
    }
    bins
}

/// A passage must name one place for each block that the call took, let go of or resized.
fn assert_is_whole(passage: &Passage, given: Option<Block>, result: Option<Block>) {
    use Topic::*;
    let is_place = |topic, text: &str| match topic {
        Tcache => text.starts_with("gives") || text.starts_with("keeps"),
        Tree => text.starts_with("gets"),
        Mmap => text.contains("of its own"),
        Fastbin | Depot | Unsorted | SmallBin | LargeBin | Top | Slab => true,
        FirstFit | BestFit | WorstFit | InPlace | Mremap | Munmap => true,
        _ => false,
    };
    let has = |topic| passage.lines.iter().any(|line| line.topic == topic);
    let places = passage.lines.iter().filter(|line| is_place(line.topic, &line.text)).count();
    let blocks = given.iter().chain(&result).count() - usize::from(has(InPlace) || has(Mremap));
    // A new slab's chunk has a place of its own.
    assert_eq!(places, blocks + usize::from(has(NewSlab)), "{passage:#?}");
    assert_eq!(
        has(Move),
        given.zip(result).is_some_and(|(old, new)| old != new) && !has(Mremap),
        "{passage:#?}"
    );
}

fn any_size(random: &mut Rng) -> usize {
    let bits = if random.u8(..50) == 0 { 21 } else { random.u32(4..14) };
    random.usize(1..1 << bits)
}

/// Each phase fills the heap with one size among others, and then leaves few survivors.
fn run_phases(number: usize, fit: Option<Fit>, calls_per_phase: usize) -> BTreeSet<Topic> {
    let heap = Box::new(Heap::new(Sandbox::new(number)));
    let (mut program, mut random) = (Program::new(&heap, fit), Rng::with_seed(number as u64));
    let mut millis = 0;
    for (phase, favourite) in [900, 40, 1000, 300, 3000, 600].into_iter().enumerate() {
        // So large that it is mapped, whatever the threshold has become.
        program.call(None, Some(40 << 20), ALIGN);
        let large = program.blocks.pop();
        program.call(large, Some(random.usize(40 << 20..80 << 20)), ALIGN);
        for call in 0..calls_per_phase {
            let size = if random.u8(..4) > 0 { favourite } else { any_size(&mut random) };
            let is_filling =
                call < calls_per_phase / 2 || program.blocks.len() < calls_per_phase / 40;
            program.random_call(&mut random, if is_filling { 5 } else { 93 }, size);
            match random.u16(..4000) {
                0 => program.end_thread(),
                1 if phase % 2 == 1 => _ = program.call(None, None, ALIGN),
                2..6 => millis += 200,
                6..60 if phase >= 4 => program.thread = random.usize(1..=THREADS),
                _ => {}
            }
            heap.system().set_clock(millis);
            if call % (calls_per_phase / 8) == 0 {
                program.assert_picture_is_true();
            }
        }
    }
    program.assert_picture_is_true();
    program.topics
}

#[test]
fn the_picture_stays_true_through_a_long_run() {
    use Topic::*;
    let topics = run_phases(10, None, 12_000);
    for topic in [NewSlab, EmptySlab, Dissolve, Flush, Consolidate, Madvise, Mremap, Sort] {
        assert!(topics.contains(&topic), "the run never came to {topic:?}");
    }
}

#[test]
fn the_picture_stays_true_under_each_fit() {
    for fit in Fit::ALL {
        assert!(run_phases(11 + fit as usize, Some(fit), 800).contains(&fit.into()));
    }
}

#[test]
fn every_bit_that_changes_in_a_header_is_told() {
    let heap = Box::new(Heap::new(Sandbox::new(14)));
    let (mut program, mut random) = (Program::new(&heap, None), Rng::with_seed(1));
    let mut changes = 0;
    for _ in 0..2000 {
        let (frees, size) =
            (if program.blocks.len() < 40 { 30 } else { 60 }, random.usize(1..5000));
        let passage = program.random_call(&mut random, frees, size);
        for (start, (old_bit, old_size)) in program.read_bits() {
            if program.bits.get(&start) == Some(&(!old_bit, old_size)) {
                assert!(passage.marked.contains(&start.0), "{start} in {passage:#?}");
                changes += 1;
            }
        }
    }
    assert!(changes > 100);
}
