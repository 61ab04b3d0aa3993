//! `clearheap record --sample`: announces the blocks that the [`Countdown`] stops at, and watches for
//! their frees.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ptr::NonNull;

use clearheap_alloc::address::{Address, Block};
use clearheap_malloc::{Entry, Malloc};
use clearheap_wire::{Function, Message};

use super::{announce, function};
use crate::link::{self, Countdown};
use crate::{modules, watch};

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
        let block = B::allocate(entry, size, align)?;
        sample(function(align), block, size);
        Some(block)
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        let block = B::allocate_zeroed(size)?;
        sample(Function::Calloc, block, size);
        Some(block)
    }

    #[inline(always)]
    unsafe fn reallocate(old: Block, size: usize) -> Option<Block> {
        let was_watched = watch::remove(old.address());
        if was_watched {
            link::send(&Message::Reallocating(old.address()));
        }
        // SAFETY: the caller's promise.
        let new = unsafe { B::reallocate(old, size) };
        let is_announced = new.is_some_and(|new| sample(Function::Realloc, new, size));
        if was_watched && !is_announced {
            let kept = new.is_none() && watch::insert(old.address());
            link::send(&Message::Reallocated { kept });
        }
        new
    }

    #[inline(always)]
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
            if watch::holds(address) {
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

/// Counts the block off, and returns whether it was announced.
#[inline(always)]
fn sample(function: Function, block: Block, size: usize) -> bool {
    !Countdown::of_thread().passes(size) && at_stop(function, block, size)
}

#[inline(never)]
fn at_stop(function: Function, block: Block, size: usize) -> bool {
    let announced = link::with_thread(
        #[inline(always)]
        |thread| {
            let weight = thread.weigh(size)?;
            if !watch::insert(block.address()) {
                link::count_missed();
                return None;
            }
            announce(thread, function, block, size, Some(weight).filter(|it| it.get() != size));
            Some(())
        },
    );
    announced.flatten().is_some()
}
