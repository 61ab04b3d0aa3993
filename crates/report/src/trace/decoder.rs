//! Reads a process's events, of any version.

use std::num::NonZeroU64;

use super::column::{ColumnReader, take_varint};
use super::events::{
    ALLOCATE, Context, FREE_BY_AGE, FREE_BY_STEP, NOTE, NOTE_ALIGN, NOTE_POINTS, NOTE_RESIDENT_KIB,
    NOTE_THREAD_ENDED, NOTE_WEIGHT, REALLOCATE, THREAD, TIME,
};
use super::schema::Batch;
use super::{Allocation, BlockNumber, Event, Fault, LocationId, StackId};

/// Reads one process's batches, in order.
pub struct Decoder {
    context: Context,
    /// Version 1 has all numbers among the events.
    has_columns: bool,
    /// Version 1 counts a sample's weight in these.
    fixed_interval: Option<NonZeroU64>,
}

impl Decoder {
    pub fn new(version: u32, interval: Option<NonZeroU64>) -> Self {
        let fixed_interval = interval.filter(|_| version == 1);
        Self { context: Context::default(), has_columns: version > 1, fixed_interval }
    }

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

        let [mut sizes, mut freed] = [&batch.sizes, &batch.freed].map(ColumnReader::new);
        let (mut bytes, mut align, mut weight, mut points) = (&batch.events[..], None, None, 1);
        let has_columns = self.has_columns;
        let number = |column: &mut ColumnReader, bytes: &mut &[u8]| {
            if has_columns { column.next() } else { take_varint(bytes) }
        };
        while !bytes.is_empty() {
            let head = take_varint(&mut bytes)?;
            match (head & 7, head >> 3) {
                (operation @ (ALLOCATE | REALLOCATE), stack) => {
                    if stack > self.context.stacks.into() {
                        return Err("has a block from an unknown stack");
                    }
                    let size = number(&mut sizes, &mut bytes)?;
                    let replaces = match operation {
                        REALLOCATE => Some(self.block_of_age(number(&mut freed, &mut bytes)?)?),
                        _ => None,
                    };
                    let (block, stack) = (BlockNumber(self.context.blocks), StackId(stack as u32));
                    self.context.blocks += 1;
                    if let Some(interval) = self.fixed_interval {
                        let all = interval.get().saturating_mul(points);
                        weight = NonZeroU64::new(all).filter(|_| size / 2 < interval.get());
                        points = 1;
                    }
                    let (align, weight) = (align.take(), weight.take());
                    hear(Event::Allocated(Allocation {
                        block,
                        stack,
                        size,
                        align,
                        weight,
                        replaces,
                    }))?;
                }
                (operation @ (FREE_BY_AGE | FREE_BY_STEP), operand) => {
                    let operand = if has_columns { freed.next()? } else { operand };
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
                (NOTE, kind) => match (kind, take_varint(&mut bytes)?) {
                    (NOTE_RESIDENT_KIB, kib) => hear(Event::Resident(kib.saturating_mul(1024)))?,
                    (NOTE_ALIGN, value) if value.is_power_of_two() => {
                        align = NonZeroU64::new(value)
                    }
                    (NOTE_POINTS, value @ 1..=255) => points = value,
                    (NOTE_WEIGHT, value @ 1..) => weight = NonZeroU64::new(value),
                    (NOTE_ALIGN | NOTE_POINTS | NOTE_WEIGHT, _) => {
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
