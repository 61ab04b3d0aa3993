//! The checker's memory, and what it knows of the rest of the address space.

pub mod maps;
pub mod pages;
mod table;
pub mod units;

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::slice;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::{HugePrice, Linux};
use rustix::mm::{Advice, madvise};

pub use self::table::{Table, mix};
use self::units::UNIT;

pub const HUGE_PAGE: usize = 2 << 20;

/// A slice in a mapping of its own.
pub struct Room<T> {
    memory: Span,
    len: usize,
    values: PhantomData<T>,
}

impl<T: Copy> Room<T> {
    pub const EMPTY: Self = Self { memory: Span::EMPTY, len: 0, values: PhantomData };

    pub fn filled(len: usize, value: T) -> Option<Self> {
        let memory = units::map(len.checked_mul(size_of::<T>())?.max(1), UNIT)?;
        if memory.len() >= 2 * HUGE_PAGE {
            use_huge_pages(memory);
        }
        // SAFETY: the memory is new, aligned and large enough.
        (0..len).for_each(|index| unsafe { memory.start.as_ptr::<T>().add(index).write(value) });
        Some(Self { memory, len, values: PhantomData })
    }
}

impl<T> Room<T> {
    fn as_slice(&self) -> *mut [T] {
        let start = Address(self.memory.start.0.max(align_of::<T>()));
        core::ptr::slice_from_raw_parts_mut(start.as_ptr(), self.len)
    }
}

impl<T> Deref for Room<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the values were written at its making.
        unsafe { &*self.as_slice() }
    }
}

impl<T> DerefMut for Room<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { &mut *self.as_slice() }
    }
}

impl<T> Drop for Room<T> {
    fn drop(&mut self) {
        if !self.memory.is_empty() {
            // SAFETY: nothing borrows it any more.
            unsafe { units::unmap(self.memory) };
        }
    }
}

/// Zeroed memory that is handed out piece by piece, and never comes back.
pub struct Stock {
    rest: Span,
    mapped: usize,
}

impl Stock {
    pub const EMPTY: Self = Self { rest: Span::EMPTY, mapped: 0 };

    /// How much it has had in all.
    pub fn mapped(&self) -> usize {
        self.mapped
    }

    /// A piece is aligned as far as the sizes of all earlier ones were, up to a unit.
    pub fn take(&mut self, len: usize) -> Option<Span> {
        if self.rest.len() < len {
            // A short program should not pay for clearing a huge page.
            let is_dense = self.mapped >= HUGE_PAGE;
            self.rest = units::map(len.max(HUGE_PAGE), if is_dense { HUGE_PAGE } else { UNIT })?;
            self.mapped += self.rest.len();
            if is_dense {
                // SAFETY: it was mapped just now.
                unsafe { use_huge_pages_if_cheap(self.rest) };
            }
        }
        let piece = Span::at(self.rest.start, len);
        self.rest.start = piece.end;
        Some(piece)
    }
}

/// # Safety
/// `memory` is fresh, starts a huge page, and is the caller's alone.
unsafe fn use_huge_pages_if_cheap(memory: Span) {
    static PRICE: HugePrice = HugePrice::new();
    let system = &Linux::<false>;
    // SAFETY: the caller's promise.
    unsafe {
        if PRICE.prefers_small(system) {
            PRICE.time_small(system, memory);
        } else {
            use_huge_pages(memory);
            PRICE.time_huge(system, memory.start);
        }
    }
}

pub fn use_huge_pages(memory: Span) {
    // SAFETY: the advice changes no contents. Without huge pages the checker is only slower.
    let _ = unsafe { madvise(memory.start.as_ptr(), memory.len(), Advice::LinuxHugepage) };
}

/// # Safety
/// `span` is readable for as long as the result is used.
pub unsafe fn bytes_of<'a>(span: Span) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(span.start.as_ptr(), span.len()) }
}
