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

#[derive(Default)]
pub struct Threads {
    current: Running,
    others: HashMap<u32, Running>,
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

impl Threads {
    #[inline(always)]
    pub fn allocate(&mut self, block: BlockNumber, amount: Amount) {
        let current = &mut self.current;
        current.thread.allocated += amount;
        current.recent[current.next % RECENT] = block.0 + 1;
        current.next += 1;
    }

    #[inline(always)]
    pub fn has_just_allocated(&self, block: BlockNumber) -> bool {
        self.current.recent.iter().fold(false, |found, &recent| found | (recent == block.0 + 1))
    }

    pub fn switch_to(&mut self, id: u32) {
        if id != self.current.thread.id {
            let next = self.others.remove(&id).unwrap_or_else(|| Running::new(id));
            let previous = mem::replace(&mut self.current, next);
            self.others.insert(previous.thread.id, previous);
        }
    }

    pub fn end(&mut self, id: u32) {
        let is_current = id == self.current.thread.id;
        let running =
            if is_current { Some(mem::take(&mut self.current)) } else { self.others.remove(&id) };
        if let Some(running) = running {
            self.retire(running.thread);
        }
    }

    /// Forgets what they have allocated so far.
    pub fn restart(&mut self) {
        (self.ended, self.ended_count) = (Vec::new(), 0);
        for running in self.others.values_mut().chain([&mut self.current]) {
            *running = Running::new(running.thread.id);
        }
    }

    /// The busiest threads, in order, and how many allocated at all.
    pub fn finish(mut self) -> (Vec<Thread>, u64) {
        let running =
            mem::take(&mut self.others).into_values().chain([mem::take(&mut self.current)]);
        running.for_each(|running| self.retire(running.thread));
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
