//! Classes: the sizes that a tcache keeps apart.
//!
//! ```text
//!  slots    16, 32, ... 1024 bytes       in slabs, for hot sizes
//!  small    chunks of 32, 48, ... 1040   for the same requests while they are cold
//!  medium   chunks for up to 64 KiB      eight in each doubling, for hot sizes
//! ```

#[cfg(test)]
mod tests;

use crate::address::Block;
use crate::chunk::{self, ALIGN, HEADER, MIN_CHUNK};
use crate::ladder::Ladder;
use crate::observer::Step;

type Medium = Ladder<3>;

pub(crate) const MAX_SLOT: usize = Medium::LOWEST;
const MAX_SMALL: usize = chunk::size_for(MAX_SLOT);
/// The largest request that has a class. Filling a larger block dwarfs the cost of the bins.
pub(crate) const MAX_MEDIUM: usize = 64 << 10;

pub(crate) const SLOT_CLASSES: usize = MAX_SLOT / ALIGN;
const FIRST_SMALL: usize = 1 + SLOT_CLASSES;
/// It is rung 0 of the medium ladder too.
const LAST_SMALL: usize = FIRST_SMALL + (MAX_SMALL - MIN_CHUNK) / ALIGN;
/// Class 0 is never filled, so that a request for no bytes needs no test of its own.
pub(crate) const CLASSES: usize = LAST_SMALL + Medium::rung(MAX_MEDIUM) + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Slot,
    Small,
    Medium,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Class(usize);

impl Class {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (1..CLASSES).map(Self)
    }

    pub fn slots() -> impl Iterator<Item = Self> + Clone {
        Self::all().take(SLOT_CLASSES)
    }

    /// The class for a request once it is hot, if it is small enough. A table spares programs that
    /// mix small and medium sizes a branch that cannot be predicted.
    #[inline(always)]
    pub fn hot_for(request: usize) -> Option<Self> {
        (request <= MAX_MEDIUM).then(|| Self(HOT_CLASSES[request.div_ceil(ALIGN)].into()))
    }

    /// The class of slots for a request, if it is small enough.
    #[inline(always)]
    pub fn slot_for(request: usize) -> Option<Self> {
        (request <= MAX_SLOT).then(|| Self(request.div_ceil(ALIGN)))
    }

    /// The class of slots for an aligned request. Slabs are aligned, so slots whose size is a
    /// multiple of the alignment are too.
    #[inline(always)]
    pub fn aligned_slot_for(request: usize, align: usize) -> Option<Self> {
        Self::slot_for((request.saturating_sub(1) | (align - 1)).checked_add(1)?)
    }

    /// The class whose requests a chunk of `size` bytes can serve.
    #[inline(always)]
    pub fn of_chunk(size: usize) -> Option<Self> {
        if size <= MAX_SMALL {
            return Some(Self(FIRST_SMALL + (size.max(MIN_CHUNK) - MIN_CHUNK) / ALIGN));
        }
        let index = LAST_SMALL + Medium::rung(size - HEADER);
        (LAST_SMALL < index && index < CLASSES).then_some(Self(index))
    }

    /// The class of slots that a small chunk of `size` bytes can stand in for.
    #[inline(always)]
    pub fn slot_within(size: usize) -> Option<Self> {
        (MIN_CHUNK..=MAX_SMALL).contains(&size).then(|| Self((size - HEADER) / ALIGN))
    }

    /// The class of slots with this number.
    #[inline(always)]
    pub fn slot_numbered(number: u8) -> Option<Self> {
        (1..=SLOT_CLASSES).contains(&number.into()).then_some(Self(number.into()))
    }

    /// The class of slots with this number, if one of them could begin `offset` bytes into a slab.
    /// It takes one multiplication and one branch, for `free` asks it first.
    #[inline(always)]
    pub fn slot_at(number: u8, offset: u32) -> Option<Self> {
        let reciprocal = RECIPROCALS[usize::from(number)];
        (offset.wrapping_mul(reciprocal) < reciprocal).then_some(Self(number.into()))
    }

    /// `offset` divided by the size of this class of slots.
    #[inline(always)]
    pub fn divide(self, offset: usize) -> usize {
        (offset * RECIPROCALS[self.index()] as usize) >> u32::BITS
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        // SAFETY: every constructor stays below it.
        unsafe { core::hint::assert_unchecked(self.0 < CLASSES) };
        self.0
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.index() {
            ..FIRST_SMALL => Kind::Slot,
            FIRST_SMALL..=LAST_SMALL => Kind::Small,
            _ => Kind::Medium,
        }
    }

    /// The bytes of a slot, or of the class's smallest chunk.
    #[inline]
    pub fn size(self) -> usize {
        match self.kind() {
            Kind::Slot => self.slot_size(),
            Kind::Small => MIN_CHUNK + (self.index() - FIRST_SMALL) * ALIGN,
            Kind::Medium => Medium::size(self.index() - LAST_SMALL) + HEADER,
        }
    }

    /// The step of putting `block` on its stack.
    pub fn cached(self, block: Block) -> Step {
        Step::Cached { block, size: self.size(), with_slots: self.kind() == Kind::Slot }
    }

    /// [`Class::size`], for a class of slots.
    #[inline(always)]
    pub fn slot_size(self) -> usize {
        self.index() * ALIGN
    }
}

/// 2^32 over each slot size, rounded up, and 0 for any other byte. A product with it holds the
/// quotient in its high half, and its low half is less than the reciprocal only for a multiple
/// (Lemire, Kaser and Kurz, "Faster remainder by direct computation").
static RECIPROCALS: [u32; 256] = {
    let mut table = [0; 256];
    let mut number = 1;
    while number <= SLOT_CLASSES {
        table[number] = u32::MAX / (number * ALIGN) as u32 + 1;
        number += 1;
    }
    table
};

/// [`Class::hot_for`] each multiple of [`ALIGN`].
static HOT_CLASSES: [u8; MAX_MEDIUM / ALIGN + 1] = {
    let mut table = [0; _];
    let mut units = 0;
    while units <= MAX_MEDIUM / ALIGN {
        let is_slot = units <= SLOT_CLASSES;
        table[units] =
            if is_slot { units } else { LAST_SMALL + Medium::rung(units * ALIGN - 1) + 1 } as u8;
        units += 1;
    }
    table
};
