//! One process's messages, as events: it pairs each free with its block.

use std::fs;
use std::num::NonZeroU64;
use std::time::Duration;

use clearheap_alloc::address::Address;
use clearheap_wire::{BySize, Function, Message};

use super::blocks::{Blocks, Live};
use super::code::Code;
use super::pace::Pace;
use super::stacks::{History, Stacks};
use crate::collect::{Look, RingId};
use crate::trace::encoder::Encoder;
use crate::trace::{Allocation, Amount, Ending, Event, ProcessNumber, Time, schema};

/// The time is written when it has moved on this far.
const TIME_STEP: Time = Time(100);

pub struct Process {
    pub(super) number: ProcessNumber,
    pub(super) batch_start: Time,
    pid: u32,
    pace: Option<Box<Pace>>,
    events: Encoder,
    stacks: Stacks,
    threads: Vec<Thread>,
    /// Whose events are being written.
    current: Option<RingId>,
    blocks: Blocks,
    allocations: f64,
    live_bytes: u64,
    peak_bytes: u64,
    resident: u64,
    missed: u32,
}

/// The thread that has a ring now.
#[derive(Default)]
struct Thread {
    id: u32,
    history: History,
    /// The block that it is reallocating, whose address may already be another's.
    reallocating: Option<(Address, Live)>,
}

impl Process {
    pub(super) fn new(number: ProcessNumber, pid: u32, pace: Option<Pace>) -> Self {
        Self {
            number,
            batch_start: Time(0),
            pid,
            pace: pace.map(Box::new),
            events: Encoder::default(),
            stacks: Stacks::default(),
            threads: Vec::new(),
            current: None,
            blocks: Blocks::default(),
            allocations: 0.0,
            live_bytes: 0,
            peak_bytes: 0,
            resident: 0,
            missed: 0,
        }
    }

    /// The free of an unknown block is dropped: it was inherited through `fork`, or not sampled.
    #[inline(always)]
    pub(super) fn hear(&mut self, ring: RingId, time: Time, message: Message, code: &mut Code) {
        if ring.0 >= self.threads.len() {
            self.threads.resize_with(ring.0 + 1, Thread::default);
        }
        match message {
            Message::Allocated(allocation) => self.allocate(ring, time, allocation, code),
            Message::Freeing(block) => {
                if let Some(live) = self.blocks.remove(block) {
                    self.free(ring, time, live);
                }
            }
            Message::Reallocating(block) => {
                self.threads[ring.0].reallocating =
                    self.blocks.remove(block).map(|live| (block, live));
            }
            Message::Reallocated { kept } => match self.threads[ring.0].reallocating.take() {
                Some((block, live)) if kept => _ = self.blocks.insert(block, live),
                Some((_, live)) => self.free(ring, time, live),
                None => {}
            },
            Message::Thread { id } => {
                let earlier = std::mem::replace(
                    &mut self.threads[ring.0],
                    Thread { id, ..Thread::default() },
                );
                if earlier.id != 0 {
                    self.events.push(Event::ThreadEnded(earlier.id));
                }
                self.current = None;
            }
            Message::Module(module) => self.stacks.load(module, code),
            Message::Process { .. } | Message::Other { .. } => {}
        }
    }

    #[inline(always)]
    fn allocate(
        &mut self,
        ring: RingId,
        time: Time,
        call: clearheap_wire::Allocation,
        code: &mut Code,
    ) {
        let (block, size) = (self.events.next_block(), call.size as u64);
        let weight = call.weight.and_then(|weight| weight.try_into().ok());
        let bytes = weight.map_or(size, NonZeroU64::get);
        if let Some(unseen) = self.blocks.insert(call.block, Live { number: block, bytes }) {
            // Its address is in use again, so it was freed in some way that the probe did not see.
            self.free(ring, time, unseen);
        }

        let thread = &mut self.threads[ring.0];
        let stack = self.stacks.number(&mut thread.history, call.stack, code, &mut self.events);
        let (align, old) = match call.function {
            Function::Aligned(log) => (NonZeroU64::new(1 << log), None),
            Function::Realloc => (None, thread.reallocating.take().map(|(_, old)| old)),
            Function::Malloc | Function::Calloc => (None, None),
        };
        old.inspect(|&old| self.count_out(old));
        if let Some(pace) = &mut self.pace {
            pace.allocated(block, call.size, bytes);
        }
        self.live_bytes = self.live_bytes.wrapping_add(bytes);
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        self.allocations += Amount::of(size, weight).blocks;

        self.enter(ring, time);
        let replaces = old.map(|old| old.number);
        self.events.push(Event::Allocated(Allocation {
            block,
            stack,
            size,
            align,
            weight,
            replaces,
        }));
    }

    #[inline(always)]
    fn free(&mut self, ring: RingId, time: Time, live: Live) {
        self.count_out(live);
        self.enter(ring, time);
        self.events.push(Event::Freed(live.number));
    }

    #[inline(always)]
    fn count_out(&mut self, live: Live) {
        self.live_bytes = self.live_bytes.wrapping_sub(live.bytes);
        if let Some(pace) = &mut self.pace {
            pace.freed(live.number);
        }
    }

    /// Writes the thread and the time, where they have changed.
    #[inline(always)]
    fn enter(&mut self, ring: RingId, time: Time) {
        if self.current != Some(ring) {
            self.current = Some(ring);
            self.events.push(Event::Thread(self.threads[ring.0].id));
        }
        self.advance(time);
    }

    #[inline(always)]
    fn advance(&mut self, time: Time) {
        if time.0 >= self.events.time().0 + TIME_STEP.0 {
            self.events.push(Event::Time(time));
        }
    }

    pub(super) fn choose_intervals(
        &mut self,
        time: Time,
        spent: Duration,
    ) -> Option<&BySize<usize>> {
        Some(self.pace.as_mut()?.choose(time, spent, self.peak_bytes))
    }

    pub(super) fn look(&mut self, time: Time, look: Look) {
        self.missed = look.missed;
        if look.is_last {
            return self.advance(time);
        }
        // A process that has exited but not been waited for has none.
        let resident = resident_bytes(self.pid).filter(|&bytes| bytes > 0);
        let resident =
            resident.map_or(self.resident, |bytes| bytes.saturating_sub(look.ring_bytes) & !1023);
        if resident != std::mem::replace(&mut self.resident, resident) {
            self.advance(time);
            self.events.push(Event::Resident(resident));
        }
    }

    #[inline]
    pub(super) fn batch_bytes(&self) -> usize {
        self.events.len()
    }

    pub(super) fn take_batch(&mut self) -> Vec<schema::Batch> {
        self.batch_start = self.events.time();
        self.events.take()
    }

    pub(super) fn news(&self, ending: Ending) -> schema::Process {
        schema::Process {
            allocations: self.allocations.round() as u64,
            peak_bytes: self.peak_bytes,
            missed_calls: self.missed.into(),
            ending: ending as u32,
            ..Default::default()
        }
    }
}

fn resident_bytes(pid: u32) -> Option<u64> {
    let counts = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages: u64 = counts.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
