//! `clearheap record`: tells the command of every block, or of a sample of them.

mod sampled;

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::ptr::NonNull;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_malloc::{Entry, Malloc};
use clearheap_wire::{Allocation, Function, Message};

pub use self::sampled::Sampled;
use crate::{link, modules};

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
        Some(record(function(align), block, size))
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        Some(record(Function::Calloc, B::allocate_zeroed(size)?, size))
    }

    #[inline(always)]
    unsafe fn reallocate(old: Block, size: usize) -> Option<Block> {
        link::send(&Message::Reallocating(old.address()));
        // SAFETY: the caller's promise.
        let Some(new) = (unsafe { B::reallocate(old, size) }) else {
            link::send(&Message::Reallocated { kept: true });
            return None;
        };
        Some(record(Function::Realloc, new, size))
    }

    #[inline(always)]
    unsafe fn free(entry: Entry, address: Address) {
        if address != Address(0) {
            modules::notice_free(address);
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

/// Inline, for each of the probe's frames has to be unwound.
#[inline(always)]
fn record(function: Function, block: Block, size: usize) -> Block {
    link::with_thread(
        #[inline(always)]
        |thread| announce(thread, function, block, size, None),
    );
    block
}

#[inline(always)]
fn announce(
    thread: &mut link::Thread,
    function: Function,
    block: Block,
    size: usize,
    weight: Option<NonZeroUsize>,
) {
    let block = block.address();
    thread.send_with_stack(
        #[inline(always)]
        |stack| Message::Allocated(Allocation { function, block, size, weight, stack }),
    );
}
