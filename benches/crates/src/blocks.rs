//! Blocks and random sizes, as `support/bench.h` has them for C.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;

pub const KIB: usize = 1 << 10;

/// What the patterns need of an allocator.
pub trait Heap {
    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>>;

    /// # Safety
    /// `block` came from this heap.
    unsafe fn free(&mut self, block: Block);

    /// # Safety
    /// As for `free`. `new` is the larger, and has the same alignment.
    unsafe fn reallocate(&mut self, block: Block, new: Layout) -> Option<NonNull<u8>>;
}

pub struct Random(pub u64);

impl Random {
    /// A number below `limit`, which is below 2^32.
    #[inline]
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((self.0 >> 32) as usize * limit) >> 32
    }

    /// A size between two powers of two. Each doubling is equally likely.
    #[inline]
    pub fn size(&mut self, sizes: &Range<usize>) -> usize {
        let doublings = sizes.end.trailing_zeros() - sizes.start.trailing_zeros();
        let low = sizes.start << self.below(doublings as usize);
        low + self.below(low)
    }
}

/// A block that has been written at both ends and in every page. A program has only one heap, so a
/// block always goes back to its own.
pub struct Block {
    pub start: NonNull<u8>,
    pub layout: Layout,
}

impl Block {
    #[inline]
    pub fn new(heap: &mut impl Heap, size: usize, align: usize) -> Self {
        let layout = Layout::from_size_align(size, align).unwrap();
        Self { start: heap.allocate(layout).expect("there is room"), layout }.stamped(0)
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }

    #[inline]
    pub fn grown(self, heap: &mut impl Heap, extra: usize) -> Self {
        let old_size = self.size();
        let layout = Layout::from_size_align(old_size + extra, self.layout.align()).unwrap();
        // SAFETY: `self` was the only handle on the block.
        let start = unsafe { heap.reallocate(self, layout) };
        Self { start: start.expect("there is room"), layout }.stamped(old_size)
    }

    /// Frees it, and returns its share of the checksum.
    #[inline]
    pub fn free(self, heap: &mut impl Heap) -> u64 {
        // SAFETY: both ends have been written, and `self` was the only handle on the block.
        unsafe {
            let ends = [0, self.size() - 1].map(|at| u64::from(self.start.add(at).read_volatile()));
            heap.free(self);
            ends[0] + ends[1]
        }
    }

    #[inline]
    fn stamped(self, mut from: usize) -> Self {
        // SAFETY: each offset is below the size.
        let write = |at| unsafe { self.start.add(at).write_volatile(self.size() as u8) };
        while from < self.size() {
            write(from);
            from += 4 * KIB;
        }
        write(self.size() - 1);
        self
    }
}
