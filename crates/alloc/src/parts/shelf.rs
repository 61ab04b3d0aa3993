//! A shelf: the slabs of one class in one arena that have free slots.
//!
//! Slabs are used oldest first, which gives their free slots time to add up. A *sweep* looks at the
//! slabs that have gained free slots, purges the pages that are wholly free, and sets those slabs
//! aside to be used last.

use super::class::Class;
use super::ledger::{Account, Balance};
use super::relaxed::Word;
use super::slab::{Slab, State};
use crate::fault::Fault;
use crate::list::List;

#[repr(C)]
pub(crate) struct Shelf {
    pub unswept: List<Slab>,
    pub swept: List<Slab>,
    pub free_slots: usize,
    /// The sum of [`Slab::unswept`].
    pub unswept_slots: usize,
    /// The sum of [`Slab::purged_pages`].
    pub purged_pages: usize,
    pub account: Account,
}

// SAFETY: the shelf's holder alone changes its slabs' records.
unsafe impl Send for Shelf {}

impl Shelf {
    pub const fn new() -> Self {
        Self {
            unswept: List::new(),
            swept: List::new(),
            free_slots: 0,
            unswept_slots: 0,
            purged_pages: 0,
            account: Account::new(),
        }
    }

    /// The arena counts a slab as used and resident, so this counts against that.
    #[inline]
    pub fn balance(&self, class: Class, page: usize) -> Balance {
        let bytes = |slots: usize| (slots * class.slot_size()) as isize;
        let resident = -((self.purged_pages * page) as isize);
        Balance { used: -bytes(self.free_slots), idle: bytes(self.unswept_slots), resident }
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
            if slab.purged.get() != 0 {
                self.purged_pages -= slab.purged_pages();
            }
            room -= slab.take(class, &out[..room]);
            self.unswept_slots -= unswept - slab.unswept();
            if slab.free.get() == 0 {
                self.unlist(slab)?;
            }
        }
        self.free_slots -= out.len() - room;
        Ok(out.len() - room)
    }

    /// Frees slots as [`Slab::give`] does. A slab that this empties goes to `emptied`, unless it is
    /// the last: one slot that comes and goes must not make a slab each time.
    #[inline(always)]
    pub fn give(
        &mut self,
        class: Class,
        slab: Slab,
        blocks: &[Word],
        emptied: &mut List<Slab>,
    ) -> Result<usize, Fault> {
        let count = slab.give(class, blocks)?;
        self.free_slots += count;
        self.unswept_slots += count;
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
        Ok(count)
    }

    /// Sweeps a slab, and returns a bit for each page to purge. If there are any, the slab is lent
    /// until [`Shelf::take_back`]. Fewer than `least` bytes are not worth it.
    pub fn sweep(
        &mut self,
        class: Class,
        slab: Slab,
        page: usize,
        least: usize,
    ) -> Result<u8, Fault> {
        self.unlist(slab)?;
        self.unswept_slots -= slab.unswept();
        slab.swept.set(slab.free.get());
        let pages = slab.free_pages(class, page) & !slab.purged.get();
        let pages = if pages.count_ones() as usize * page >= least { pages } else { 0 };
        slab.purged.set(slab.purged.get() | pages);
        self.purged_pages += pages.count_ones() as usize;
        if pages == 0 {
            self.take_back(slab)
        } else {
            slab.state.set(State::Lent)
        }
        Ok(pages)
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

    /// Takes a slab off the shelf for good.
    pub fn remove(&mut self, slab: Slab) -> Result<(), Fault> {
        self.free_slots -= usize::from(slab.free.get());
        self.purged_pages -= slab.purged_pages();
        self.unswept_slots -= slab.unswept();
        self.unlist(slab)
    }
}
