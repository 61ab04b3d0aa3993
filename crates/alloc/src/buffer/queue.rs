//! Chunks that wait to be merged, while their neighbours' headers are fetched.
//!
//! Merging a chunk at once waits for one cache miss after another. In a run of frees those misses
//! can overlap. A queued chunk looks in use, and has a key as a cached one does. The queue is
//! emptied before the arena is asked for anything, so it changes no placement.

use core::mem;

use crate::address::Span;
use crate::chunk::{Chunk, WORD};

/// About as many as a processor can fetch the neighbours of at once.
const CAPACITY: usize = 16;

pub(super) struct Queue {
    chunks: [Span; CAPACITY],
    len: usize,
    /// Whether a chunk has been merged since the arena was last asked for one.
    pub is_in_run: bool,
}

impl Queue {
    pub const fn new() -> Self {
        Self { chunks: [Span::EMPTY; _], len: 0, is_in_run: false }
    }

    #[inline]
    pub fn chunks(&self) -> &[Span] {
        &self.chunks[..self.len]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a chunk that has been checked. Says whether there is room for another.
    #[inline]
    pub fn push(&mut self, chunk: Chunk) -> bool {
        (chunk.next().span().end + WORD).prefetch_for_write();
        self.chunks[self.len] = chunk.span();
        self.len += 1;
        self.len < CAPACITY
    }

    /// Takes out all chunks, oldest first, and starts to fetch their lower neighbours.
    #[inline]
    pub fn drain(&mut self) -> &[Span] {
        let chunks = &self.chunks[..mem::take(&mut self.len)];
        for span in chunks {
            // SAFETY: it was a chunk when it was added, and looks in use.
            let chunk = unsafe { Chunk::at(span.start) };
            // Below a chunk in use, `prev_size` is the program's word and not to be read.
            if !chunk.prev_inuse() {
                (span.start - chunk.prev_size() + WORD).prefetch_for_write();
            }
        }
        chunks
    }
}
