//! A slab: one aligned chunk, cut into equal slots that have no header.
//!
//! ```text
//!            | 32 KiB, aligned                                    |
//!  | header  | slot | slot | slot | ...            | next header  |
//!
//!  record (elsewhere):  links, counts, and a bit for each free slot
//! ```
//!
//! Taking and returning slots touches only the record, never a slot.

use core::cell::Cell;
use core::ptr::NonNull;

use super::class::Class;
use super::relaxed::Word;
use crate::address::{Address, Block, Span};
use crate::chunk::{ALIGN, HEADER, MIN_CHUNK};
use crate::fault::{Fault, Misuse};
use crate::list::{Links, Node};

/// A slab's chunk size and alignment.
pub(crate) const SLAB: usize = 32 << 10;
const _: () = assert!(SLAB / ALIGN <= (u32::BITS * u64::BITS) as usize, "`filled` covers a bitmap");

/// A slab with at most one slot in so many taken is sparse.
const SPARSE: u16 = 8;

/// Which of its shelf's lists a slab is on.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum State {
    /// None: it has no free slot.
    Full,
    Unswept,
    Swept,
    /// None: its free pages are being purged.
    Lent,
}

/// The bitmap follows it. The cells belong to the holder of the shelf's lock.
#[repr(C)]
pub(crate) struct Record {
    pub links: Links<Slab>,
    pub base: Address,
    /// A bit for each word of the bitmap that is not zero.
    pub filled: Cell<u32>,
    pub slots: u16,
    pub free: Cell<u16>,
    /// How many of the free slots were free at the last sweep.
    pub swept: Cell<u16>,
    /// A bit for each page that has been purged since a slot was last taken.
    pub purged: Cell<u8>,
    pub state: Cell<State>,
}

/// How many slots a slab of `class` has.
#[inline]
pub(crate) fn slots(class: Class) -> usize {
    class.divide(SLAB - HEADER)
}

/// The bytes of a record with its bitmap.
pub(crate) fn record_bytes(class: Class) -> usize {
    size_of::<Record>() + slots(class).div_ceil(64) * size_of::<u64>()
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Slab(pub NonNull<Record>);

impl core::ops::Deref for Slab {
    type Target = Record;

    #[inline(always)]
    fn deref(&self) -> &Record {
        // SAFETY: a `Slab` comes from `Slab::new`, and records are never unmapped.
        unsafe { self.0.as_ref() }
    }
}

impl Node for Slab {
    #[inline]
    fn links(&self) -> &Links<Self> {
        &self.links
    }

    #[inline]
    fn is_plausible(self) -> bool {
        true
    }

    fn broken(self) -> Fault {
        Fault { misuse: Misuse::CorruptLink, at: self.base }
    }
}

impl Slab {
    /// A slab at `base` with every slot free.
    ///
    /// # Safety
    /// `record` has [`record_bytes`] that nobody else uses.
    pub unsafe fn new(record: NonNull<Record>, base: Address, class: Class) -> Self {
        let slots = slots(class);
        let words = slots.div_ceil(64);
        let value = Record {
            links: Links::new(),
            base,
            filled: Cell::new(u32::MAX >> (u32::BITS as usize - words)),
            slots: slots as u16,
            free: Cell::new(slots as u16),
            swept: Cell::new(slots as u16),
            purged: Cell::new(0),
            state: Cell::new(State::Full),
        };
        // SAFETY: the caller's promise.
        unsafe {
            record.write(value);
            let bitmap = record.add(1).cast::<u64>();
            bitmap.write_bytes(0xff, words);
            bitmap.add(words - 1).write(u64::MAX >> (words * 64 - slots));
        }
        Self(record)
    }

    /// The word of the bitmap with the bit of slot `64 * word`, which exists.
    #[inline(always)]
    fn word(&self, word: usize) -> &Cell<u64> {
        debug_assert!(word * 64 < self.slots.into());
        // SAFETY: `new` wrote a word for every 64 slots, and callers stay below `slots`.
        unsafe { self.0.add(1).cast::<Cell<u64>>().add(word).as_ref() }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.free.get() == self.slots
    }

    /// The slots freed since the last sweep.
    #[inline]
    pub fn unswept(self) -> usize {
        (self.free.get() - self.swept.get()).into()
    }

    #[inline]
    pub fn purged_pages(self) -> usize {
        self.purged.get().count_ones() as usize
    }

    /// Whether the slot at `block` is free.
    pub fn is_free(self, class: Class, block: Block) -> bool {
        self.is_slot_free(class.divide(block.address() - self.base))
    }

    fn is_slot_free(self, slot: usize) -> bool {
        slot >= self.slots.into() || self.word(slot / 64).get() >> (slot % 64) & 1 != 0
    }

    /// Moves its lowest free slots into `out`, from the end of `out` down. Says how many.
    #[inline]
    pub fn take(self, class: Class, out: &[Word]) -> usize {
        let size = class.slot_size();
        let count = out.len().min(self.free.get().into());
        let mut places = &out[out.len() - count..];
        let mut filled = self.filled.get();
        while !places.is_empty() {
            let word = filled.trailing_zeros() as usize;
            let first = self.base + word * 64 * size;
            let mut bits = self.word(word).get();
            let low = bits.trailing_zeros();
            if (bits >> low).wrapping_add(1) & bits >> low == 0 {
                let len = ((bits >> low).trailing_ones() as usize).min(places.len());
                let (rest, run) = places.split_at(places.len() - len);
                let mut at = first + low as usize * size;
                for place in run.iter().rev() {
                    place.set(at.0);
                    at = at + size;
                }
                (bits, places) = (bits & u64::MAX.unbounded_shl(low + len as u32), rest);
            }
            while bits != 0
                && let [rest @ .., place] = places
            {
                place.set((first + bits.trailing_zeros() as usize * size).0);
                (bits, places) = (bits & (bits - 1), rest);
            }
            self.word(word).set(bits);
            filled &= filled - u32::from(bits == 0);
        }
        self.filled.set(filled);
        self.free.set(self.free.get() - count as u16);
        self.swept.set(self.swept.get().min(self.free.get()));
        self.purged.set(0);
        count
    }

    /// Marks free the first of `blocks`, which is its own, and as many more as follow in a row.
    /// Says how many.
    #[inline(always)]
    pub fn give(self, class: Class, blocks: &[Word]) -> Result<usize, Fault> {
        let (size, slots) = (class.slot_size(), usize::from(self.slots));
        let address = |number: usize| blocks.get(number).map(|place| Address(place.get()));
        let mut count = 0;
        while let Some(at) = address(count)
            && let offset @ ..SLAB = at.0.wrapping_sub(self.base.0)
        {
            let (slot, word) = (class.divide(offset), class.divide(offset) / 64);
            if slot >= slots {
                return Err(Fault { misuse: Misuse::InvalidPointer, at });
            }
            // The word of the bitmap stays in a register while blocks of its slots follow.
            let covered =
                Span::at(self.base + word * 64 * size, (slots - word * 64).min(64) * size);
            let mut bits = self.word(word).get();
            while let Some(at) = address(count)
                && let offset = at.0.wrapping_sub(covered.start.0)
                && offset < covered.len()
            {
                let bit = 1_u64.wrapping_shl(class.divide(offset) as u32);
                if bits & bit != 0 {
                    return Err(Fault { misuse: Misuse::DoubleFree, at });
                }
                bits |= bit;
                count += 1;
            }
            self.word(word).set(bits);
            self.filled.set(self.filled.get() | 1 << word);
        }
        self.free.set(self.free.get() + count as u16);
        Ok(count)
    }

    /// The blocks in use or in a tcache, in address order.
    pub fn taken(self, class: Class) -> impl Iterator<Item = Address> + Clone {
        let slots = usize::from(self.slots);
        let in_word = move |word: usize| {
            let rest = |&bits: &u64| Some(bits & (bits - 1)).filter(|&bits| bits != 0);
            let first = Some(!self.word(word).get()).filter(|&bits| bits != 0);
            core::iter::successors(first, rest)
                .map(move |bits| word * 64 + bits.trailing_zeros() as usize)
        };
        let numbers =
            (0..slots.div_ceil(64)).flat_map(in_word).take_while(move |&slot| slot < slots);
        numbers.map(move |slot| self.base + slot * class.slot_size())
    }

    /// Whether few slots are taken, and each could become a chunk where it lies: its header takes
    /// the end of the slot below, and what is left between two is nothing or a chunk. The slab's own
    /// chunk ends at `end`.
    pub fn can_dissolve(self, class: Class, end: Address) -> bool {
        let is_gap = |from: Address, to: Address| to == from || to >= from + MIN_CHUNK;
        let past_last = || {
            self.taken(class).try_fold(self.base - HEADER, |free, block| {
                is_gap(free, block - HEADER).then(|| block + class.slot_size())
            })
        };
        self.slots - self.free.get() <= self.slots / SPARSE
            && past_last().is_some_and(|free| is_gap(free, end))
    }

    /// A bit for each page in which every slot is free. The last page never is: it holds a header.
    pub fn free_pages(self, class: Class, page: usize) -> u8 {
        if usize::from(self.free.get()) * class.slot_size() < page {
            return 0;
        }
        let is_free = |number: &usize| {
            let (first, last) =
                (class.divide(number * page), class.divide((number + 1) * page - 1));
            (first / 64..=last / 64).all(|word| {
                let from = u64::MAX << first.saturating_sub(word * 64);
                let to = u64::MAX >> (word * 64 + 63).saturating_sub(last);
                !self.word(word).get() & from & to == 0
            })
        };
        (0..(SLAB / page).saturating_sub(1))
            .filter(is_free)
            .fold(0, |mask, number| mask | 1 << number)
    }

    /// The runs of pages in `mask`.
    pub fn runs(self, mut mask: u8, page: usize) -> impl Iterator<Item = Span> {
        let base = self.base;
        core::iter::from_fn(move || {
            let first = mask.trailing_zeros();
            let count = mask.checked_shr(first)?.trailing_ones();
            mask &= u8::MAX.unbounded_shl(first + count);
            Some(Span::at(base + first as usize * page, count as usize * page))
        })
    }
}
