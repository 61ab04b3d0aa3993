//! Fastbins: small freed chunks that still look in use, so that their merging is put off.
//!
//! Each size has a singly linked stack. The link is the block's first word, masked with its own
//! address as in glibc, so that a stray write is unlikely to yield a usable link.

use super::hole::FreeChunk;
use crate::address::Address;
use crate::chunk::{ALIGN, Chunk, MIN_CHUNK, WORD};
use crate::fault::{Fault, Misuse};
use crate::list::Node;
use crate::setting::MAX_MXFAST;

/// The largest chunk that goes to a fastbin, given the setting `mxfast`.
pub(crate) const fn max_size(mxfast: usize) -> usize {
    (mxfast + WORD) & !(ALIGN - 1)
}

/// Masks the link in the block at `at`, or unmasks it.
#[inline]
pub(crate) const fn mask(at: Address, link: usize) -> usize {
    link ^ at.0 >> 12
}

/// The size of the chunks in fastbin `index`.
pub(crate) const fn size_at(index: usize) -> usize {
    MIN_CHUNK + index * ALIGN
}

pub(crate) const FASTBINS: usize = (max_size(MAX_MXFAST) - MIN_CHUNK) / ALIGN + 1;

#[repr(C)]
pub(crate) struct Fastbins {
    pub first: [Option<Chunk>; FASTBINS],
    pub count: usize,
    pub bytes: usize,
}

impl Fastbins {
    pub const fn new() -> Self {
        Self { first: [None; FASTBINS], count: 0, bytes: 0 }
    }

    fn stack(&mut self, size: usize) -> Option<&mut Option<Chunk>> {
        self.first.get_mut((size - MIN_CHUNK) / ALIGN)
    }

    /// Keeps `chunk`, which has been freed, if its size has a fastbin.
    pub fn push(&mut self, chunk: Chunk) -> bool {
        let Some(stack) = self.stack(chunk.size()) else { return false };
        // SAFETY: the program has given the block up.
        unsafe { link(chunk, stack.replace(chunk)) };
        self.count += 1;
        self.bytes += chunk.size();
        true
    }

    /// The chunk of `size` bytes that was pushed last.
    #[inline]
    pub fn pop(&mut self, size: usize) -> Result<Option<Chunk>, Fault> {
        let Some(stack) = self.stack(size) else { return Ok(None) };
        let Some(chunk) = *stack else { return Ok(None) };
        if chunk.size() != size {
            return Err(chunk.fault(Misuse::CorruptHeader));
        }
        *stack = next(chunk)?;
        self.count -= 1;
        self.bytes -= size;
        Ok(Some(chunk))
    }

    /// Whether `wanted` picks any chunk. It checks each link on the way.
    pub fn any(&self, wanted: impl Fn(Chunk) -> bool) -> Result<bool, Fault> {
        let mut left = self.count;
        for mut link in self.first {
            while let Some(chunk) = link {
                left = left.checked_sub(1).ok_or_else(|| chunk.fault(Misuse::CorruptLink))?;
                if wanted(chunk) {
                    return Ok(true);
                }
                link = next(chunk)?;
            }
        }
        Ok(false)
    }
}

/// # Safety
/// The program has given `chunk` up.
#[inline]
pub(crate) unsafe fn link(chunk: Chunk, next: Option<Chunk>) {
    let link = chunk.block().address();
    // SAFETY: the caller's promise.
    unsafe { link.as_ptr::<usize>().write(mask(link, next.map_or(0, |next| next.address().0))) };
}

/// What `chunk` was linked to.
#[inline]
pub(crate) fn next(chunk: Chunk) -> Result<Option<Chunk>, Fault> {
    let link = chunk.block().address();
    // SAFETY: `chunk` is in a fastbin, so the arena owns its block.
    let next = Address(mask(link, unsafe { link.as_ptr::<usize>().read() }));
    // SAFETY: `push` stored a chunk's address; one that was written over is refused below.
    match (next.0 != 0).then(|| unsafe { Chunk::at(next) }) {
        Some(next) if !FreeChunk(next).is_plausible() => Err(chunk.fault(Misuse::CorruptLink)),
        next => Ok(next),
    }
}
