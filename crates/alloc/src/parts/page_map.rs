//! The page map: whose each 32 KiB granule of the address space is.
//!
//! ```text
//!  address:  | root index: 16 bits | granule: 17 bits | offset: 15 bits |
//!  leaf:     a tag for each granule, and for slabs the way to the record
//!  tag:      0 not in an arena | 1..=40 a slab of that class | 41.. chunks of arena 0, 1, ...
//! ```
//!
//! `free` reads it before it touches a block, so a pointer that is not the heap's is never followed.
//! A tag changes only under its arena's lock. The one change that a block in use can see is its
//! slab being dissolved, after which either answer is true of it.

use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(test))]
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use super::class::{Class, SLOT_CLASSES};
use super::slab::{SLAB, Slab};
use crate::address::{Address, HUGE_PAGE, Span};
#[cfg(test)]
use crate::interleavings::switched::{AtomicPtr, AtomicU8, AtomicUsize};
use crate::os::System;

pub(crate) const GRANULE: usize = SLAB;
/// The address space that one leaf covers.
pub(crate) const LEAF_SPAN: usize = 1 << 32;
pub(crate) const LEAVES: usize = 1 << 16;
const GRANULES: usize = LEAF_SPAN / GRANULE;
const ARENA_SHIFT: u32 = 56;
const FIRST_ARENA_TAG: u8 = SLOT_CLASSES as u8 + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tag(pub u8);

impl Tag {
    pub const NONE: Self = Self(0);

    pub const fn of_arena(number: u8) -> Self {
        Self(FIRST_ARENA_TAG + number)
    }

    /// The arena's number, if the granule holds chunks.
    #[inline]
    pub fn arena(self) -> Option<u8> {
        self.0.checked_sub(FIRST_ARENA_TAG)
    }

    /// The class, if the granule is a slab.
    #[inline]
    pub fn class(self) -> Option<Class> {
        Class::slot_numbered(self.0)
    }
}

/// Only the parts that are used become resident.
#[repr(C)]
pub(crate) struct Leaf {
    pub tags: [AtomicU8; GRANULES],
    /// The address of each slab's record, with its arena's number in the top byte.
    pub slabs: [AtomicUsize; GRANULES],
    /// Where huge pages have been asked for.
    huge: [AtomicBool; LEAF_SPAN / HUGE_PAGE],
}

#[repr(transparent)]
pub(crate) struct PageMap([AtomicPtr<Leaf>; LEAVES]);

/// Ignores the bits above the 48 that the kernel uses unasked.
#[inline(always)]
pub(crate) const fn leaf_of(address: Address) -> usize {
    address.0 / LEAF_SPAN % LEAVES
}

#[inline(always)]
pub(crate) const fn granule_of(address: Address) -> usize {
    address.0 % LEAF_SPAN / GRANULE
}

/// The record that a word of [`Leaf::slabs`] leads to.
#[inline(always)]
pub(crate) const fn record_of(word: usize) -> Address {
    Address(word & ((1 << ARENA_SHIFT) - 1))
}

impl PageMap {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; LEAVES])
    }

    #[inline(always)]
    fn leaf(&self, address: Address) -> Option<&Leaf> {
        // SAFETY: a leaf is valid as zeros, and stays mapped for good.
        unsafe { self.0[leaf_of(address)].load(Relaxed).as_ref() }
    }

    #[inline(always)]
    pub fn tag(&self, address: Address) -> Tag {
        self.tag_in_leaf(address).unwrap_or(Tag::NONE)
    }

    /// The same, or `None` far from any arena.
    #[inline(always)]
    pub fn tag_in_leaf(&self, address: Address) -> Option<Tag> {
        Some(Tag(self.leaf(address)?.tags[granule_of(address)].load(Acquire)))
    }

    /// The class of the slot that begins at `address`, if one does.
    #[inline(always)]
    pub fn slot_at(&self, address: Address) -> Option<Class> {
        let tag = self.leaf(address)?.tags[granule_of(address)].load(Relaxed);
        Class::slot_at(tag, (address.0 % SLAB) as u32)
    }

    /// The slab at `address`, and its arena's number. Unless the caller holds the lock of its shelf,
    /// it may be dissolved at any moment.
    #[inline(always)]
    pub fn slab(&self, address: Address) -> Option<(Slab, u8)> {
        let word = self.leaf(address)?.slabs[granule_of(address)].load(Acquire);
        let record = NonNull::new(record_of(word).as_ptr())?;
        Some((Slab(record), (word >> ARENA_SHIFT) as u8))
    }

    /// Makes the leaves for `memory`.
    pub fn prepare(&self, system: &impl System, memory: Span) -> Option<()> {
        let len = size_of::<Leaf>().next_multiple_of(system.page_size());
        for link in self.0.get(memory.start.0 / LEAF_SPAN..=(memory.end.0 - 1) / LEAF_SPAN)? {
            if link.load(Acquire).is_null() {
                let leaf = system.map(Address(0), len)?;
                if link.compare_exchange(ptr::null_mut(), leaf.as_ptr(), AcqRel, Acquire).is_err() {
                    // SAFETY: another arena was first, so nobody has seen this leaf.
                    unsafe { system.unmap(Span::at(leaf, len)) };
                }
            }
        }
        Some(())
    }

    /// Tags every granule that `memory`, which has been prepared and holds no slab, touches.
    pub fn set_tags(&self, memory: Span, tag: Tag) {
        for address in
            (memory.start.align_down(GRANULE).0..memory.end.0).step_by(GRANULE).map(Address)
        {
            self.leaf(address).inspect(|leaf| leaf.tags[granule_of(address)].store(tag.0, Release));
        }
    }

    /// Enters `slab`, which is of `class` and in the arena with this `number`.
    pub fn add_slab(&self, slab: Slab, class: Class, number: u8) {
        let word = Address::of(slab.0.as_ptr()).0 | usize::from(number) << ARENA_SHIFT;
        self.set(slab.base, Tag(class.index() as u8), word);
    }

    /// Gives the granule of `slab` back to the chunks of the arena with this `number`.
    pub fn remove_slab(&self, slab: Slab, number: u8) {
        self.set(slab.base, Tag::of_arena(number), 0);
    }

    fn set(&self, address: Address, tag: Tag, word: usize) {
        let Some(leaf) = self.leaf(address) else { return };
        leaf.tags[granule_of(address)].store(tag.0, Release);
        leaf.slabs[granule_of(address)].store(word, Release);
    }

    /// Whether huge pages were asked for at `address`.
    pub fn huge(&self, address: Address) -> Option<&AtomicBool> {
        Some(&self.leaf(address)?.huge[address.0 % LEAF_SPAN / HUGE_PAGE])
    }
}
