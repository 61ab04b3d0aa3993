//! A futex lock that needs no set-up, and that a fork can hold with no guard.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
#[cfg(not(test))]
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(not(test))]
use rustix::thread::futex;
use rustix::thread::futex::Flags;

#[cfg(not(test))]
use super::weak::is_only_thread;
#[cfg(test)]
use crate::interleavings::switched::{AtomicU32, futex, is_only_thread};

const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
/// Locked, and a thread may be asleep waiting.
const CONTENDED: u32 = 2;

/// About as long as the heap holds a lock, and well short of a sleep's cost.
const SPINS: usize = 100;

/// A lock that guards nothing by itself.
#[repr(transparent)]
pub struct RawLock(AtomicU32);

impl RawLock {
    /// Waits until the caller holds it.
    #[inline]
    pub fn acquire(&self) {
        if is_only_thread() {
            // Still marked, so that an inspector can tell a heap that is in mid-change.
            self.0.store(LOCKED, Relaxed);
        } else if !self.try_acquire() {
            self.wait();
        }
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        self.0.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self) {
        for _ in 0..SPINS {
            match self.0.load(Relaxed) {
                UNLOCKED if self.try_acquire() => return,
                CONTENDED => break,
                _ => core::hint::spin_loop(),
            }
        }
        while self.0.swap(CONTENDED, Acquire) != UNLOCKED {
            let _ = futex::wait(&self.0, Flags::PRIVATE, CONTENDED, None);
        }
    }

    /// Lets it go.
    ///
    /// # Safety
    /// The caller holds the lock, and is done with what it guards.
    #[inline]
    pub unsafe fn release(&self) {
        if is_only_thread() {
            self.0.store(UNLOCKED, Relaxed);
        } else if self.0.swap(UNLOCKED, Release) == CONTENDED {
            let _ = futex::wake(&self.0, Flags::PRIVATE, 1);
        }
    }
}

/// A value under a lock.
#[repr(C)]
pub struct Lock<T> {
    /// For holding it across a fork.
    pub raw: RawLock,
    pub(crate) value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// Unlocked.
    pub const fn new(value: T) -> Self {
        Self { raw: RawLock(AtomicU32::new(UNLOCKED)), value: UnsafeCell::new(value) }
    }

    /// Waits until the caller holds it.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.raw.acquire();
        Guard(self)
    }
}

/// Holds a [`Lock`] until it is dropped.
pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock, and no borrow outlives the guard.
        unsafe { self.0.raw.release() }
    }
}
