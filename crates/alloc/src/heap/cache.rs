//! Sizing a thread's stacks, and emptying them.

use super::{Chunks, Heap, Tcache};
use crate::address::Block;
use crate::observer::Observer;
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, Kind, SLOT_CLASSES};
use crate::parts::stack::{MAX_CAPACITY, block_in};
use crate::parts::tcache::Miss;

/// All tcaches together may reserve this much, and an eighth of the bytes in use.
const SHARED_BUDGET: usize = 4 << 20;
/// One thread's share lies within these.
const MIN_BUDGET: usize = 512 << 10;
const MAX_BUDGET: usize = 8 << 20;
/// Where blocks change hands all the time, returning strays is in vain. This bounds its cost.
const STRAYS_PER_TURN: usize = 4;
/// The least growth of the heap between two looks for stale stacks.
const GROWTH_STEP: usize = 512 << 10;
/// A stack with less may well have moved and come back, and cold chunks are to stay.
const WORTH_DROPPING: usize = 16 << 10;

impl<S: System, O: Observer> Heap<S, O> {
    /// Lets a stack's capacity answer a miss.
    #[inline]
    pub(super) fn adapt(&self, tcache: &Tcache, class: Class, miss: Miss) {
        if !tcache.is_owned.get() {
            return;
        }
        let budget = || {
            let all = SHARED_BUDGET + self.ledger.used() / 8;
            (all / self.thread_count.get().max(1)).clamp(MIN_BUDGET, MAX_BUDGET)
        };
        let mut capacity = tcache.capacity_after(class, miss, self.thread_count.get() == 1, budget);
        if let Some(count) = self.settings.tcache_count() {
            let is_small = class.kind() == Kind::Small && capacity > 0;
            capacity = if is_small { count.min(MAX_CAPACITY) } else { capacity.min(count) };
        }
        if capacity != tcache.stack(class).capacity() {
            self.resize_stack(tcache, class, capacity, Call::Free);
        }
    }

    /// Empties the next stack in turn if it holds slots of another arena. A thread that went on
    /// using those would share cache lines with their neighbours' thread for good.
    pub(super) fn return_strays(&self, tcache: &Tcache) {
        if let Some(left) = tcache.turns_off.get().checked_sub(1) {
            return tcache.turns_off.set(left);
        }
        let number = tcache.turn.replace(tcache.turn.get() % SLOT_CLASSES as u8 + 1);
        let Some(class) = Class::slot_numbered(number) else { return };
        let blocks = tcache.stack(class).blocks();
        let owner = blocks.last().and_then(|newest| self.page_map.slab(block_in(newest).address()));
        if owner.is_some_and(|(_, number)| number != tcache.arena.get()) {
            tcache.turns_off.set((blocks.len() / STRAYS_PER_TURN) as u16);
            self.flush(tcache, class, blocks.len(), Call::Free);
        }
    }

    /// Each time that the heap has grown by a step, empties the stacks that have not moved since the
    /// last, and the depot. The sizes that a program has left behind then serve those that it wants now.
    #[inline]
    pub(super) fn drop_stale_stacks(&self, tcache: &Tcache) {
        let (before, now) = (tcache.resident.get(), self.ledger.resident());
        if now < before + GROWTH_STEP.max(before / 32) {
            return tcache.resident.set(before.min(now));
        }
        tcache.resident.set(now);
        self.shrink_stacks(tcache, Call::Free, |class, capacity| {
            let count = tcache.stack(class).count();
            let is_stale = tcache.counts[class.index()].replace(count as u16) == count as u16;
            (is_stale && count * class.size() >= WORTH_DROPPING).then_some(capacity / 2)
        });
        if let Some(own) = self.arena(tcache.arena.get()) {
            self.with_chunks(own, Call::Free, Chunks::empty_depot);
        }
    }

    /// Empties the stacks for which `capacity`, given the class and its capacity, gives a new one.
    pub(super) fn shrink_stacks(
        &self,
        tcache: &Tcache,
        call: Call,
        capacity: impl Fn(Class, usize) -> Option<usize>,
    ) {
        for class in Class::all() {
            let stack = tcache.stack(class);
            if stack.capacity() != 0
                && let Some(capacity) = capacity(class, stack.capacity())
            {
                self.flush(tcache, class, stack.count(), call);
                tcache.set_capacity(class, capacity);
            }
        }
    }

    #[inline(never)]
    pub(super) fn resize_stack(&self, tcache: &Tcache, class: Class, capacity: usize, call: Call) {
        let (stack, room) = (tcache.stack(class), &tcache.room[class.index()]);
        self.flush(tcache, class, stack.count().saturating_sub(capacity), call);
        if capacity > room.get().into() {
            let pool = &mut self.threads.lock().pool;
            // SAFETY: a tcache's arrays are from this pool.
            let larger = unsafe { stack.enlarge(room.get().into(), capacity, pool, &self.system) };
            let Some(larger) = larger else { return };
            room.set(larger as u16);
        }
        tcache.set_capacity(class, capacity);
    }

    /// Whether any thread's tcache holds `block`, whose slot or chunk is `size` bytes.
    #[cold]
    pub(super) fn is_cached(&self, block: Block, size: usize) -> bool {
        let classes = [Class::slot_for(size), Class::slot_within(size), Class::of_chunk(size)];
        let holds =
            |tcache: &Tcache| classes.iter().flatten().any(|&it| tcache.stack(it).holds(block));
        self.threads.lock().tcaches.values().any(holds)
    }
}
