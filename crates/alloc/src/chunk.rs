//! The chunk: a block with boundary tags.
//!
//! ```text
//!  chunk -> | prev_size    |  the previous chunk's size if that is free, else its last word
//!           | size | A M P |  A: NON_MAIN_ARENA   M: IS_MMAPPED   P: PREV_INUSE
//!  block -> | the program's bytes; links while the chunk is free
//!           :              :
//!   next -> | prev_size    |  this chunk's last word, or its size while it is free
//!           | size | A M P |  P says whether this chunk is in use
//! ```

use core::num::NonZeroUsize;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::address::{Address, Block, Span};
use crate::fault::{Fault, Misuse};

/// The bytes of one header field.
pub const WORD: usize = size_of::<usize>();
/// Every block is aligned to this, and every chunk's size is a multiple of it.
pub const ALIGN: usize = 2 * WORD;
/// From a chunk to its block.
pub const HEADER: usize = 2 * WORD;
/// A free chunk must hold its header and two links.
pub const MIN_CHUNK: usize = HEADER + 2 * WORD;

/// The size of the chunk that serves `request` bytes, which are at most `isize::MAX`.
#[inline]
pub const fn size_for(request: usize) -> usize {
    let size = (request + WORD + ALIGN - 1) & !(ALIGN - 1);
    if size < MIN_CHUNK { MIN_CHUNK } else { size }
}

/// A chunk's size and flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeWord(pub usize);

impl SizeWord {
    /// The chunk just below is not free.
    pub const PREV_INUSE: usize = 1;
    /// The chunk has a mapping of its own.
    pub const IS_MMAPPED: usize = 2;
    /// The chunk lies in an arena other than the first.
    pub const NON_MAIN_ARENA: usize = 4;
    /// The chunk stands in for a slot: it is cached with the slots, and has a slot's usable size.
    /// It is bit 62, where there is one.
    pub const IS_SLOT: usize = 1_usize.unbounded_shl(62);
    /// The chunk was cut for a hot size, and has not been merged since. It is bit 61.
    pub const IS_HOT: usize = 1_usize.unbounded_shl(61);
    /// The flags of a chunk that stands in for a slot.
    pub(crate) const STAND_IN: usize = Self::IS_SLOT | Self::IS_HOT;
    const FLAGS: usize = 7 | Self::STAND_IN;

    /// The chunk's bytes, header included.
    #[inline]
    pub const fn size(self) -> usize {
        self.0 & !Self::FLAGS
    }

    /// The bytes that the program may use. A mapped chunk has no neighbour to lend it a word.
    #[inline]
    pub const fn usable(self) -> usize {
        self.size() - if self.has(Self::IS_MMAPPED | Self::IS_SLOT) { HEADER } else { WORD }
    }

    /// Whether `flag` is set.
    #[inline]
    pub const fn has(self, flag: usize) -> bool {
        self.0 & flag != 0
    }

    /// Whether a chunk in an arena with the flag `arena_flag` could have this word, and be
    /// between `min` and `max` bytes long.
    #[inline]
    pub const fn is_plausible(self, arena_flag: usize, min: usize, max: usize) -> bool {
        self.0 & (ALIGN - 1) & !Self::PREV_INUSE == arena_flag
            && min <= self.size()
            && self.size() <= max
    }
}

/// A chunk header in the heap's own memory.
///
/// The header is read atomically, for its owner reads the size without a lock while a neighbour
/// may change `PREV_INUSE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Chunk(NonZeroUsize);

impl Chunk {
    /// # Safety
    /// `address` is aligned, and the heap owns a header's bytes there while the chunk is used.
    #[inline]
    pub unsafe fn at(address: Address) -> Self {
        // SAFETY: the heap owns no memory at null.
        Self(unsafe { NonZeroUsize::new_unchecked(address.0) })
    }

    /// # Safety
    /// As for [`Chunk::at`], with the header just below `block`.
    #[inline]
    pub unsafe fn of(block: Block) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::at(block.address() - HEADER) }
    }

    #[inline]
    pub fn address(self) -> Address {
        Address(self.0.get())
    }

    #[inline]
    pub fn block(self) -> Block {
        // SAFETY: a chunk ends before the end of the address space.
        unsafe { Block::at_unchecked(self.address() + HEADER) }
    }

    #[inline]
    fn header(&self) -> &[AtomicUsize; 2] {
        // SAFETY: the promise of `Chunk::at`.
        unsafe { &*self.address().as_ptr() }
    }

    #[inline]
    pub fn prev_size(self) -> usize {
        self.header()[0].load(Relaxed)
    }

    #[inline]
    pub fn set_prev_size(self, size: usize) {
        self.header()[0].store(size, Relaxed);
    }

    #[inline]
    pub fn word(self) -> SizeWord {
        SizeWord(self.header()[1].load(Relaxed))
    }

    #[inline]
    pub fn set_word(self, size: usize, flags: usize) {
        self.header()[1].store(size | flags, Relaxed);
    }

    #[inline]
    pub fn size(self) -> usize {
        self.word().size()
    }

    #[inline]
    pub fn span(self) -> Span {
        Span::at(self.address(), self.size())
    }

    /// The bytes that the program may use.
    #[inline]
    pub fn usable(self) -> usize {
        self.word().usable()
    }

    #[inline]
    pub fn prev_inuse(self) -> bool {
        self.word().has(SizeWord::PREV_INUSE)
    }

    /// Only the holder of the arena's lock calls this, so a load and a store are enough.
    #[inline]
    pub fn set_prev_inuse(self, in_use: bool) {
        self.set_word(self.word().0 & !SizeWord::PREV_INUSE, usize::from(in_use));
    }

    /// Under the arena's lock, like [`Chunk::set_prev_inuse`].
    #[inline]
    pub fn add_flag(self, flag: usize) {
        self.set_word(self.word().0, flag);
    }

    /// The chunk above this one, which lies in an arena and whose size has been checked.
    #[inline]
    pub fn next(self) -> Self {
        // SAFETY: every region ends in room for a fence, so a header follows each chunk.
        unsafe { Self::at(self.address() + self.size()) }
    }

    /// Reports `misuse` at this chunk's block, the address that the program knows.
    #[cold]
    pub fn fault(self, misuse: Misuse) -> Fault {
        Fault { misuse, at: self.block().address() }
    }
}
