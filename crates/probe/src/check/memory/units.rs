//! The checker maps memory in aligned *units*, and has a word for each that says what it holds.
//! So any address leads to its block, and the leak scan can leave the checker's memory out.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use clearheap_alloc::address::{Address, Span};
use rustix::mm::munmap;

use crate::system;

/// No page size is larger.
pub const UNIT: usize = 64 << 10;

/// The word of a unit that is the checker's, but holds no blocks. That of any other's is 0.
pub const BOOKS: usize = 1;

const FAN_OUT: usize = 1 << 16;

type Leaf = [AtomicUsize; FAN_OUT];

static LEAVES: [AtomicPtr<Leaf>; FAN_OUT] = [const { AtomicPtr::new(null_mut()) }; _];

#[inline(always)]
fn entry(address: Address) -> Option<&'static AtomicUsize> {
    // SAFETY: a leaf is never unmapped.
    let leaf = unsafe { LEAVES.get(address.0 / UNIT / FAN_OUT)?.load(Acquire).as_ref() }?;
    Some(&leaf[address.0 / UNIT % FAN_OUT])
}

/// The word of the unit that has `address`.
#[inline(always)]
pub fn word(address: Address) -> usize {
    entry(address).map_or(0, |entry| entry.load(Acquire))
}

/// Sets the word of each unit in `memory`, which came from [`map`].
pub fn label(memory: Span, word: usize) {
    let units = (memory.start.0..memory.end.0).step_by(UNIT).map(Address);
    units.filter_map(entry).for_each(|entry| entry.store(word, Release));
}

/// At least `len` zeros, labelled as [`BOOKS`]. `align` is a power of two, from a unit up.
pub fn map(len: usize, align: usize) -> Option<Span> {
    let memory = map_aligned(len.checked_next_multiple_of(UNIT)?, align)?;
    if add_leaves(memory).is_none() {
        // SAFETY: nobody has seen it.
        unsafe { release(memory) };
        return None;
    }
    label(memory, BOOKS);
    Some(memory)
}

/// # Safety
/// `memory` came from [`map`], and is not used again.
pub unsafe fn unmap(memory: Span) {
    label(memory, 0);
    // SAFETY: the caller's promise.
    unsafe { release(memory) };
}

fn map_aligned(len: usize, align: usize) -> Option<Span> {
    // The kernel mostly puts a mapping right below the last, and can then merge the two.
    let exact = system::map(len).ok()?;
    if exact.start.is_aligned(align) {
        return Some(exact);
    }
    // SAFETY: nobody has seen the parts that are released.
    unsafe {
        release(exact);
        let ample = system::map(len.checked_add(align)?).ok()?;
        let memory = Span::at((ample.end - len).align_down(align), len);
        ample.around(memory).into_iter().for_each(|end| release(end));
        Some(memory)
    }
}

fn add_leaves(memory: Span) -> Option<()> {
    let place = |address: Address| address.0 / UNIT / FAN_OUT;
    for slot in LEAVES.get(place(memory.start)..=place(memory.end - 1))? {
        if slot.load(Acquire).is_null() {
            let leaf = map_aligned(size_of::<Leaf>(), UNIT)?;
            match slot.compare_exchange(null_mut(), leaf.start.as_ptr(), AcqRel, Acquire) {
                Ok(_) => label(leaf, BOOKS),
                // SAFETY: nobody has seen it.
                Err(_) => unsafe { release(leaf) },
            }
        }
    }
    Some(())
}

unsafe fn release(memory: Span) {
    if !memory.is_empty() {
        // SAFETY: the caller's promise. If the process has too many mappings, the memory is wasted.
        let _ = unsafe { munmap(memory.start.as_ptr(), memory.len()) };
    }
}
