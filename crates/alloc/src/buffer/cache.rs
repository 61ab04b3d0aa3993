//! The buffer heap's stand-in for a tcache: a short stack of freed chunks for each small size.
//!
//! ```text
//!  | header | link, masked as in a fastbin | key | ...
//! ```
//!
//! A cached chunk looks in use to the arena. Its key, which is cleared when it is handed out, is
//! the reason to look for it here when it is freed again.

use crate::arena::bins::MIN_LARGE;
use crate::arena::fastbins::{link, next};
use crate::chunk::{ALIGN, Chunk, WORD};
use crate::fault::{Fault, Misuse};

const SIZES: usize = MIN_LARGE / ALIGN;
/// One call in about so many misses, if sizes come and go at random.
const DEPTH: u8 = 32;

pub(super) struct Cache {
    first: [Option<Chunk>; SIZES],
    counts: [u8; SIZES],
    pub bytes: usize,
    /// The most that `bytes` may be.
    pub budget: usize,
}

// SAFETY: its chunks lie in the buffers of the heap that it is a part of.
unsafe impl Send for Cache {}

impl Cache {
    pub const fn new() -> Self {
        Self { first: [None; SIZES], counts: [0; SIZES], bytes: 0, budget: 0 }
    }

    /// Keeps `chunk`, which is small, if there is room.
    ///
    /// # Safety
    /// The program has given it up.
    #[inline(always)]
    pub unsafe fn push(&mut self, chunk: Chunk, size: usize) -> bool {
        let index = size / ALIGN;
        if self.counts[index] == DEPTH || self.bytes + size > self.budget {
            return false;
        }
        // SAFETY: the caller's promise.
        unsafe {
            link(chunk, self.first[index].replace(chunk));
            put_key(chunk);
        }
        self.counts[index] += 1;
        self.bytes += size;
        true
    }

    /// The chunk of `size` bytes that was pushed last, if its block is aligned to `align`.
    #[inline(always)]
    pub fn pop(&mut self, size: usize, align: usize) -> Result<Option<Chunk>, Fault> {
        let index = size / ALIGN;
        let Some(&Some(chunk)) = self.first.get(index) else { return Ok(None) };
        if !chunk.block().address().is_aligned(align) {
            return Ok(None);
        }
        if chunk.size() != size {
            return Err(chunk.fault(Misuse::CorruptHeader));
        }
        (self.first[index], self.counts[index]) = (next(chunk)?, self.counts[index] - 1);
        if self.first[index].is_none() != (self.counts[index] == 0) {
            return Err(chunk.fault(Misuse::CorruptLink));
        }
        self.bytes -= size;
        // SAFETY: the block is the cache's.
        unsafe { clear_key(chunk) };
        Ok(Some(chunk))
    }

    /// Whether `chunk`, whose header has been checked, is here.
    pub fn holds(&self, chunk: Chunk) -> Result<bool, Fault> {
        let index = chunk.size() / ALIGN;
        let Some(mut link) = self.first.get(index).copied() else { return Ok(false) };
        for _ in 0..self.counts[index] {
            link = match link {
                Some(other) if other != chunk => next(other)?,
                _ => break,
            };
        }
        Ok(link == Some(chunk))
    }
}

/// # Safety
/// The program has given `chunk` up.
#[inline(always)]
pub(super) unsafe fn put_key(chunk: Chunk) {
    let (word, key) = key_of(chunk);
    // SAFETY: the caller's promise.
    unsafe { word.write(key) };
}

/// # Safety
/// As for [`put_key`].
#[inline(always)]
pub(super) unsafe fn clear_key(chunk: Chunk) {
    // SAFETY: the caller's promise.
    unsafe { key_of(chunk).0.write(0) };
}

#[inline(always)]
pub(super) fn has_key(chunk: Chunk) -> bool {
    let (word, key) = key_of(chunk);
    // SAFETY: every block has two words. The read is volatile as the program may not have written
    // them.
    unsafe { word.read_volatile() == key }
}

/// Where a chunk's key goes, and what it is.
#[inline(always)]
fn key_of(chunk: Chunk) -> (*mut usize, usize) {
    ((chunk.block().address() + WORD).as_ptr(), !chunk.address().0)
}
