//! Addresses, and runs of them.
//!
//! They are integers, so that a reader in another process can hold them too. Memory exposes its
//! provenance when it enters the heap.

use core::fmt;
use core::num::NonZeroUsize;
use core::ops::{Add, Sub};
use core::ptr::{self, NonNull};

/// The size of a huge page where pages are 4 KiB.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Any address. Arithmetic wraps, for it is also done on values that a program has smashed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Address(pub usize);

impl Address {
    /// Starts to fetch the cache line here. Any address will do.
    #[inline(always)]
    pub fn prefetch_for_write(self) {
        // The intrinsics for this are unstable, or fetch only for reading.
        // SAFETY: a prefetch changes nothing, and cannot fault.
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        unsafe {
            core::arch::asm!("prefetchw [{}]", in(reg) self.0, options(nomem, nostack, preserves_flags));
        }
        // SAFETY: as above.
        #[cfg(all(target_arch = "aarch64", not(miri)))]
        unsafe {
            core::arch::asm!("prfm pstl1keep, [{}]", in(reg) self.0, options(nomem, nostack, preserves_flags));
        }
    }

    /// The address that `pointer` holds.
    #[inline]
    pub fn of<T: ?Sized>(pointer: *const T) -> Self {
        Self(pointer.cast::<u8>().expose_provenance())
    }

    /// A pointer to this address.
    #[inline]
    pub const fn as_ptr<T>(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0)
    }

    /// The nearest multiple of `align`, a power of two, at or below this address.
    #[inline]
    pub const fn align_down(self, align: usize) -> Self {
        Self(self.0 & align.wrapping_neg())
    }

    /// The nearest multiple of `align`, a power of two, at or above this address.
    #[inline]
    pub const fn align_up(self, align: usize) -> Self {
        Self(self.0.wrapping_add(align - 1)).align_down(align)
    }

    /// Whether this is a multiple of `align`, a power of two.
    #[inline]
    pub const fn is_aligned(self, align: usize) -> bool {
        self.0 & (align - 1) == 0
    }

    /// A number whose high bits depend on the whole address.
    #[inline]
    pub(crate) const fn hash(self) -> u64 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let once = (self.0 as u64).wrapping_mul(GOLDEN);
        (once ^ once >> 32).wrapping_mul(GOLDEN)
    }
}

impl Add<usize> for Address {
    type Output = Self;

    #[inline]
    fn add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<usize> for Address {
    type Output = Self;

    #[inline]
    fn sub(self, bytes: usize) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl Sub for Address {
    type Output = usize;

    #[inline]
    fn sub(self, below: Self) -> usize {
        self.0.wrapping_sub(below.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The addresses from `start` up to, but without, `end`. It is empty unless `start < end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    /// The first address.
    pub start: Address,
    /// The address after the last.
    pub end: Address,
}

impl Span {
    /// No addresses.
    pub const EMPTY: Self = Self { start: Address(0), end: Address(0) };

    /// The `len` bytes from `start`.
    #[inline]
    pub fn at(start: Address, len: usize) -> Self {
        Self { start, end: start + len }
    }

    /// How many bytes it covers.
    #[inline]
    pub const fn len(self) -> usize {
        self.end.0.saturating_sub(self.start.0)
    }

    /// Whether it covers nothing.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.end.0 <= self.start.0
    }

    /// Whether it covers `address`.
    #[inline]
    pub fn contains(self, address: Address) -> bool {
        self.start <= address && address < self.end
    }

    /// What both spans cover.
    #[inline]
    pub fn overlap(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The whole, aligned pieces of `unit` bytes that it covers.
    #[inline]
    pub const fn whole(self, unit: usize) -> Self {
        Self { start: self.start.align_up(unit), end: self.end.align_down(unit) }
    }

    /// What lies below `inner` and what lies above it. With an empty `inner`, all lies below.
    #[inline]
    pub fn around(self, inner: Self) -> [Self; 2] {
        if inner.is_empty() {
            return [self, Self::EMPTY];
        }
        [
            Self { start: self.start, end: inner.start.min(self.end) },
            Self { start: inner.end.max(self.start), end: self.end },
        ]
    }

    /// Sets every byte to `byte`.
    ///
    /// # Safety
    /// The caller may write the whole span.
    #[inline]
    pub unsafe fn fill(self, byte: u8) {
        if !self.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.start.as_ptr::<u8>().write_bytes(byte, self.len()) }
        }
    }
}

/// What `malloc` returns and `free` takes: the address of a program's own bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Block(pub(crate) NonZeroUsize);

impl Block {
    /// The block at `address`, unless that is null.
    #[inline]
    pub const fn at(address: Address) -> Option<Self> {
        match NonZeroUsize::new(address.0) {
            Some(address) => Some(Self(address)),
            None => None,
        }
    }

    /// The block at `address`.
    ///
    /// # Safety
    /// `address` is not null.
    #[inline]
    pub const unsafe fn at_unchecked(address: Address) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonZeroUsize::new_unchecked(address.0) })
    }

    /// The address of its first byte.
    #[inline]
    pub const fn address(self) -> Address {
        Address(self.0.get())
    }

    /// A pointer to its first byte.
    #[inline]
    pub fn as_non_null(self) -> NonNull<u8> {
        NonNull::with_exposed_provenance(self.0)
    }

    /// A pointer to the block, or null for none.
    #[inline]
    pub fn or_null<T>(block: Option<Self>) -> *mut T {
        block.map_or(Address(0), Self::address).as_ptr()
    }
}

impl From<NonNull<u8>> for Block {
    #[inline]
    fn from(pointer: NonNull<u8>) -> Self {
        Self(pointer.expose_provenance())
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}
