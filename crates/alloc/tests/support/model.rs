//! What a program may expect of its blocks: they are aligned, apart, and keep what it wrote.
//!
//! It uses nothing of the heap's, so that the two cannot share a mistake.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::{array, ptr, slice};

use super::ranges::Ranges;

/// A prime, so that a copy from the wrong offset shows.
const PERIOD: usize = 251;
/// Blocks are written and compared this much at a time.
const PIECE: usize = 16 * PERIOD;

/// A block that the program holds. Each of its `len` bytes has been written, none with zero.
#[derive(Debug)]
pub struct Live {
    pub address: usize,
    /// What was asked for.
    pub size: usize,
    pub align: usize,
    /// What it may use.
    pub len: usize,
    /// Where in the pattern its contents begin.
    phase: usize,
}

impl Live {
    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.len
    }

    /// Checks that it still holds what was written.
    #[track_caller]
    pub fn check(&self) {
        // SAFETY: the block is the program's.
        unsafe { self.check_copy(self.address, self.len) }
    }

    /// Checks that its first `len` bytes are now at `address`.
    ///
    /// # Safety
    /// That many bytes there are the caller's.
    #[track_caller]
    pub unsafe fn check_copy(&self, address: usize, len: usize) {
        // SAFETY: the caller's promise.
        let wrong = first_difference(unsafe { bytes(address, len) }, pattern(self.phase));
        assert_eq!(wrong, None, "{self:x?}, now at {address:#x}, differs at this offset");
    }
}

pub struct Model(Mutex<State>);

#[derive(Default)]
struct State {
    taken: Ranges,
    admitted: usize,
}

impl Model {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Checks a block that has just been handed out, and fills it.
    ///
    /// # Safety
    /// The heap says that `len` bytes at `address` are the caller's.
    #[track_caller]
    pub unsafe fn admit(&self, address: usize, size: usize, align: usize, len: usize) -> Live {
        assert!(len >= size, "{len} bytes at {address:#x} for a request of {size}");
        assert!(address.is_multiple_of(align), "{address:#x} is not aligned to {align}");
        let phase = {
            let mut state = self.state();
            state.taken.insert(address..address + len);
            state.admitted += 1;
            state.admitted % PERIOD
        };
        // SAFETY: the caller's promise.
        for piece in unsafe { bytes(address, len) }.chunks_mut(PIECE) {
            piece.copy_from_slice(&pattern(phase)[..piece.len()]);
        }
        Live { address, size, align, len, phase }
    }

    /// Checks a block that is about to be handed back, and lets others have its place.
    #[track_caller]
    pub fn retire(&self, live: &Live) {
        live.check();
        self.state().taken.remove(live.range());
    }

    /// Every byte that the program may use.
    pub fn taken(&self) -> Ranges {
        self.state().taken.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

/// Checks that `len` bytes at `address` all hold `byte`.
///
/// # Safety
/// They are the caller's.
#[track_caller]
pub unsafe fn check_filled(address: usize, len: usize, byte: u8) {
    // SAFETY: the caller's promise.
    let wrong = first_difference(unsafe { bytes(address, len) }, &[byte; PIECE]);
    assert_eq!(wrong, None, "of {len} bytes at {address:#x}, this one is not {byte}");
}

fn pattern(phase: usize) -> &'static [u8] {
    static PATTERN: std::sync::LazyLock<[u8; PIECE + PERIOD]> =
        std::sync::LazyLock::new(|| array::from_fn(|index| (index % PERIOD) as u8 + 1));
    &PATTERN[phase..][..PIECE]
}

/// Where `actual` first differs from `piece` repeated.
fn first_difference(actual: &[u8], piece: &[u8]) -> Option<usize> {
    let is_same = actual.chunks(PIECE).all(|part| part == &piece[..part.len()]);
    if is_same { None } else { actual.iter().zip(piece.iter().cycle()).position(|(a, b)| a != b) }
}

unsafe fn bytes<'a>(address: usize, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), len) }
}
