//! The one pass over a process's events.
//!
//! The peak moves with almost every allocation of a growing heap, so nothing is copied when it
//! does. Each new peak starts an *epoch*. A stack that has not changed in the present epoch still
//! holds what it held at the peak, and notes that just before it changes.

use std::num::{NonZeroU32, NonZeroU64};

use super::Window;
use super::measure::Amounts;
use super::sizes::Sizes;
use super::threads::Threads;
use super::timeline::Timeline;
use crate::trace::Fault;
use crate::trace::{Allocation, Amount, BlockNumber, BlockTable, Event, LocationId, StackId, Time};

pub struct Counter {
    window: Window,
    phase: Phase,
    tree: Vec<(StackId, LocationId)>,
    /// For each stack, its place in `tallies`, from 1. Most are only the callers of others, and have none.
    places: Vec<Option<NonZeroU32>>,
    tallies: Vec<Tally>,
    blocks: BlockTable<Live>,
    live_bytes: f64,
    epoch: u64,
    timeline: Timeline,
    sizes: Sizes,
    threads: Threads,
}

/// What the pass has found.
pub struct Counts {
    /// The parent and the location of each stack, from number 1.
    pub tree: Vec<(StackId, LocationId)>,
    pub by_stack: Vec<(StackId, Amounts)>,
    pub timeline: Timeline,
    pub sizes: Sizes,
    pub threads: Threads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Before,
    Within,
    After,
}

#[derive(Default)]
struct Tally {
    stack: StackId,
    epoch: u64,
    live: Amount,
    at_peak: Amount,
    allocated: Amount,
    short_lived: Amount,
    at_start: Amount,
}

struct Live {
    size: u64,
    tally: NonZeroU32,
    /// Zero for none. It is rounded to seven digits, which keeps a block to two words.
    weight: f32,
}

impl Live {
    #[inline(always)]
    fn amount(&self) -> Amount {
        let weight = if self.weight > 0.0 { NonZeroU64::new(self.weight as u64) } else { None };
        Amount::of(self.size, weight)
    }

    #[inline(always)]
    fn tally(&self) -> usize {
        self.tally.get() as usize - 1
    }
}

impl Counter {
    pub fn new(window: Window, start: Time) -> Self {
        let mut counter = Self {
            window,
            phase: Phase::Before,
            tree: Vec::new(),
            places: vec![None],
            tallies: Vec::new(),
            blocks: BlockTable::default(),
            live_bytes: 0.0,
            epoch: 0,
            timeline: Timeline::new(start),
            sizes: Sizes::default(),
            threads: Threads::default(),
        };
        counter.advance(start);
        counter
    }

    #[inline(always)]
    pub fn hear(&mut self, event: Event) -> Result<(), Fault> {
        match event {
            _ if self.phase == Phase::After => {}
            Event::Allocated(allocation) => self.allocate(allocation)?,
            Event::Freed(block) => self.free(block)?,
            Event::Stack { parent, location } => {
                self.tree.push((parent, location));
                self.places.push(None);
            }
            Event::Time(time) => self.advance(time),
            Event::Thread(id) => self.threads.switch_to(id),
            Event::ThreadEnded(id) => self.threads.end(id),
            Event::Resident(bytes) => self.timeline.note_resident(bytes),
        }
        Ok(())
    }

    #[inline(always)]
    fn allocate(&mut self, allocation: Allocation) -> Result<(), Fault> {
        let Allocation { block, stack, size, weight, replaces, .. } = allocation;
        if let Some(old) = replaces {
            self.free(old)?;
        }
        let tally = *self.places[stack.index()].get_or_insert_with(|| {
            self.tallies.push(Tally { stack, ..Tally::default() });
            NonZeroU32::MIN.saturating_add(self.tallies.len() as u32 - 1)
        });
        let live = Live { size, tally, weight: weight.map_or(0.0, |weight| weight.get() as f32) };
        let (amount, tally) = (live.amount(), self.tallies[live.tally()].in_epoch(self.epoch));
        self.blocks.push(live);
        tally.live += amount;
        tally.allocated += amount;
        self.sizes.add(size, amount);
        self.threads.allocate(block, amount);
        self.live_bytes += amount.bytes;
        self.epoch += u64::from(self.timeline.note_heap(self.live_bytes));
        Ok(())
    }

    #[inline(always)]
    fn free(&mut self, block: BlockNumber) -> Result<(), Fault> {
        let live = self.blocks.remove(block)?;
        let (amount, tally) = (live.amount(), self.tallies[live.tally()].in_epoch(self.epoch));
        tally.live -= amount;
        if self.threads.has_just_allocated(block) {
            tally.short_lived += amount;
        }
        self.live_bytes -= amount.bytes;
        Ok(())
    }

    #[inline(never)]
    fn advance(&mut self, time: Time) {
        let Window { from, to } = self.window;
        if self.phase == Phase::Before && from.is_none_or(|from| time >= from) {
            self.timeline.advance(from.unwrap_or(time), self.live_bytes);
            self.enter_window();
        }
        if to.is_some_and(|to| time > to) {
            self.phase = Phase::After;
        }
        self.timeline.advance(time.min(to.unwrap_or(time)), self.live_bytes);
    }

    /// Forgets all but who holds what.
    fn enter_window(&mut self) {
        self.phase = Phase::Within;
        for tally in &mut self.tallies {
            let Tally { stack, live, .. } = *tally;
            *tally = Tally { stack, live, at_start: live, ..Tally::default() };
        }
        self.epoch += 1;
        self.timeline.restart_peaks(self.live_bytes);
        self.sizes = Sizes::default();
        self.threads.restart();
    }

    pub fn finish(mut self) -> Counts {
        if self.phase == Phase::Before {
            self.enter_window();
        }
        let amounts = |mut tally: Tally| {
            let Tally { stack, live, at_peak, allocated, short_lived, at_start, .. } =
                *tally.in_epoch(self.epoch);
            let growth = live - at_start;
            (stack, Amounts { allocated, short_lived, peak: at_peak, unfreed: live, growth })
        };
        let by_stack = self.tallies.into_iter().map(amounts).collect();
        let Self { tree, timeline, sizes, threads, .. } = self;
        Counts { tree, by_stack, timeline, sizes, threads }
    }
}

impl Tally {
    #[inline(always)]
    fn in_epoch(&mut self, epoch: u64) -> &mut Self {
        if self.epoch != epoch {
            (self.epoch, self.at_peak) = (epoch, self.live);
        }
        self
    }
}
