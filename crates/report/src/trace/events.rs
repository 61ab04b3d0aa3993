//! A process's events as varints. The first of each is `operand << 3 | operation`.
//!
//! A block is named by its *age*, the number of allocations since, or by its *step* from the last
//! old block that was freed. Both repeat when the program repeats itself, which addresses do not.

use std::mem;
use std::num::NonZeroU64;

use prost::encoding::decode_varint;

use super::schema::Batch;
use super::{Allocation, BlockNumber, Event, LocationId, StackId, Time};

const ALLOCATE: u64 = 0;
const REALLOCATE: u64 = 1;
const FREE_BY_AGE: u64 = 2;
const FREE_BY_STEP: u64 = 3;
const TIME: u64 = 4;
const THREAD: u64 = 5;
/// Its operand is a kind, and one varint follows. A reader skips the kinds that it does not know.
const NOTE: u64 = 6;

const NOTE_RESIDENT_KIB: u64 = 0;
const NOTE_ALIGN: u64 = 1;
const NOTE_POINTS: u64 = 2;
const NOTE_THREAD_ENDED: u64 = 3;

/// The age from which a freed block is where steps count from.
const OLD: u64 = 64;

/// What both sides carry from event to event, and from batch to batch.
#[derive(Default)]
struct Context {
    blocks: u64,
    /// Without the empty one.
    stacks: u32,
    last_old: u64,
    time: Time,
}

impl Context {
    #[inline]
    fn age(&self, block: BlockNumber) -> u64 {
        self.blocks - 1 - block.0
    }

    #[inline]
    fn note_free(&mut self, block: BlockNumber) {
        if self.age(block) >= OLD {
            self.last_old = block.0;
        }
    }
}

/// Makes batches of one process's events.
#[derive(Default)]
pub struct Encoder {
    context: Context,
    batch: Batch,
}

impl Encoder {
    /// The number that the next block must have.
    pub fn next_block(&self) -> BlockNumber {
        BlockNumber(self.context.blocks)
    }

    /// The number that the next stack gets.
    pub fn next_stack(&self) -> StackId {
        StackId(self.context.stacks + 1)
    }

    /// The time of the last event.
    pub fn time(&self) -> Time {
        self.context.time
    }

    /// About how many bytes the batch has.
    pub fn len(&self) -> usize {
        self.batch.events.len() + 4 * self.batch.locations.len()
    }

    /// Ends the batch.
    pub fn take(&mut self) -> Batch {
        mem::take(&mut self.batch)
    }

    /// Time must not go back.
    #[inline(always)]
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Stack { parent, location } => {
                self.context.stacks += 1;
                self.batch.parent_distances.push(self.context.stacks - parent.0);
                self.batch.locations.push(location.0);
            }
            Event::Allocated(Allocation { stack, size, align, points, replaces, .. }) => {
                if let Some(align) = align {
                    self.note(NOTE_ALIGN, align.get());
                }
                if points != 1 {
                    self.note(NOTE_POINTS, points.into());
                }
                self.operation(
                    if replaces.is_some() { REALLOCATE } else { ALLOCATE },
                    stack.0.into(),
                );
                self.varint(size);
                if let Some(old) = replaces {
                    self.varint(self.context.age(old));
                }
                self.context.blocks += 1;
            }
            Event::Freed(block) => {
                let age = self.context.age(block);
                let step = block.0.wrapping_sub(self.context.last_old) as i64;
                let zigzag = (step << 1 ^ step >> 63) as u64;
                if age >= OLD && zigzag < age / 4 {
                    self.operation(FREE_BY_STEP, zigzag);
                } else {
                    self.operation(FREE_BY_AGE, age);
                }
                self.context.note_free(block);
            }
            Event::Time(time) => {
                let earlier = mem::replace(&mut self.context.time, time);
                self.operation(TIME, time.0 - earlier.0);
            }
            Event::Thread(id) => self.operation(THREAD, id.into()),
            Event::ThreadEnded(id) => self.note(NOTE_THREAD_ENDED, id.into()),
            Event::Resident(bytes) => self.note(NOTE_RESIDENT_KIB, bytes >> 10),
        }
    }

    fn note(&mut self, kind: u64, value: u64) {
        self.operation(NOTE, kind);
        self.varint(value);
    }

    #[inline]
    fn operation(&mut self, operation: u64, operand: u64) {
        self.varint(operand << 3 | operation);
    }

    /// prost's own is a call for each, and goes through `BufMut`.
    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.batch.events.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.batch.events.push(value as u8);
    }
}

/// Completes "the packet …".
pub type Fault = &'static str;

/// Reads one process's batches, in order.
#[derive(Default)]
pub struct Decoder {
    context: Context,
}

impl Decoder {
    /// Gives `hear` each event. The trace has `locations` locations.
    #[inline]
    pub fn decode(
        &mut self,
        batch: &Batch,
        locations: usize,
        hear: &mut impl FnMut(Event) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        const BAD_STACK: Fault = "has a stack that refers to nothing";
        if batch.parent_distances.len() != batch.locations.len() {
            return Err(BAD_STACK);
        }
        for (&distance, &location) in batch.parent_distances.iter().zip(&batch.locations) {
            self.context.stacks = self.context.stacks.checked_add(1).ok_or(BAD_STACK)?;
            if !(1..=self.context.stacks).contains(&distance) || location as usize >= locations {
                return Err(BAD_STACK);
            }
            let parent = StackId(self.context.stacks - distance);
            hear(Event::Stack { parent, location: LocationId(location) })?;
        }

        let (mut bytes, mut align, mut points) = (&batch.events[..], None, 1);
        while !bytes.is_empty() {
            let head = varint(&mut bytes)?;
            match (head & 7, head >> 3) {
                (operation @ (ALLOCATE | REALLOCATE), stack) => {
                    if stack > self.context.stacks.into() {
                        return Err("has a block from an unknown stack");
                    }
                    let size = varint(&mut bytes)?;
                    let replaces = match operation {
                        REALLOCATE => Some(self.block_of_age(varint(&mut bytes)?)?),
                        _ => None,
                    };
                    let (block, stack) = (BlockNumber(self.context.blocks), StackId(stack as u32));
                    self.context.blocks += 1;
                    let (align, points) = (align.take(), mem::replace(&mut points, 1));
                    hear(Event::Allocated(Allocation {
                        block,
                        stack,
                        size,
                        align,
                        points,
                        replaces,
                    }))?;
                }
                (operation @ (FREE_BY_AGE | FREE_BY_STEP), operand) => {
                    let step = operand >> 1 ^ (operand & 1).wrapping_neg();
                    let stepped = BlockNumber(self.context.last_old.wrapping_add(step));
                    let by_step = self.context.blocks.wrapping_sub(1).wrapping_sub(stepped.0);
                    let block = self.block_of_age(if operation == FREE_BY_AGE {
                        operand
                    } else {
                        by_step
                    })?;
                    self.context.note_free(block);
                    hear(Event::Freed(block))?;
                }
                (TIME, passed) => {
                    self.context.time.0 = self.context.time.0.saturating_add(passed);
                    hear(Event::Time(self.context.time))?;
                }
                (THREAD, id) => hear(Event::Thread(id as u32))?,
                (NOTE, kind) => match (kind, varint(&mut bytes)?) {
                    (NOTE_RESIDENT_KIB, kib) => hear(Event::Resident(kib.saturating_mul(1024)))?,
                    (NOTE_ALIGN, value) if value.is_power_of_two() => {
                        align = NonZeroU64::new(value)
                    }
                    (NOTE_POINTS, value @ 1..=255) => points = value as u8,
                    (NOTE_ALIGN | NOTE_POINTS, _) => {
                        return Err("has a note with an impossible value");
                    }
                    (NOTE_THREAD_ENDED, id) => hear(Event::ThreadEnded(id as u32))?,
                    _ => {}
                },
                _ => return Err("has an unknown operation"),
            }
        }
        Ok(())
    }

    #[inline]
    fn block_of_age(&self, age: u64) -> Result<BlockNumber, Fault> {
        let exists = age < self.context.blocks;
        exists
            .then(|| BlockNumber(self.context.blocks - 1 - age))
            .ok_or("frees a block that never was")
    }
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Result<u64, Fault> {
    // prost's is a call, and most are this short.
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => return decode_varint(bytes).map_err(|_| "ends within an event"),
    };
    *bytes = rest;
    Ok(value)
}
