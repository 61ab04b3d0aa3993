//! Classes: the sizes that a tcache keeps apart.
//!
//! ```text
//!  slots    16, 32, ... 512, 576, ... 1024   in slabs, for hot sizes
//!  small    chunks of 32, 48, ... 1040       for the same requests while they are cold
//!  medium   chunks for up to 1 MiB           eight in each doubling, for hot sizes
//! ```

#[cfg(test)]
mod tests;

use crate::address::Block;
use crate::chunk::{self, ALIGN, HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::ladder::Ladder;
use crate::observer::Step;

type Medium = Ladder<3>;

/// The size of the largest slot.
pub const MAX_SLOT: usize = Medium::LOWEST;
pub(crate) const MAX_SMALL: usize = chunk::size_for(MAX_SLOT);
/// The largest request that has a class. Touching a larger block dwarfs the cost of the bins.
pub(crate) const MAX_MEDIUM: usize = 1 << 20;
/// The largest whose class is looked up in a table, and so has a fast path.
const MAX_TABLED: usize = 64 << 10;

/// Above this, slots go in coarse steps. Each class keeps a stack and a slab partly filled, which
/// would cost more there than the rounding does.
const MAX_FINE: usize = MAX_SLOT / 2;
const COARSE_STEP: usize = MAX_FINE / 8;

pub(crate) const SLOT_CLASSES: usize = slots_up_to(MAX_SLOT);
const FIRST_SMALL: usize = 1 + SLOT_CLASSES;
/// It is rung 0 of the medium ladder too.
const LAST_SMALL: usize = FIRST_SMALL + (MAX_SMALL - MIN_CHUNK) / ALIGN;
pub(crate) const MEDIUM_CLASSES: usize = Medium::rung(MAX_MEDIUM);
/// There is no class 0, so that 0 can stand for none in a table.
pub const CLASSES: usize = LAST_SMALL + MEDIUM_CLASSES + 1;
/// A medium class borrows from so many larger ones, whose blocks are at most half as large again.
const LENDERS: usize = 4;

/// How many classes have slots of at most `size` bytes, which is no more than the largest has.
const fn slots_up_to(size: usize) -> usize {
    if size <= MAX_FINE { size / ALIGN } else { MAX_FINE / ALIGN + (size - MAX_FINE) / COARSE_STEP }
}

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

    pub fn mediums() -> impl Iterator<Item = Self> + Clone {
        (0..MEDIUM_CLASSES).map(Self::medium_at)
    }

    /// The medium class with this [`Class::medium_index`], or else the last.
    #[inline(always)]
    pub fn medium_at(index: usize) -> Self {
        Self(LAST_SMALL + 1).above(index)
    }

    /// The class for a request once it is hot, up to 64 KiB. A table spares programs that
    /// mix small and medium sizes a branch that cannot be predicted.
    #[inline(always)]
    pub fn hot_for(request: usize) -> Option<Self> {
        (request <= MAX_TABLED).then(|| Self(HOT_CLASSES[request.div_ceil(ALIGN)].into()))
    }

    /// The class of slots for a request, if it is small enough.
    #[inline(always)]
    pub fn slot_for(request: usize) -> Option<Self> {
        if request <= MAX_SLOT { Self::hot_for(request) } else { None }
    }

    /// The same for an aligned request. Slabs are aligned, so slots whose size is a multiple of the
    /// alignment are too. Of a medium class, only some blocks are.
    #[inline(always)]
    pub fn hot_for_aligned(request: usize, align: usize) -> Option<Self> {
        let below_multiple = request.saturating_sub(1) | (align - 1);
        let (slot, medium) = (below_multiple.wrapping_add(1), request.max(MAX_SLOT + 1));
        Self::hot_for(core::hint::select_unpredictable(below_multiple < MAX_SLOT, slot, medium))
    }

    /// The class of chunks of `size` bytes. One between two medium classes has none: in the lower
    /// one's stack its excess would be wasted for good.
    #[inline(always)]
    pub fn of_chunk(size: usize) -> Option<Self> {
        if size <= MAX_SMALL {
            Some(Self(FIRST_SMALL + size.checked_sub(MIN_CHUNK)? / ALIGN))
        } else {
            Self::medium_from(size).filter(|class| class.size() == size)
        }
    }

    /// The class of the chunk with this word, if that is sound and of a hot size up to 64 KiB.
    #[inline(always)]
    pub fn of_hot_chunk(word: SizeWord) -> Option<Self> {
        const EITHER_WAY: usize =
            SizeWord::IS_SLOT | SizeWord::PREV_INUSE | SizeWord::NON_MAIN_ARENA;
        // Any wrong flag ends as a high bit, and so fails the test of the length.
        let units = (word.0 & !EITHER_WAY ^ SizeWord::IS_HOT).rotate_right(ALIGN.ilog2());
        let index = *HOT_CHUNK_CLASSES.get(units)?;
        (index != 0).then_some(Self(index.into()))
    }

    /// The least medium class whose chunks have `size` bytes or more, if there is one.
    #[inline]
    pub fn medium_from(size: usize) -> Option<Self> {
        let below = (size - HEADER - 1).max(MAX_SLOT);
        (below < MAX_MEDIUM).then(|| Self(LAST_SMALL + Medium::rung(below) + 1))
    }

    /// The class so many sizes above this medium one, or else the last.
    #[inline(always)]
    pub fn above(self, steps: usize) -> Self {
        Self((self.index() + steps).min(CLASSES - 1))
    }

    /// This medium class, and those that it may borrow from, nearest first.
    #[inline(always)]
    pub fn and_lenders(self) -> impl Iterator<Item = Self> {
        (0..LENDERS + 1).map(move |steps| self.above(steps))
    }

    /// Whether it is one of the medium classes above 64 KiB.
    #[inline(always)]
    pub fn is_bulky(self) -> bool {
        self.index() > LAST_SMALL + Medium::rung(MAX_TABLED)
    }

    /// Its place among the medium classes, if it is one.
    #[inline(always)]
    pub fn medium_index(self) -> Option<usize> {
        self.index().checked_sub(LAST_SMALL + 1)
    }

    /// The class of slots that a small chunk of `size` bytes can stand in for.
    #[inline(always)]
    pub fn slot_within(size: usize) -> Option<Self> {
        (MIN_CHUNK..=MAX_SMALL).contains(&size).then(|| Self(slots_up_to(size - HEADER)))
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

    /// The size word of a chunk that stands in for a slot of this class.
    #[inline(always)]
    pub fn stand_in_word(self) -> *const usize {
        STAND_IN_WORDS.as_ptr().wrapping_add(self.index())
    }

    /// `offset` divided by the size of this class of slots.
    #[inline(always)]
    pub fn divide(self, offset: usize) -> usize {
        (offset * RECIPROCALS[self.index()] as usize) >> u32::BITS
    }

    #[inline(always)]
    pub const fn index(self) -> usize {
        // SAFETY: every constructor stays below it.
        unsafe { core::hint::assert_unchecked(self.0 < CLASSES) };
        self.0
    }

    #[inline]
    pub const fn kind(self) -> Kind {
        match self.index() {
            ..FIRST_SMALL => Kind::Slot,
            FIRST_SMALL..=LAST_SMALL => Kind::Small,
            _ => Kind::Medium,
        }
    }

    /// The bytes of a slot, or of the class's smallest chunk.
    #[inline]
    pub const fn size(self) -> usize {
        match self.kind() {
            Kind::Slot => self.slot_size(),
            Kind::Small => MIN_CHUNK + (self.index() - FIRST_SMALL) * ALIGN,
            Kind::Medium => Medium::size(self.index() - LAST_SMALL) + HEADER,
        }
    }

    /// Starts to fetch the header after a chunk of this class, which `free` has not looked at.
    #[inline(always)]
    pub fn prefetch_next_header(self, block: Block) {
        let header = if self.kind() == Kind::Slot { HEADER } else { 0 };
        (block.address() + (self.size() + header - WORD)).prefetch_for_write();
    }

    /// The step of putting `block` on its stack.
    pub fn cached(self, block: Block) -> Step {
        Step::Cached { block, size: self.size(), with_slots: self.kind() == Kind::Slot }
    }

    /// [`Class::size`], for a class of slots.
    #[inline(always)]
    pub const fn slot_size(self) -> usize {
        let coarse = self.index().saturating_sub(MAX_FINE / ALIGN);
        self.index() * ALIGN + coarse * (COARSE_STEP - ALIGN)
    }
}

/// The number of the class that the fast path takes a request from: above 0, and below [`CLASSES`].
#[inline(always)]
pub fn class_number(request: usize) -> Option<usize> {
    Class::hot_for(request).map(Class::index)
}

/// 2^32 over each slot size, rounded up, and 0 for any other byte. A product with it holds the
/// quotient in its high half, and its low half is less than the reciprocal only for a multiple
/// (Lemire, Kaser and Kurz, "Faster remainder by direct computation").
static RECIPROCALS: [u32; 256] = {
    let mut table = [0; 256];
    let mut number = 1;
    while number <= SLOT_CLASSES {
        table[number] = u32::MAX / Class(number).slot_size() as u32 + 1;
        number += 1;
    }
    table
};

static STAND_IN_WORDS: [usize; 1 + SLOT_CLASSES] = {
    let mut table = [0; _];
    let mut number = 1;
    while number <= SLOT_CLASSES {
        table[number] = (Class(number).slot_size() + HEADER) | SizeWord::STAND_IN;
        number += 1;
    }
    table
};

/// [`Class::hot_for`] each multiple of [`ALIGN`].
static HOT_CLASSES: [u8; MAX_TABLED / ALIGN + 1] = {
    let mut table = [0; _];
    let mut units = 0;
    while units <= MAX_TABLED / ALIGN {
        table[units] = match (units * ALIGN).saturating_sub(1) {
            below @ ..MAX_SLOT => slots_up_to(below) + 1,
            below => LAST_SMALL + Medium::rung(below) + 1,
        } as u8;
        units += 1;
    }
    table
};

/// [`Class::of_hot_chunk`] each multiple of [`ALIGN`], or 0.
static HOT_CHUNK_CLASSES: [u8; (MAX_TABLED + HEADER) / ALIGN + 1] = {
    let mut table = [0; _];
    let mut index = FIRST_SMALL;
    while Class(index).size() / ALIGN < table.len() {
        let size = Class(index).size();
        table[size / ALIGN] =
            if size <= MAX_SMALL { slots_up_to(size - HEADER) } else { index } as u8;
        index += 1;
    }
    table
};
