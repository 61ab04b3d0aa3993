//! A shelf: the slabs of one class in one arena that have free slots.
//!
//! Slabs are used oldest first, which gives their free slots time to add up. A *sweep* looks at the
//! slabs that have gained free slots, purges the pages that are wholly free, and sets those slabs
//! aside to be used last.

use super::class::Class;
use super::ledger::{Account, Balance};
use super::relaxed::Word;
use super::slab::{Slab, State};
use crate::address::Address;
use crate::fault::Fault;
use crate::list::List;

#[repr(C)]
pub(crate) struct Shelf {
    pub unswept: List<Slab>,
    pub swept: List<Slab>,
    pub free_slots: usize,
    /// The sum of [`Slab::unswept`].
    pub unswept_slots: usize,
    pub account: Account,
}

// SAFETY: the shelf's holder alone changes its slabs' records.
unsafe impl Send for Shelf {}

/// What a sweep found.
pub(crate) enum Sweep {
    /// A slab with no slot in use, which has left the shelf.
    Empty(Slab),
    /// A slab with these pages to purge, which is lent until [`Shelf::take_back`].
    Pages(Slab, u8),
    /// A slab with nothing to give.
    Nothing,
}

impl Shelf {
    pub const fn new() -> Self {
        Self {
            unswept: List::new(),
            swept: List::new(),
            free_slots: 0,
            unswept_slots: 0,
            account: Account::new(),
        }
    }

    /// The arena counts a slab as used, so its free slots count against that.
    #[inline]
    pub fn balance(&self, class: Class) -> Balance {
        let bytes = |slots: usize| (slots * class.slot_size()) as isize;
        Balance { used: -bytes(self.free_slots), idle: bytes(self.unswept_slots) }
    }

    /// Adds a new slab.
    pub fn add(&mut self, slab: Slab) {
        self.free_slots += usize::from(slab.slots);
        self.list(slab);
    }

    /// Moves free slots into `out`, from its end down. Says how many.
    #[inline]
    pub fn take(&mut self, class: Class, out: &[Word]) -> Result<usize, Fault> {
        let mut room = out.len();
        while room > 0
            && let Some(slab) = self.unswept.first.or(self.swept.first)
        {
            let unswept = slab.unswept();
            room -= slab.take(class, &out[..room]);
            self.unswept_slots -= unswept - slab.unswept();
            if slab.free.get() == 0 {
                self.unlist(slab)?;
            }
        }
        self.free_slots -= out.len() - room;
        Ok(out.len() - room)
    }

    /// Frees the slot at `block`, in `slab`. A slab that this empties goes to `emptied`, unless it
    /// is the last: one slot that comes and goes must not make a slab each time.
    #[inline(always)]
    pub fn give(
        &mut self,
        class: Class,
        slab: Slab,
        block: Address,
        emptied: &mut List<Slab>,
    ) -> Result<(), Fault> {
        slab.give(class, block)?;
        self.free_slots += 1;
        self.unswept_slots += 1;
        if matches!(slab.state.get(), State::Full | State::Swept) {
            self.unlist(slab)?;
            self.list(slab);
        }
        if slab.is_empty()
            && slab.state.get() == State::Unswept
            && self.unswept.first != self.unswept.last
        {
            self.remove(slab)?;
            emptied.push_back(slab);
        }
        Ok(())
    }

    /// Sweeps the slab that would be used last. Also says how many unswept slots it had.
    pub fn sweep(&mut self, class: Class, page: usize) -> Result<Option<(Sweep, usize)>, Fault> {
        let Some(slab) = self.unswept.last else { return Ok(None) };
        let unswept = slab.unswept();
        if slab.is_empty() {
            self.remove(slab)?;
            return Ok(Some((Sweep::Empty(slab), unswept)));
        }
        self.unlist(slab)?;
        self.unswept_slots -= unswept;
        slab.swept.set(slab.free.get());
        let pages = slab.free_pages(class, page) & !slab.purged.get();
        slab.purged.set(slab.purged.get() | pages);
        if pages == 0 {
            self.take_back(slab);
            return Ok(Some((Sweep::Nothing, unswept)));
        }
        slab.state.set(State::Lent);
        Ok(Some((Sweep::Pages(slab, pages), unswept)))
    }

    /// Shelves a slab that has been swept.
    pub fn take_back(&mut self, slab: Slab) {
        if slab.unswept() > 0 {
            return self.list(slab);
        }
        slab.state.set(State::Swept);
        if slab.purged.get() == 0 {
            self.swept.push_front(slab)
        } else {
            self.swept.push_back(slab)
        }
    }

    #[inline]
    fn list(&mut self, slab: Slab) {
        slab.state.set(State::Unswept);
        self.unswept.push_back(slab);
    }

    #[inline]
    fn unlist(&mut self, slab: Slab) -> Result<(), Fault> {
        match slab.state.replace(State::Full) {
            State::Unswept => self.unswept.remove(slab),
            State::Swept => self.swept.remove(slab),
            State::Full | State::Lent => Ok(()),
        }
    }

    fn remove(&mut self, slab: Slab) -> Result<(), Fault> {
        self.free_slots -= usize::from(slab.slots);
        self.unswept_slots -= slab.unswept();
        self.unlist(slab)
    }
}
