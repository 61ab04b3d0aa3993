//! The memory that translated code lives in. It lies below 2 GiB, so that any part of it can be
//! named in a displacement.
//!
//! ```text
//! | tables | code ...  | stubs ... | marks ... | recoveries ... |
//! ```
//!
//! Each area but the first is filled from its start, and never emptied.

use core::ops::{Add, Range, Sub};
use core::ptr;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use rustix::io;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const MIB: u32 = 1 << 20;
const HUGE_PAGE: u32 = 2 * MIB;
/// More than the translation of one trace can take from any area.
const RESERVE: u32 = MIB;

pub const TABLES_SIZE: u32 = 7 * MIB / 8;
/// The code starts in the tables' huge page.
const CODE_SIZE: u32 = 192 * MIB - TABLES_SIZE;
pub const STUBS_SIZE: u32 = 48 * MIB;
const AREA_SIZES: [u32; 4] = [CODE_SIZE, STUBS_SIZE, 224 * MIB, 24 * MIB];
const SIZE: u32 = TABLES_SIZE + AREA_SIZES[0] + AREA_SIZES[1] + AREA_SIZES[2] + AREA_SIZES[3];

static START: AtomicU32 = AtomicU32::new(0);

/// The cache's addresses.
pub fn span() -> Range<u64> {
    match u64::from(START.load(Ordering::Relaxed)) {
        0 => 0..0,
        start => start..start + u64::from(SIZE),
    }
}

/// An address in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheAddress(u32);

impl CacheAddress {
    /// `address`, if it lies in the cache.
    pub fn new(address: u64) -> Option<Self> {
        span().contains(&address).then_some(Self(address as u32))
    }

    pub fn is_code(self) -> bool {
        self.get() < span().start + u64::from(TABLES_SIZE + CODE_SIZE)
    }

    pub fn get(self) -> u64 {
        self.0.into()
    }

    pub fn as_ptr<T>(self) -> *mut T {
        self.0 as usize as *mut T
    }

    /// Replaces the instruction here, which is aligned to 8 and has at least five bytes, by a jump.
    pub fn redirect(self, to: Self) {
        // SAFETY: the word is aligned and in the cache, which only the gate's holder writes.
        let word = unsafe { AtomicU64::from_ptr(self.as_ptr()) };
        let jump = 0xe9 | u64::from((to - (self + 5)) as u32) << 8;
        word.store(word.load(Ordering::Relaxed) >> 40 << 40 | jump, Ordering::Release);
    }
}

impl Add<u32> for CacheAddress {
    type Output = Self;

    fn add(self, bytes: u32) -> Self {
        Self(self.0 + bytes)
    }
}

impl Sub for CacheAddress {
    type Output = i32;

    fn sub(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

/// The four bytes of a branch that say where it goes.
#[derive(Clone, Copy, Debug)]
pub struct Link(pub CacheAddress);

impl Link {
    /// Whether other threads see a change of these bytes all at once: they share a cache line.
    pub fn is_atomic(self) -> bool {
        self.0.0 % 64 <= 60
    }

    pub fn target(self) -> CacheAddress {
        // SAFETY: the link is in the cache, which only the gate's holder writes.
        let distance = unsafe { self.0.as_ptr::<u32>().read_unaligned() };
        CacheAddress((self.0 + 4).0.wrapping_add(distance))
    }

    pub fn point_to(self, target: CacheAddress) {
        // The target is written before the way to it. The processor keeps that order by itself.
        core::sync::atomic::compiler_fence(Ordering::Release);
        // SAFETY: the link is in the cache, which only the gate's holder writes.
        unsafe { self.0.as_ptr::<i32>().write_unaligned(target - (self.0 + 4)) }
    }
}

/// The byte of a short branch that says where it goes.
pub struct Hop(pub CacheAddress);

impl Hop {
    /// Makes the next instruction its target. No thread runs the code yet.
    pub fn land(self, code: &Area) {
        let distance = i8::try_from(code.here() - (self.0 + 1)).expect("a short way");
        // SAFETY: the byte is in the cache, which only the gate's holder writes.
        unsafe { self.0.as_ptr::<i8>().write(distance) }
    }
}

/// A part of the cache that is filled from its start.
pub struct Area {
    next: CacheAddress,
    end: CacheAddress,
}

impl Area {
    /// Where the next value goes.
    pub fn here(&self) -> CacheAddress {
        self.next
    }

    /// The byte that was written last.
    pub fn last_byte(&self) -> CacheAddress {
        CacheAddress(self.next.0 - 1)
    }

    #[inline]
    pub fn push<T>(&mut self, value: T) {
        self.push_part(value, size_of::<T>());
    }

    /// Appends the first `length` bytes of `value`. A copy of fixed size is much the faster.
    #[inline]
    pub fn push_part<T>(&mut self, value: T, length: usize) {
        assert!(self.next + size_of::<T>() as u32 <= self.end);
        // SAFETY: the bytes are inside this area, and not in use yet.
        unsafe { self.next.as_ptr::<T>().write_unaligned(value) };
        self.next = self.next + length as u32;
    }

    pub fn has_room(&self) -> bool {
        self.next + RESERVE <= self.end
    }
}

pub struct Cache {
    pub tables: CacheAddress,
    pub code: Area,
    pub stubs: Area,
    pub marks: Area,
    pub recoveries: Area,
}

impl Cache {
    pub fn map() -> io::Result<Self> {
        let all = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
        let low = MapFlags::from_bits_retain(libc::MAP_32BIT as u32);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | low;
        // As high as it can be, since SBCL and others want fixed addresses just above 1 GiB.
        let hint = ptr::without_provenance_mut((i32::MAX as u32 - SIZE - 2 * HUGE_PAGE) as usize);
        // SAFETY: the kernel chooses a free place.
        let mapped = unsafe { mm::mmap_anonymous(hint, (SIZE + HUGE_PAGE) as _, all, flags) };
        let tables = CacheAddress((mapped? as u32).next_multiple_of(HUGE_PAGE));
        START.store(tables.0, Ordering::Relaxed);

        let use_huge_pages = |start: CacheAddress, size: u32| {
            // SAFETY: the advice changes no contents. Without huge pages the cache is only slower.
            let _ = unsafe { mm::madvise(start.as_ptr(), size as usize, Advice::LinuxHugepage) };
        };
        use_huge_pages(tables, TABLES_SIZE + CODE_SIZE);
        let mut end = tables + TABLES_SIZE;
        let [code, stubs, marks, recoveries] = AREA_SIZES.map(|size| {
            // Most programs need much less than a huge page of each of the other areas.
            use_huge_pages(end + HUGE_PAGE, size - HUGE_PAGE);
            let next = end;
            end = end + size;
            Area { next, end }
        });
        Ok(Self { tables, code, stubs, marks, recoveries })
    }
}
