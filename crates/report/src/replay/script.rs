//! A trace's events as calls that name their blocks by small numbers, a batch at a time.
//!
//! In a large heap each call would wait for one cache miss after another: for the block's address,
//! then for its header. With a batch at hand, a run can fetch both some calls ahead.

use clearheap_alloc::chunk::ALIGN;

use crate::trace::{Allocation, BlockNumber, BlockTable, Event, Fault, Time};

/// Stands for a block while it is in use, and then for another. They count up from 0.
#[derive(Clone, Copy)]
pub struct Handle(pub u32);

/// What a run does next.
#[derive(Clone, Copy)]
pub enum Cue {
    /// With `resizes`, the handle has a block already.
    Allocate {
        handle: Handle,
        size: usize,
        align: usize,
        resizes: bool,
    },
    Free(Handle),
    Time(Time),
    Thread(u32),
    ThreadEnded(u32),
}

impl Cue {
    /// The block that the call is given.
    #[inline]
    pub fn given(self) -> Option<Handle> {
        match self {
            Self::Allocate { handle, resizes: true, .. } | Self::Free(handle) => Some(handle),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Script {
    /// The cues that have not been played.
    pub cues: Vec<Cue>,
    /// How many handles there have been.
    pub handles: u32,
    in_use: BlockTable<Handle>,
    unused: Vec<Handle>,
}

impl Script {
    #[inline]
    pub fn add(&mut self, event: Event) -> Result<(), Fault> {
        let cue = match event {
            Event::Allocated(allocation) => self.allocate(allocation)?,
            Event::Freed(block) => self.free(block)?,
            Event::Time(time) => Cue::Time(time),
            Event::Thread(id) => Cue::Thread(id),
            Event::ThreadEnded(id) => Cue::ThreadEnded(id),
            _ => return Ok(()),
        };
        self.cues.push(cue);
        Ok(())
    }

    #[inline]
    fn allocate(&mut self, allocation: Allocation) -> Result<Cue, Fault> {
        let Allocation { size, align, replaces, .. } = allocation;
        let align = align.map_or(ALIGN, |align| align.get() as usize).max(ALIGN);
        if !align.is_power_of_two() {
            return Err("has an alignment that is no power of two");
        }
        let handle = match replaces {
            Some(block) => self.in_use.remove(block)?,
            None => self.unused.pop().map_or_else(|| self.new_handle(), Ok)?,
        };
        self.in_use.push(handle);
        Ok(Cue::Allocate { handle, size: size as usize, align, resizes: replaces.is_some() })
    }

    #[inline]
    fn free(&mut self, block: BlockNumber) -> Result<Cue, Fault> {
        let handle = self.in_use.remove(block)?;
        self.unused.push(handle);
        Ok(Cue::Free(handle))
    }

    fn new_handle(&mut self) -> Result<Handle, Fault> {
        let handle = Handle(self.handles);
        self.handles = handle.0.checked_add(1).ok_or("has too many blocks in use at once")?;
        Ok(handle)
    }
}
