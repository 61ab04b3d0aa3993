//! Freed blocks wait here, first in, first out, before their cells are used again. A thread gathers
//! them into a batch, and so takes the lock seldom.

use core::ptr::NonNull;

use clearheap_alloc::os::lock::Lock;

use super::run::{Cell, PackedCell};
use super::runs::RUNS;

/// A block of a shared run is *young*, and sure to keep its bytes, until this weight has come in after it. Most
/// stale pointers are used soon, and the program then goes on as it would have unchecked.
const YOUTH: usize = 4 << 20;
const CAPACITY: usize = 253;
/// A batch is full at this weight too, so that no thread holds back much.
const MAX_WEIGHT: usize = 256 << 10;

pub static QUARANTINE: Lock<Quarantine> =
    Lock::new(Quarantine { young: Queue::EMPTY, old: Queue::EMPTY, spare: None });

/// All zeroes are an empty one.
pub struct Batch {
    next: Option<&'static mut Batch>,
    weight: usize,
    len: usize,
    cells: [PackedCell; CAPACITY],
}

impl Batch {
    /// Adds a freed block's cell, and says whether the batch is full.
    #[inline(always)]
    pub fn add(&mut self, cell: Cell, weight: usize) -> bool {
        self.cells[self.len] = cell.pack();
        self.len += 1;
        self.weight += weight;
        self.len == CAPACITY || self.weight >= MAX_WEIGHT
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.cells[..self.len].iter().filter_map(|cell| cell.unpack())
    }
}

struct Queue {
    oldest: Option<&'static mut Batch>,
    newest: Option<NonNull<Batch>>,
    weight: usize,
}

// SAFETY: `newest` points into the list that it owns.
unsafe impl Send for Queue {}

impl Queue {
    const EMPTY: Self = Self { oldest: None, newest: None, weight: 0 };

    fn push(&mut self, batch: &'static mut Batch) {
        self.weight += batch.weight;
        // SAFETY: it is the last of the list.
        let end =
            self.newest.map_or(&mut self.oldest, |mut newest| unsafe { &mut newest.as_mut().next });
        self.newest = Some(NonNull::from(&mut **end.insert(batch)));
    }

    /// The oldest batch, if at least `weight` has come in after it.
    fn pop(&mut self, weight: usize) -> Option<&'static mut Batch> {
        let batch = self.oldest.take_if(|oldest| self.weight - oldest.weight >= weight)?;
        self.weight -= batch.weight;
        self.oldest = batch.next.take();
        self.newest = self.newest.filter(|_| self.oldest.is_some());
        Some(batch)
    }
}

pub struct Quarantine {
    young: Queue,
    old: Queue,
    spare: Option<&'static mut Batch>,
}

impl Quarantine {
    pub fn push(&mut self, batch: &'static mut Batch) {
        self.young.push(batch);
    }

    /// The oldest batch, if at least `weight` has come in after it. First `age` sees each batch that
    /// has ceased to be young.
    pub fn pop(&mut self, weight: usize, age: impl Fn(&Batch)) -> Option<&'static mut Batch> {
        while let Some(batch) = self.young.pop(weight.min(YOUTH)) {
            age(batch);
            self.old.push(batch);
        }
        self.old.pop(weight.saturating_sub(self.young.weight))
    }

    pub fn empty_batch(&mut self) -> Option<&'static mut Batch> {
        if let Some(batch) = self.spare.take() {
            self.spare = batch.next.take();
            return Some(batch);
        }
        // SAFETY: the memory is zeroed and aligned, lasts, and is nobody else's.
        Some(unsafe { &mut *RUNS.lock().take_books(size_of::<Batch>())?.start.as_ptr() })
    }

    pub fn keep_spare(&mut self, batch: &'static mut Batch) {
        (batch.len, batch.weight, batch.next) = (0, 0, self.spare.take());
        self.spare = Some(batch);
    }
}
