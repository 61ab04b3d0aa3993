//! Writes a process's events.

use std::mem;

use super::column::put_varint;
use super::events::{
    ALLOCATE, Context, FREE_BY_AGE, FREE_BY_STEP, NOTE, NOTE_ALIGN, NOTE_RESIDENT_KIB,
    NOTE_THREAD_ENDED, NOTE_WEIGHT, OLD, REALLOCATE, THREAD, TIME,
};
use super::schema::{Batch, Column};
use super::{Allocation, BlockNumber, Event, StackId, Time};

/// Makes batches of one process's events.
#[derive(Default)]
pub struct Encoder {
    context: Context,
    /// Without its columns.
    batch: Batch,
    sizes: Column,
    freed: Column,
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
        let columns = self.sizes.len() + self.freed.len();
        self.batch.events.len() + columns + 4 * self.batch.locations.len()
    }

    /// Ends the batch, and returns it in parts that each hold bytes of one kind.
    pub fn take(&mut self) -> Vec<Batch> {
        let mut rest = mem::take(&mut self.batch);
        let events = Batch { events: mem::take(&mut rest.events), ..Batch::default() };
        let sizes = self.sizes.take().map(|half| Batch { sizes: Some(half), ..Batch::default() });
        let freed = self.freed.take().map(|half| Batch { freed: Some(half), ..Batch::default() });
        [rest, events].into_iter().chain(sizes).chain(freed).collect()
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
            Event::Allocated(Allocation { stack, size, align, weight, replaces, .. }) => {
                if let Some(align) = align {
                    self.note(NOTE_ALIGN, align.get());
                }
                if let Some(weight) = weight {
                    self.note(NOTE_WEIGHT, weight.get());
                }
                self.operation(
                    if replaces.is_some() { REALLOCATE } else { ALLOCATE },
                    stack.0.into(),
                );
                self.sizes.push(size);
                if let Some(old) = replaces {
                    self.freed.push(self.context.age(old));
                }
                self.context.blocks += 1;
            }
            Event::Freed(block) => {
                let age = self.context.age(block);
                let step = block.0.wrapping_sub(self.context.last_old) as i64;
                let zigzag = (step << 1 ^ step >> 63) as u64;
                let by_step = (age >= OLD) & (zigzag < age / 4);
                self.operation(if by_step { FREE_BY_STEP } else { FREE_BY_AGE }, 0);
                self.freed.push(if by_step { zigzag } else { age });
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
        put_varint(&mut self.batch.events, value);
    }

    #[inline(always)]
    fn operation(&mut self, operation: u64, operand: u64) {
        put_varint(&mut self.batch.events, operand << 3 | operation);
    }
}
