//! Freed blocks wait here, first in, first out, before their cells are used again. A thread gathers
//! them into a batch, and so takes the lock seldom.

use core::ptr::NonNull;

use clearheap_alloc::address::Address;
use clearheap_alloc::os::lock::Lock;

use super::runs::RUNS;

const CAPACITY: usize = 253;
/// A batch is full at this weight too, so that no thread holds back much.
const MAX_WEIGHT: usize = 256 << 10;

pub static QUARANTINE: Lock<Quarantine> =
    Lock::new(Quarantine { oldest: None, newest: None, weight: 0, spare: None });

/// All zeroes are an empty one.
pub struct Batch {
    next: Option<&'static mut Batch>,
    weight: usize,
    len: usize,
    blocks: [Address; CAPACITY],
}

impl Batch {
    /// Adds a block, and says whether the batch is full.
    #[inline(always)]
    pub fn add(&mut self, block: Address, weight: usize) -> bool {
        self.blocks[self.len] = block;
        self.len += 1;
        self.weight += weight;
        self.len == CAPACITY || self.weight >= MAX_WEIGHT
    }

    pub fn blocks(&self) -> &[Address] {
        &self.blocks[..self.len]
    }
}

pub struct Quarantine {
    oldest: Option<&'static mut Batch>,
    newest: Option<NonNull<Batch>>,
    weight: usize,
    spare: Option<&'static mut Batch>,
}

// SAFETY: `newest` points into the list that it owns.
unsafe impl Send for Quarantine {}

impl Quarantine {
    pub fn push(&mut self, batch: &'static mut Batch) {
        self.weight += batch.weight;
        // SAFETY: it is the last of the list.
        let end =
            self.newest.map_or(&mut self.oldest, |mut newest| unsafe { &mut newest.as_mut().next });
        self.newest = Some(NonNull::from(&mut **end.insert(batch)));
    }

    /// The oldest batch, if at least `weight` has come in after it.
    pub fn pop(&mut self, weight: usize) -> Option<&'static mut Batch> {
        let batch = self.oldest.take_if(|oldest| self.weight - oldest.weight >= weight)?;
        self.weight -= batch.weight;
        self.oldest = batch.next.take();
        self.newest = self.newest.filter(|_| self.oldest.is_some());
        Some(batch)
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
