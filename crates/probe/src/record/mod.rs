//! `clearheap record`: tells the command of every block, or of a sample of them.

mod sampled;

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ptr::NonNull;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_malloc::{Entry, Malloc};
use clearheap_wire::{Allocation, Function, Message};

pub use self::sampled::Sampled;
use crate::{link, modules, watch};

/// `B`, with every call announced.
pub struct Recorded<B>(PhantomData<B>);

impl<B: Malloc> Malloc for Recorded<B> {
    type Heap = B::Heap;

    /// A process that never allocates is in the trace too.
    fn start() {
        link::with_thread(|_| ());
    }

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        B::namesake(name)
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        let block = B::allocate(entry, size, align)?;
        Some(announce(function(align), block, size, 1))
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        Some(announce(Function::Calloc, B::allocate_zeroed(size)?, size, 1))
    }

    #[inline(always)]
    unsafe fn reallocate(old: Block, size: usize) -> Option<Block> {
        link::send(&Message::Reallocating(old.address()));
        // SAFETY: the caller's promise.
        let Some(new) = (unsafe { B::reallocate(old, size) }) else {
            link::send(&Message::Reallocated { kept: true });
            return None;
        };
        Some(announce(Function::Realloc, new, size, 1))
    }

    #[inline(always)]
    unsafe fn free(entry: Entry, address: Address) {
        if address != Address(0) {
            if watch::may_hold(address) && watch::remove(address) {
                modules::notice_free(address);
            }
            link::send(&Message::Freeing(address));
            // SAFETY: the caller's promise.
            unsafe { B::free(entry, address) }
        }
    }

    unsafe fn usable_size(block: Block) -> usize {
        // SAFETY: the caller's promise.
        unsafe { B::usable_size(block) }
    }
}

#[inline]
fn function(align: usize) -> Function {
    if align > ALIGN { Function::Aligned(align.ilog2() as u8) } else { Function::Malloc }
}

#[inline(never)]
fn announce(function: Function, block: Block, size: usize, points: u8) -> Block {
    link::with_thread(
        #[inline(always)]
        |thread| {
            thread.send_with_stack(|stack| {
                Message::Allocated(Allocation {
                    function,
                    block: block.address(),
                    size,
                    points,
                    stack,
                })
            });
        },
    );
    block
}
