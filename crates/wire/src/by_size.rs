//! A sample treats each of the heap's size classes apart.

use clearheap_alloc::{CLASSES, class_number};

/// One `T` for each size class, and one for all blocks that are too large to have a class.
#[derive(Clone)]
pub struct BySize<T>(pub [T; CLASSES]);

impl<T> BySize<T> {
    /// That of a block of `size` bytes.
    #[inline(always)]
    pub fn of(&self, size: usize) -> &T {
        &self.0[class_number(size)]
    }

    /// The same, to change it.
    pub fn of_mut(&mut self, size: usize) -> &mut T {
        &mut self.0[class_number(size)]
    }
}
