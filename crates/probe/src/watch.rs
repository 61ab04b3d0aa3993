//! The few blocks whose `free` matters, when most must pass at full speed.
//!
//! ```text
//! address   | which leaf | which bit: 21 bits | 000 |
//! CHAINS    [ · | · | ● | · ]
//!                     └─▶ leaf ─▶ leaf          made when a block in their span is first watched
//! ```
//!
//! The answer is exact however many are watched, and neighbouring blocks share its cache line.
//! There is no lock.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use clearheap_alloc::address::Address;

use crate::system;

/// Some mallocs put their smallest blocks this close together.
const GRAIN: usize = 8;
const BITS: usize = u64::BITS as usize;
const LEAF_SPAN: usize = 16 << 20;

/// Two leaves share a chain only if they lie a multiple of 64 GiB apart.
static CHAINS: [AtomicPtr<Leaf>; 4096] = [const { AtomicPtr::new(null_mut()) }; _];

#[repr(C)]
struct Leaf {
    number: usize,
    next: AtomicPtr<Leaf>,
    words: [AtomicU64; LEAF_SPAN / GRAIN / BITS],
}

/// Whether `block` is watched.
#[inline(always)]
pub fn holds(block: Address) -> bool {
    find(block).is_ok_and(|word| word.load(Relaxed) & bit(block) != 0)
}

/// Starts to watch `block`, which is in use. False if there is no memory for that.
#[inline]
#[must_use]
pub fn insert(block: Address) -> bool {
    let word = find(block).ok().or_else(|| add_leaf(block));
    word.map(|word| word.fetch_or(bit(block), Relaxed)).is_some()
}

/// Stops watching `block`, and returns whether it was watched.
#[inline(always)]
pub fn remove(block: Address) -> bool {
    holds(block) && find(block).map(|word| word.fetch_and(!bit(block), Relaxed)).is_ok()
}

#[inline(always)]
fn bit(block: Address) -> u64 {
    1 << (block.0 / GRAIN % BITS)
}

/// The word that has the block's bit, or else the end of its chain.
#[inline(always)]
fn find(block: Address) -> Result<&'static AtomicU64, &'static AtomicPtr<Leaf>> {
    let number = block.0 / LEAF_SPAN;
    let mut link = &CHAINS[number % CHAINS.len()];
    // SAFETY: a link is null or a leaf, and leaves are never unmapped.
    while let Some(leaf) = unsafe { link.load(Acquire).as_ref() } {
        if leaf.number == number {
            return Ok(&leaf.words[block.0 % LEAF_SPAN / GRAIN / BITS]);
        }
        link = &leaf.next;
    }
    Err(link)
}

/// If another thread adds the same leaf first, this one's is left unused.
#[cold]
fn add_leaf(block: Address) -> Option<&'static AtomicU64> {
    let leaf = system::map(size_of::<Leaf>()).ok()?.start.as_ptr::<Leaf>();
    // SAFETY: the memory is new, and zeroes are a valid leaf.
    unsafe { (*leaf).number = block.0 / LEAF_SPAN };
    loop {
        match find(block) {
            Ok(word) => return Some(word),
            Err(end) => _ = end.compare_exchange(null_mut(), leaf, AcqRel, Acquire),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_exact_for_neighbours_and_for_leaves_on_one_chain() {
        let far = CHAINS.len() * LEAF_SPAN;
        let blocks = || (0..200_000).map(|number| Address(number * 200 + number % 3 * far));
        assert!(blocks().all(insert));
        assert!(blocks().all(|block| !holds(block + GRAIN) && !holds(block + 3 * far)));
        assert!(blocks().all(|block| remove(block) && !holds(block) && !remove(block)));
    }
}
