//! One bit for each byte of the address space, at `OFFSET + address / 8`. A set bit forbids the byte.
//!
//! A *granule* is the eight bytes that share a byte of the shadow.

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use core::ops::Range;
use core::ptr;

use rustix::io;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

/// Just under 2 GiB, so that it fits an instruction's displacement.
pub(crate) const OFFSET: i32 = 0x7fff_8000;
pub(crate) const ADDRESS_BITS: u8 = 47;

const PAGE: u64 = 4096;

/// The shadow's own addresses, with a page for loads that run past the last byte.
pub(crate) const SPAN: Range<u64> = OFFSET as u64..byte_of(1 << ADDRESS_BITS) + PAGE;

/// The shadow's shadow. It is inaccessible, so that a wild pointer into the shadow faults, as it
/// would if nothing were mapped there.
const GAP: Range<u64> = byte_of(SPAN.start) + PAGE..byte_of(SPAN.end) / PAGE * PAGE;

const fn byte_of(address: u64) -> u64 {
    OFFSET as u64 + address / 8
}

/// The shadow, once it is mapped.
#[derive(Clone, Copy, Debug)]
pub struct Shadow(());

impl Shadow {
    pub(crate) fn map() -> io::Result<Self> {
        let (start, length) = (SPAN.start as *mut _, (SPAN.end - SPAN.start) as usize);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: the mapping replaces nothing, and the other calls stay inside it.
        unsafe {
            let mapped =
                mm::mmap_anonymous(start, length, ProtFlags::READ | ProtFlags::WRITE, flags)?;
            if mapped != start {
                mm::munmap(mapped, length)?;
                return Err(io::Errno::EXIST);
            }
            mm::madvise(start, length, Advice::LinuxDontDump)?;
            // A kernel without huge pages refuses this, and does not need it.
            let _ = mm::madvise(start, length, Advice::LinuxNoHugepage);
            mm::mprotect(GAP.start as _, (GAP.end - GAP.start) as usize, MprotectFlags::empty())?;
        }
        Ok(Self(()))
    }

    /// Forbids `size` bytes from `start`, and the rest of the last granule.
    ///
    /// # Safety
    ///
    /// `start` begins a granule, and the caller owns the memory.
    #[inline]
    pub unsafe fn forbid(self, start: u64, size: u64) {
        // SAFETY: the shadow of owned memory is mapped, and nobody else writes it.
        unsafe { fill(byte_of(start), size.div_ceil(8), 0xff) }
    }

    /// Allows `size` bytes from `start`, and forbids the rest of the last granule.
    ///
    /// # Safety
    ///
    /// As for [`Shadow::forbid`].
    #[inline]
    pub unsafe fn allow(self, start: u64, size: u64) {
        // SAFETY: the shadow of owned memory is mapped, and nobody else writes it.
        unsafe {
            fill(byte_of(start), size / 8, 0);
            if !size.is_multiple_of(8) {
                *(byte_of(start + size) as *mut u8) = 0xff << (size % 8);
            }
        }
    }

    /// Allows all of `span`, and gives the pages of its shadow back.
    ///
    /// # Safety
    ///
    /// `span` starts and ends at multiples of 32 KiB, and the caller owns the memory.
    pub unsafe fn release(self, span: Range<u64>) {
        let length = (span.end - span.start) / 8;
        // SAFETY: these pages are the shadow of the caller's memory alone.
        unsafe {
            // Locked pages cannot be given back.
            if mm::madvise(byte_of(span.start) as _, length as usize, Advice::LinuxDontNeed)
                .is_err()
            {
                fill(byte_of(span.start), length, 0);
            }
        }
    }

    /// Asks for huge pages for the shadow around `span`, where memory is dense.
    pub fn use_huge_pages(self, span: Range<u64>) {
        const HUGE_PAGE: u64 = 2 << 20;
        let start = byte_of(span.start) / HUGE_PAGE * HUGE_PAGE;
        let length = (byte_of(span.end) - start).next_multiple_of(HUGE_PAGE);
        // SAFETY: the advice changes no contents. Without huge pages the shadow is only slower.
        let _ = unsafe { mm::madvise(start as _, length as usize, Advice::LinuxHugepage) };
    }

    /// Starts to fetch the shadow of `address`.
    #[inline]
    pub fn prefetch(self, address: u64) {
        // SAFETY: a prefetch changes nothing, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(byte_of(address) as *const i8) }
    }

    /// The first forbidden one of `size` bytes from `start`.
    #[inline]
    pub fn first_forbidden(self, start: u64, size: u64) -> Option<u64> {
        // One load covers 57 bytes, whatever the alignment.
        if size <= 56 && start < 1 << ADDRESS_BITS && !SPAN.contains(&start) {
            // SAFETY: the address is outside the shadow, and in the address space.
            let bits = unsafe { load(start) } >> (start % 8) & ((1 << size) - 1);
            return (bits != 0).then(|| start + u64::from(bits.trailing_zeros()));
        }
        self.search(start, size)
    }

    fn search(self, start: u64, size: u64) -> Option<u64> {
        let limit = match start {
            _ if start < SPAN.start => SPAN.start,
            _ if start < SPAN.end => return None,
            _ => 1 << ADDRESS_BITS,
        };
        let end = start.saturating_add(size).min(limit);
        let mut address = start;
        while address < end {
            // SAFETY: it is called where all four addresses are in the range.
            let four_loads = |from| [0, 64, 128, 192].map(|offset| unsafe { load(from + offset) });
            while end - address > 256 && four_loads(address) == [0; 4] {
                address = address / 8 * 8 + 256;
            }
            // SAFETY: the address is outside the shadow, and in the address space.
            let bits = unsafe { load(address) } >> (address % 8);
            if bits != 0 {
                return Some(address + u64::from(bits.trailing_zeros()))
                    .filter(|&found| found < end);
            }
            address = address / 8 * 8 + 64;
        }
        None
    }
}

/// The bits of 64 bytes, from the start of `address`'s granule.
///
/// # Safety
///
/// `address` has a shadow.
#[inline]
unsafe fn load(address: u64) -> u64 {
    // SAFETY: by the caller's word; a page is mapped after each part of the shadow.
    unsafe { ptr::read_unaligned(byte_of(address) as *const u64) }
}

/// `memset`, without a call for the few bytes that most blocks have.
///
/// # Safety
///
/// The bytes may be written.
#[inline]
unsafe fn fill(start: u64, length: u64, byte: u8) {
    let (start, length) = (start as *mut u8, length as usize);
    // SAFETY: each arm writes the first and the last `n` bytes, where n <= length <= 2n.
    unsafe {
        let ends = |n| [0, length - n].map(|offset| start.add(offset).write_bytes(byte, n));
        match length {
            0 => [(); 2],
            1 => ends(1),
            2..4 => ends(2),
            4..8 => ends(4),
            8..16 => ends(8),
            16..=32 => ends(16),
            _ => [start.write_bytes(byte, length); 2],
        };
    }
}
