//! Checking a chunk before it is trusted: quickly by its headers, or for sure by a walk.

use super::{Arena, region};
use crate::address::{Block, Span};
use crate::chunk::{Chunk, HEADER, MIN_CHUNK, SizeWord};
use crate::fault::{Fault, Misuse};
use crate::observer::Observer;

impl<O: Observer, const HOSTED: bool> Arena<O, HOSTED> {
    /// The header of a chunk of at least `min` bytes.
    #[inline(always)]
    pub(super) fn check_header(&self, chunk: Chunk, min: usize) -> Result<SizeWord, Fault> {
        let word = chunk.word();
        let is_sound = word.is_plausible(if HOSTED { self.flag } else { 0 }, min, self.footprint);
        if is_sound { Ok(word) } else { Err(chunk.fault(Misuse::CorruptHeader)) }
    }

    /// Checks the headers at both ends of a chunk that is being freed or resized.
    #[inline(always)]
    pub fn check_in_use(&self, chunk: Chunk) -> Result<Span, Fault> {
        let span = Span::at(chunk.address(), self.check_header(chunk, MIN_CHUNK)?.size());
        let next = Self::after(span);
        if span.start - self.top.span.start < self.top.span.end - self.top.span.start
            || !next.prev_inuse()
        {
            return Err(chunk.fault(Misuse::DoubleFree));
        }
        self.check_header(next, HEADER).map(|_| span)
    }

    /// Walks the chunks up to `block`, to tell for sure whether it is one that is in use here.
    #[cold]
    pub fn diagnose(&self, block: Block) -> Result<(), Fault> {
        let at = block.address();
        let fault = |misuse| Err(Fault { misuse, at });
        let mut tiled = self.regions().map(|region| region::chunks_of(region.span()));
        let Some(chunks) = tiled.find(|chunks| chunks.contains(at - HEADER)) else {
            return fault(Misuse::InvalidPointer);
        };
        // SAFETY: a region begins with a chunk.
        let mut chunk = unsafe { Chunk::at(chunks.start) };
        while !self.is_top(chunk) {
            if !chunk.word().is_plausible(self.flag, MIN_CHUNK, chunks.end - chunk.address()) {
                return Err(chunk.fault(Misuse::CorruptHeader));
            }
            if chunk.span().contains(at - HEADER) {
                self.check_header(chunk.next(), HEADER)?;
                return if !chunk.next().prev_inuse() || self.fast.any(|fast| fast == chunk)? {
                    fault(Misuse::DoubleFree)
                } else if chunk.block() == block {
                    Ok(())
                } else {
                    fault(Misuse::InteriorPointer)
                };
            }
            chunk = chunk.next();
        }
        fault(Misuse::DoubleFree)
    }
}
