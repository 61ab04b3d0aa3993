//! The way back from an address in the cache to the program's state, for signal handlers.
//!
//! Code is appended in address order, and so are its marks. A signal can come at any time, so they
//! are searched without a lock.

use core::marker::PhantomData;
use core::slice;
use core::sync::atomic::{AtomicU64, Ordering};

use crate::Pc;
use crate::assembler::Reg;
use crate::cache::{Area, CacheAddress};

/// Where the program is, while a thread runs the code that a mark covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In a run of copied instructions that begins with the mark's `pc`.
    Copied,
    /// Just before the instruction at `pc`.
    Before,
    /// As `Before`, but its `r11` is in the register and not yet in the slot.
    BeforeSpill,
    /// As `Before`, and about to fault for the wild address in the thread's state.
    Wild,
    /// At the address on top of the stack.
    Returned,
    /// At the target in the thread's state.
    Called,
    /// At the address in the scratch register.
    Jumped,
    /// Its state is in pieces.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub start: CacheAddress,
    pub place: Place,
    /// How many bytes the stack has that are not the program's.
    pub pushed: u8,
    /// A register, beside the scratch register, whose value is in its slot.
    pub spilled: Option<Reg>,
    pub pc: Pc,
}

/// A load that faults for a wild address, and where to go on in that case.
#[derive(Clone, Copy)]
struct Recovery {
    load: CacheAddress,
    then: CacheAddress,
}

/// The complete part of an array that grows in the cache: its start, and its end in the high half.
struct Published<T>(AtomicU64, PhantomData<T>);

static MARKS: Published<Mark> = Published(AtomicU64::new(0), PhantomData);
static RECOVERIES: Published<Recovery> = Published(AtomicU64::new(0), PhantomData);

impl<T> Published<T> {
    fn push(&self, area: &mut Area, value: T) {
        let start = match self.0.load(Ordering::Relaxed) {
            0 => area.here().get(),
            ends => ends & u64::from(u32::MAX),
        };
        area.push(value);
        self.0.store(start | area.here().get() << 32, Ordering::Release);
    }

    fn get(&self) -> &[T] {
        match self.0.load(Ordering::Acquire) {
            0 => &[],
            ends => {
                let (start, end) = (ends as u32 as usize, (ends >> 32) as usize);
                // SAFETY: `push` has written these, and they never change.
                unsafe { slice::from_raw_parts(start as *const T, (end - start) / size_of::<T>()) }
            }
        }
    }
}

pub struct Marks {
    pub marks: Area,
    pub recoveries: Area,
}

impl Marks {
    pub fn push(&mut self, mark: Mark) {
        MARKS.push(&mut self.marks, mark);
    }

    /// If `load` faults, the thread goes on at `then`, and the program learns nothing of it.
    pub fn recover(&mut self, load: CacheAddress, then: CacheAddress) {
        RECOVERIES.push(&mut self.recoveries, Recovery { load, then });
    }

    pub fn has_room(&self) -> bool {
        self.marks.has_room() && self.recoveries.has_room()
    }
}

/// The mark that covers `address`. Stubs have none.
pub fn mark_at(address: CacheAddress) -> Option<Mark> {
    let marks = if address.is_code() { MARKS.get() } else { &[] };
    marks[..marks.partition_point(|mark| mark.start <= address)].last().copied()
}

/// Where to go on after a fault at `address`, if the fault is the translator's own.
pub fn recovery_from(address: CacheAddress) -> Option<CacheAddress> {
    let recoveries = RECOVERIES.get();
    let found = recoveries.binary_search_by_key(&address, |recovery| recovery.load);
    found.ok().map(|index| recoveries[index].then)
}
