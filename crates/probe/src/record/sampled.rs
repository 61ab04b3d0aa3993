//! Sampling. A thread's bytes are counted off into intervals, and each gets one random point:
//!
//! ```text
//! blocks     |  a  | b |   c    | d |e|    f     |
//! intervals  |     ·      |          ·   |  ·          b, d and f are announced
//! ```
//!
//! Every byte has the same chance, so a point stands for one interval of bytes without bias. Unlike
//! independent points, these also leave almost no error in a long run of one caller's blocks.
//! A block of two intervals or more is always announced, and stands for itself.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::ptr::NonNull;

use clearheap_alloc::address::{Address, Block};
use clearheap_malloc::{Entry, Malloc};
use clearheap_wire::{Function, Message};

use super::{announce, function};
use crate::link::{self, Countdown};
use crate::{modules, setup, watch};

/// `B`, with a sample of the blocks announced.
pub struct Sampled<B>(PhantomData<B>);

impl<B: Malloc> Malloc for Sampled<B> {
    type Heap = B::Heap;

    fn start() {
        link::with_thread(|_| ());
    }

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        B::namesake(name)
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        #[cold]
        #[inline(never)]
        fn at_point<B: Malloc>(entry: Entry, size: usize, align: usize) -> Option<Block> {
            let block = B::allocate(entry, size, align)?;
            sample(function(align), block, size);
            Some(block)
        }
        if Countdown::of_thread().passes(size) {
            B::allocate(entry, size, align)
        } else {
            at_point::<B>(entry, size, align)
        }
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        let block = B::allocate_zeroed(size)?;
        if !Countdown::of_thread().passes(size) {
            sample(Function::Calloc, block, size);
        }
        Some(block)
    }

    #[inline(always)]
    unsafe fn reallocate(old: Block, size: usize) -> Option<Block> {
        #[cold]
        #[inline(never)]
        unsafe fn noticed<B: Malloc>(old: Block, size: usize) -> Option<Block> {
            let was_watched = watch::remove(old.address());
            if was_watched {
                link::send(&Message::Reallocating(old.address()));
            }
            // SAFETY: the caller's promise.
            let new = unsafe { B::reallocate(old, size) };
            let is_announced = new.is_some_and(|new| sample(Function::Realloc, new, size));
            if was_watched && !is_announced {
                link::send(&Message::Reallocated { kept: new.is_none() });
                if new.is_none() {
                    watch::insert(old.address());
                }
            }
            new
        }
        // SAFETY: the caller's promise.
        unsafe {
            if !watch::may_hold(old.address()) && Countdown::of_thread().passes(size) {
                B::reallocate(old, size)
            } else {
                noticed::<B>(old, size)
            }
        }
    }

    #[inline(always)]
    unsafe fn free(entry: Entry, address: Address) {
        #[cold]
        #[inline(never)]
        unsafe fn noticed<B: Malloc>(address: Address, entry: Entry) {
            if watch::remove(address) {
                modules::notice_free(address);
                link::send(&Message::Freeing(address));
            }
            // SAFETY: the caller's promise.
            unsafe { B::free(entry, address) }
        }
        // SAFETY: the caller's promise.
        unsafe {
            if watch::may_hold(address) {
                noticed::<B>(address, entry)
            } else {
                B::free(entry, address)
            }
        }
    }

    unsafe fn usable_size(block: Block) -> usize {
        // SAFETY: the caller's promise.
        unsafe { B::usable_size(block) }
    }
}

/// Counts the block off, and announces it if it has a point.
#[cold]
#[inline(never)]
fn sample(function: Function, block: Block, size: usize) -> bool {
    let Some(interval) = setup::get().and_then(|setup| setup.sample) else { return false };
    let points = link::with_thread(|_| points_in(Countdown::of_thread(), size, interval));
    let Some(points @ 1..) = points else { return false };
    watch::insert(block.address());
    announce(function, block, size, points);
    true
}

fn points_in(countdown: &Countdown, size: usize, interval: NonZeroUsize) -> u8 {
    let next_gap = || {
        let place = countdown.random() % interval;
        countdown.beyond.replace(interval.get() - 1 - place) + 1 + place
    };
    if countdown.left.get() == 0 {
        countdown.left.set(next_gap());
    }
    // No gap is as long as this, so such a block never passes the countdown.
    if size / 2 >= interval.get() {
        return 1;
    }
    let (mut points, mut rest) = (0, size);
    while rest >= countdown.left.get() {
        rest -= countdown.left.replace(next_gap());
        points += 1;
    }
    countdown.left.set(countdown.left.get() - rest);
    points
}
