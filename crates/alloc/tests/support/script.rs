//! Seeded random calls, mixed so that sizes turn hot, heaps swell and drain, and epochs end.

use std::env;

use clearheap_alloc::observer::Observer;
use clearheap_alloc::setting::{Setting, Values};
use fastrand::Rng;

use super::model::Live;
use super::rig::Thread;
use super::{KIB, MIB};

/// Runs `test` with `count` seeds, or with those from `TEST_SEEDS=FIRST..END`.
pub fn for_seeds(count: u64, mut test: impl FnMut(Rng)) {
    let seeds = env::var("TEST_SEEDS").map_or(0..count, |text| {
        let (first, end) = text.split_once("..").expect("TEST_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        println!("seed {seed}");
        test(Rng::with_seed(seed));
    }
}

/// A size below `2^bits`: as often in one doubling as in another, and often beside a round one.
pub fn random_size(rng: &mut Rng, bits: u32) -> usize {
    let limit = 1 << rng.u32(3..=bits);
    if rng.u8(..4) == 0 {
        (limit / 2 + rng.usize(..36)).saturating_sub(33)
    } else {
        rng.usize(..limit)
    }
}

/// Mostly one that malloc gives anyway, and otherwise up to `2^bits`.
pub fn random_align(rng: &mut Rng, bits: u32) -> usize {
    1 << if rng.u8(..5) == 0 { rng.u32(..=bits) } else { 4 }
}

/// A program: it holds blocks, and makes its calls on whichever thread it is given.
pub struct Script {
    pub rng: Rng,
    pub blocks: Vec<Live>,
    /// How many requests have found no memory.
    pub failures: usize,
    pub changes_settings: bool,
    /// The sizes that it asks for again and again.
    favourites: [usize; 3],
}

impl Script {
    pub fn new(mut rng: Rng) -> Self {
        let favourites = [7, 10, 16].map(|bits| rng.usize(1 << (bits - 4)..=1 << bits));
        Self { rng, blocks: Vec::new(), failures: 0, changes_settings: false, favourites }
    }

    /// Makes one call or a run of like ones, and runs `check` after each but for those in a burst.
    pub fn step<O: Observer>(&mut self, thread: &Thread<O>, check: impl Fn()) {
        let rng = &mut self.rng;
        match rng.u8(..100) {
            ..25 => {
                let (size, align) = (random_size(rng, 17), random_align(rng, 13));
                self.allocate(thread, size, align);
            }
            25..30 => {
                let (size, align) = (random_size(rng, 22), random_align(rng, 22));
                self.allocate(thread, size, align);
            }
            30..42 => self.allocate_favourites(thread, 1),
            42..70 => self.free(thread, 1),
            70..80 => {
                let size = random_size(rng, 21);
                self.reallocate(thread, 1, |_| size, &check);
            }
            80..82 => self.reallocate(thread, 20, |size| size + size / 64 + 1, &check),
            82..87 => {
                let count = rng.usize(..400);
                self.allocate_favourites(thread, count);
            }
            87..91 => {
                let count = rng.usize(..=self.blocks.len());
                self.free(thread, count);
            }
            // A few survivors leave slabs sparse.
            91 => self.free(thread, self.blocks.len() * 15 / 16),
            92..96 => thread.rig.kernel().let_time_pass(rng.u64(..2000)),
            96 => _ = thread.trim(rng.choice([0, 0, 5000, MIB, usize::MAX]).unwrap()),
            97 => thread.flush_hot(),
            _ if self.changes_settings => self.change_setting(thread),
            _ => {}
        }
        check();
    }

    pub fn free_all<O: Observer>(&mut self, thread: &Thread<O>) {
        self.free(thread, self.blocks.len());
    }

    fn allocate<O: Observer>(&mut self, thread: &Thread<O>, size: usize, align: usize) {
        let call = if self.rng.u8(..3) == 0 { Thread::allocate_zeroed } else { Thread::allocate };
        match call(thread, size, align) {
            Some(live) => self.blocks.push(live),
            None => self.failures += 1,
        }
    }

    fn allocate_favourites<O: Observer>(&mut self, thread: &Thread<O>, count: usize) {
        let size = self.rng.choice(self.favourites).unwrap();
        let align = random_align(&mut self.rng, 8);
        (0..count.min(2 * MIB / size)).for_each(|_| self.allocate(thread, size, align));
    }

    /// Frees the newest blocks, which empties slabs, or scattered ones, which leaves holes.
    fn free<O: Observer>(&mut self, thread: &Thread<O>, count: usize) {
        let scatters = self.rng.bool();
        for _ in 0..count.min(self.blocks.len()) {
            let last = self.blocks.len() - 1;
            let index = if scatters { self.rng.usize(..=last) } else { last };
            thread.free(self.blocks.swap_remove(index));
        }
    }

    fn reallocate<O: Observer>(
        &mut self,
        thread: &Thread<O>,
        times: usize,
        new_size: impl Fn(usize) -> usize,
        check: impl Fn(),
    ) {
        // The newest blocks are the ones with room above them.
        let recent = self.blocks.len().saturating_sub(self.rng.choice([2, usize::MAX]).unwrap());
        let Some(live) = self.rng.choice(&mut self.blocks[recent..]) else { return };
        for _ in 0..times {
            self.failures += usize::from(!thread.reallocate(live, new_size(live.size)));
            check();
        }
    }

    fn change_setting<O: Observer>(&mut self, thread: &Thread<O>) {
        let rng = &mut self.rng;
        let setting = rng.choice(Setting::ALL).unwrap();
        let value = match setting.about().values {
            Values::Switch => rng.usize(..2),
            Values::Fit => rng.usize(..3),
            Values::UpTo(max) => {
                let any = random_size(rng, 21);
                rng.choice([0, 1, 3, 100 * KIB, any, any, usize::MAX]).unwrap().min(max)
            }
        };
        thread.set(setting, value);
    }
}
