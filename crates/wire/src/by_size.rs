//! A sample treats each of the heap's size classes apart.

use clearheap_alloc::{CLASSES, class_number};

/// One `T` for each size class of the heap's fast path, and one for all larger blocks.
#[derive(Clone)]
pub struct BySize<T>(pub [T; CLASSES]);

impl<T> BySize<T> {
    /// That of a block of `size` bytes.
    #[inline(always)]
    pub fn of(&self, size: usize) -> &T {
        self.of_class(size).unwrap_or(&self.0[0])
    }

    /// The same, unless the block has no class.
    #[inline(always)]
    pub fn of_class(&self, size: usize) -> Option<&T> {
        class_number(size).map(|number| &self.0[number])
    }

    /// The same, to change it.
    pub fn of_mut(&mut self, size: usize) -> &mut T {
        &mut self.0[class_number(size).unwrap_or(0)]
    }
}
