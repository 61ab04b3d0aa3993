//! `clearheap record --sample`: announces the blocks that the [`Countdown`] stops at, and watches for
//! their frees.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ptr::NonNull;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_malloc::{Entry, Malloc};
use clearheap_wire::{Function, Message};

use super::{announce, function};
use crate::base::Base;
use crate::link::{self, Countdown};
use crate::{modules, watch};

/// `B`, with a sample of the blocks announced.
pub struct Sampled<B>(PhantomData<B>);

impl<B: Base> Malloc for Sampled<B> {
    type Heap = B::Heap;

    fn start() {
        link::with_thread(|_| ());
    }

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        B::namesake(name)
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        let block = B::allocate(entry, size, align)?;
        Some(sample::<B>(function(align), block, size, align).unwrap_or(block))
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        let block = B::allocate_zeroed(size)?;
        Some(sample::<B>(Function::Calloc, block, size, ALIGN).unwrap_or(block))
    }

    #[inline(always)]
    unsafe fn reallocate(old: Block, size: usize) -> Option<Block> {
        let was_watched = watch::remove(old.address());
        if was_watched {
            link::send(&Message::Reallocating(old.address()));
        }
        // SAFETY: the caller's promise.
        let new = unsafe { B::reallocate(old, size) };
        let announced = new.and_then(|new| sample::<B>(Function::Realloc, new, size, ALIGN));
        if was_watched && announced.is_none() {
            let kept = new.is_none() && watch::insert(old.address());
            link::send(&Message::Reallocated { kept });
        }
        announced.or(new)
    }

    #[inline(never)]
    unsafe fn free(entry: Entry, address: Address) {
        #[inline(never)]
        unsafe fn watched<B: Malloc>(entry: Entry, address: Address) {
            modules::notice_free(address);
            link::send(&Message::Freeing(address));
            // SAFETY: the caller's promise.
            unsafe { B::free(entry, address) }
        }
        // SAFETY: the caller's promise.
        unsafe {
            if address == Address(0) {
                // Some interpreters free null as often as a block.
            } else if watch::holds(address) {
                watched::<B>(entry, address)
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

/// Counts a new block off. If it is in the sample, it is announced, and is now the one returned.
#[inline(always)]
fn sample<B: Base>(function: Function, block: Block, size: usize, align: usize) -> Option<Block> {
    if Countdown::of_thread().passes(size) {
        None
    } else {
        at_stop::<B>(function, block, size, align)
    }
}

#[inline(never)]
fn at_stop<B: Base>(function: Function, block: Block, size: usize, align: usize) -> Option<Block> {
    link::with_thread(
        #[inline(always)]
        |thread| {
            let weight = thread.weigh(size)?;
            let stopwatch = thread.start_sample();
            // SAFETY: the program has not seen the block yet.
            let Some(block) = (unsafe { B::make_watchable(block, size, align) }) else {
                link::count_missed();
                return None;
            };
            if watch::insert(block.address()) {
                announce(thread, function, block, size, Some(weight).filter(|it| it.get() != size));
            } else {
                link::count_missed();
                // A `realloc` is now taken for announced, and must still end its old block.
                thread.send(&Message::Reallocated { kept: false });
            }
            thread.end_sample(stopwatch);
            Some(block)
        },
    )?
}
