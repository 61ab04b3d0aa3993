//! What each thread allocates, in memory that does not grow with the threads that have ended.

use std::mem;

use foldhash::HashMap;

use crate::trace::{Amount, BlockNumber};

/// A block is short-lived if it is among its thread's last so many when that thread frees it.
pub const RECENT: usize = 8;
/// How many of the busiest threads are named.
const KEPT: usize = 100;

#[derive(Clone, Copy, Default)]
pub struct Thread {
    pub id: u32,
    pub allocated: Amount,
}

pub struct Threads {
    running: Vec<Running>,
    /// These three are places in `running`. The first place is for events that have no thread.
    current: usize,
    by_id: HashMap<u32, usize>,
    vacant: Vec<usize>,
    ended: Vec<Thread>,
    ended_count: u64,
}

#[derive(Default)]
struct Running {
    thread: Thread,
    /// One more than the numbers of its last blocks, so that zero is none.
    recent: [u64; RECENT],
    next: usize,
}

impl Running {
    fn new(id: u32) -> Self {
        Self { thread: Thread { id, ..Thread::default() }, ..Self::default() }
    }
}

impl Default for Threads {
    fn default() -> Self {
        let (by_id, vacant, ended) = Default::default();
        Self { running: vec![Running::default()], current: 0, by_id, vacant, ended, ended_count: 0 }
    }
}

impl Threads {
    #[inline(always)]
    pub fn allocate(&mut self, block: BlockNumber, amount: Amount) {
        let current = &mut self.running[self.current];
        current.thread.allocated += amount;
        current.recent[current.next % RECENT] = block.0 + 1;
        current.next += 1;
    }

    #[inline(always)]
    pub fn has_just_allocated(&self, block: BlockNumber) -> bool {
        self.running[self.current]
            .recent
            .iter()
            .fold(false, |found, &recent| found | (recent == block.0 + 1))
    }

    pub fn switch_to(&mut self, id: u32) {
        self.current = *self.by_id.entry(id).or_insert_with(|| {
            let place = self.vacant.pop().unwrap_or(self.running.len());
            self.running.resize_with(self.running.len().max(place + 1), Running::default);
            self.running[place] = Running::new(id);
            place
        });
    }

    pub fn end(&mut self, id: u32) {
        if let Some(place) = self.by_id.remove(&id) {
            let running = mem::take(&mut self.running[place]);
            self.retire(running.thread);
            self.vacant.push(place);
        }
    }

    /// Forgets what they have allocated so far.
    pub fn restart(&mut self) {
        (self.ended, self.ended_count) = (Vec::new(), 0);
        for running in &mut self.running {
            *running = Running::new(running.thread.id);
        }
    }

    /// The busiest threads, in order, and how many allocated at all.
    pub fn finish(mut self) -> (Vec<Thread>, u64) {
        mem::take(&mut self.running).into_iter().for_each(|running| self.retire(running.thread));
        self.keep_busiest();
        (self.ended, self.ended_count)
    }

    fn retire(&mut self, thread: Thread) {
        if !thread.allocated.is_zero() {
            self.ended.push(thread);
            self.ended_count += 1;
        }
        if self.ended.len() == 2 * KEPT {
            self.keep_busiest();
        }
    }

    fn keep_busiest(&mut self) {
        let blocks = |thread: &Thread| thread.allocated.blocks;
        self.ended.sort_by(|a, b| blocks(b).total_cmp(&blocks(a)).then(a.id.cmp(&b.id)));
        self.ended.truncate(KEPT);
    }
}
