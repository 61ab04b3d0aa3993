//! Chunks as glibc lays them out, for either size of word.
//!
//! ```text
//!  chunk -> | prev_size | size word | forward link | back link | ...
//!                                   ^ block
//! ```

use crate::address::{Address, Span};
use crate::heap::SizeWord;
use crate::heap::chunk::{IS_MMAPPED, PREV_INUSE};
use crate::target::Reader;

/// The address of a chunk's header, as opposed to that of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChunkAddress(pub Address);

impl ChunkAddress {
    pub fn after(self, size: u64) -> Self {
        Self(self.0 + size)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub prev_size: u64,
    pub word: SizeWord,
}

impl Header {
    #[inline]
    pub fn read(reader: &mut Reader, chunk: ChunkAddress) -> Option<Self> {
        let [prev_size, word] = reader.words(chunk.0)?;
        Some(Self { prev_size, word: SizeWord(word) })
    }

    pub fn follows_free(self) -> bool {
        !self.word.has(PREV_INUSE)
    }

    /// Whether it can follow a chunk of `size` bytes.
    pub fn can_follow(self, size: u64) -> bool {
        !self.follows_free() || self.prev_size == size
    }
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub word: u64,
    /// Of blocks and of sizes: 16, but 8 on i386 before 2.26.
    pub align: u64,
}

impl Format {
    pub fn new(word: u64, align: u64) -> Self {
        Self { word, align }
    }

    pub fn header(self) -> u64 {
        2 * self.word
    }

    pub fn min_size(self) -> u64 {
        4 * self.word
    }

    pub fn block(self, chunk: ChunkAddress) -> Address {
        chunk.0 + self.header()
    }

    pub fn chunk(self, block: Address) -> ChunkAddress {
        ChunkAddress(block - self.header())
    }

    /// Where its size word is.
    pub fn size_field(self, chunk: ChunkAddress) -> Address {
        chunk.0 + self.word
    }

    /// The bytes that the program may use of a chunk that another follows.
    pub fn usable(self, chunk: ChunkAddress, size: u64) -> Span {
        self.block(chunk).span(size.saturating_sub(self.word))
    }

    pub fn is_aligned(self, chunk: ChunkAddress) -> bool {
        self.block(chunk).is_aligned(self.align)
    }

    /// The first place for a chunk at or after `address`.
    pub fn first_chunk(self, address: Address) -> ChunkAddress {
        self.chunk((address + self.header()).align_up(self.align))
    }

    /// The size of the chunk that serves a request.
    pub fn size_for(self, request: u64) -> u64 {
        (request + self.word).next_multiple_of(self.align).max(self.min_size())
    }

    /// Whether an ordinary chunk of an arena can have this word, and fit in `room`.
    #[inline]
    pub fn is_plausible(self, word: SizeWord, room: u64) -> bool {
        let size = word.size();
        !word.has(IS_MMAPPED)
            && size & (self.align - 1) == 0
            && size >= self.min_size()
            && size <= room
    }

    pub fn fastbin_size(self, index: usize) -> u64 {
        (index as u64 + 2) * self.header()
    }

    /// The size of the `n`th smallest chunk, and so of tcache bin `n`.
    pub fn nth_size(self, n: usize) -> u64 {
        self.min_size() + n as u64 * self.align
    }
}
