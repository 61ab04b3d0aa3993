//! Giving free pages back to the kernel: when the ledger raises the alarm, when they have lain idle
//! for an epoch, and when the program asks.
//!
//! There is no background thread. Each thread looks at the clock every so many frees, even if they
//! all stay in its tcache, and the first to see an epoch end does the work.

use core::sync::atomic::Ordering::Relaxed;

use super::{Chunks, Heap, SharedArena, Tcache};
use crate::address::{HUGE_PAGE, Span};
use crate::observer::{Observer, Step, observe};
use crate::os::System;
use crate::os::message::Call;
use crate::parts::class::{Class, Kind, SLOT_CLASSES};
use crate::parts::slab::SLAB;
use crate::setting::Setting;

/// In milliseconds. Memory goes back once it has lain idle through a whole epoch, so within two.
const EPOCH: u64 = 500;
/// The frees between looks at the clock: with much lying idle, and otherwise.
const SHORT_COUNTDOWN: i32 = 64;
const LONG_COUNTDOWN: i32 = 512;
const MUCH_IDLE: usize = 4 << 20;
/// A call that leaves the tcache counts as this many frees.
const MISS_WEIGHT: i32 = 8;
/// Chunks with this much to give are purged before slabs are swept, and the rest after.
const WORTHWHILE: usize = 128 << 10;
/// A slab must have this much to give before it splits a huge page.
const WORTH_SPLITTING: usize = SLAB / 2;

impl<S: System, O: Observer> Heap<S, O> {
    /// Does the chores of a call that left the tcache, once it holds no lock.
    #[inline(always)]
    pub(super) fn after_miss(&self, tcache: &Tcache) {
        self.tick_if_due(tcache);
        self.relieve_if_alarmed(tcache);
    }

    /// Leaves the countdown of an owned tcache above zero.
    #[inline(always)]
    pub(super) fn tick_if_due(&self, tcache: &Tcache) {
        if tcache.countdown.get() > MISS_WEIGHT {
            tcache.count_down(MISS_WEIGHT);
        } else if tcache.is_owned.get() {
            self.tick(tcache);
        }
    }

    #[inline(always)]
    pub(super) fn relieve_if_alarmed(&self, tcache: &Tcache) {
        if self.ledger.is_alarmed() {
            self.relieve(tcache);
        }
    }

    #[inline(never)]
    fn tick(&self, tcache: &Tcache) {
        let countdown =
            if self.ledger.idle() > MUCH_IDLE { SHORT_COUNTDOWN } else { LONG_COUNTDOWN };
        tcache.countdown.set(countdown);
        let now = self.system.now();
        // A wrapped clock may have called the heap.
        tcache.countdown.set(countdown);
        tcache.choose_free_path();
        tcache.forget_old_borrows(now);
        if self.thread_count.get() > 1 {
            self.return_strays(tcache);
        }
        self.drop_stale_stacks(tcache);
        if now >= tcache.epoch.get() {
            self.end_epoch(tcache, now);
        }
    }

    #[cold]
    fn end_epoch(&self, tcache: &Tcache, now: u64) {
        // Cold chunks are few, and stay as a learner expects to find them.
        self.shrink_stacks(tcache, Call::Free, |class, capacity| {
            (class.kind() != Kind::Small).then_some(capacity / 2)
        });
        tcache.arena.set(tcache.home.get());
        let end = self.epoch();
        if now >= end
            && self.epoch.compare_exchange(end, now + EPOCH, Relaxed, Relaxed).is_ok()
            && self.settings.get(Setting::TrimThreshold).is_none()
        {
            self.ledger.end_epoch(self.arenas().map(|shared| self.decay(shared)).sum());
        }
        tcache.epoch.set(self.epoch());
    }

    /// Gives back what has lain idle in an arena since the last epoch ended. Says how much that was.
    fn decay(&self, shared: &SharedArena<O>) -> usize {
        let (call, pad) = (Call::Free, self.settings.top_pad());
        shared.heat.end_epoch();
        let mut in_slabs = [0; SLOT_CLASSES];
        for (class, unused) in Class::slots().zip(&mut in_slabs) {
            *unused = self.with_shelf(shared, class, call, |shelf| {
                Ok(shelf.account.take_unused(shelf.unswept_slots * class.slot_size()))
            });
        }
        let (in_chunks, footprint, used) = self.with_chunks(shared, call, |c| {
            c.empty_depot()?;
            Ok((c.account.take_unused(c.arena.idle()), c.arena.footprint, c.arena.used()))
        });
        let unused = in_chunks + in_slabs.iter().sum::<usize>();
        // Splitting huge pages for a small share would slow down all that is in use in them.
        let spares_huge = self.may_have_huge(shared.number, footprint) && unused <= used / 8;
        if !spares_huge {
            for (class, unused) in Class::slots().zip(in_slabs) {
                self.sweep(shared, class, unused, WORTH_SPLITTING, call);
            }
        }
        // A small heap is not worth a system call.
        if in_chunks > pad {
            let least = if spares_huge { HUGE_PAGE / 2 } else { 0 };
            self.purge_chunks(shared, in_chunks, least, pad, call);
        }
        unused
    }

    /// Brings idle memory down as far as the ledger asks, in the caller's own arena last.
    #[cold]
    fn relieve(&self, tcache: &Tcache) {
        let Some(alarm) = self.ledger.take_alarm() else { return };
        if !alarm.is_growing && self.settings.get(Setting::TrimThreshold).is_none() {
            // A few cached blocks would cut the spike into many small holes.
            self.flush_hot(tcache);
        }
        if !(alarm.is_growing && self.find_room(tcache, alarm.target)) {
            let excess = || self.ledger.idle().saturating_sub(alarm.target);
            let (call, pad) = (Call::Free, self.settings.top_pad());
            let arenas = self.arenas_from(tcache.arena.get() + 1);
            // In a growing heap, an arena's holes are the price of placement, and soon used again.
            let in_chunks = |shared: &SharedArena<O>| {
                if !alarm.is_growing {
                    return excess();
                }
                let chunks = shared.chunks.0.lock();
                excess().min(chunks.idle().saturating_sub(chunks.used() / 2))
            };
            for shared in arenas.clone() {
                self.purge_chunks(shared, in_chunks(shared), WORTHWHILE, pad, call);
            }
            for shared in arenas.clone() {
                let is_own = alarm.is_growing && shared.number == tcache.arena.get();
                self.sweep_in_turn(shared, excess, if is_own { SLAB } else { WORTH_SPLITTING });
            }
            for shared in arenas {
                self.purge_chunks(shared, in_chunks(shared), 0, pad, call);
            }
        }
        // The work above has rung it again.
        self.ledger.take_alarm();
    }

    /// Sweeps an arena's shelves while there is `excess`. It goes on where the last call left off,
    /// so that each slab has gathered many free slots by its turn.
    fn sweep_in_turn(
        &self,
        shared: &SharedArena<O>,
        excess: impl Fn() -> usize,
        least_in_huge: usize,
    ) {
        let turns = Class::slots().cycle().skip(shared.sweep_turn.get()).take(SLOT_CLASSES);
        for class in turns.take_while(|_| excess() > 0) {
            shared.sweep_turn.set(class.index() - 1);
            self.sweep(shared, class, excess(), least_in_huge, Call::Free);
        }
    }

    /// Spares a growing thread the faults, if it can use what is idle above `target`: in its arena's
    /// sparse slabs, or in an arena that nobody is using.
    fn find_room(&self, tcache: &Tcache, target: usize) -> bool {
        let excess = self.ledger.idle().saturating_sub(target);
        let Some(own) = self.arena(tcache.arena.get()) else { return false };
        if Class::slots().map(|class| self.dissolve_sparse(own, class)).sum::<usize>() >= excess {
            return true;
        }
        let is_dormant = |other: &&SharedArena<O>| {
            let chunks = &mut *other.chunks.0.lock();
            !core::mem::take(&mut chunks.is_busy) && chunks.idle() >= 2 * excess
        };
        let other = self.arenas().filter(|other| other.number != own.number).find(is_dormant);
        other
            .filter(|_| tcache.is_owned.get())
            .map(|other| tcache.arena.set(other.number))
            .is_some()
    }

    /// Empties the caller's tcache and gives back every free page, but for `pad` bytes of each top.
    /// Says whether there was any.
    pub fn trim(&self, tcache: &Tcache, pad: usize) -> bool {
        let call = Call::Trim;
        self.shrink_stacks(tcache, call, |_, capacity| Some(capacity));
        let mut purged = 0;
        for shared in self.arenas() {
            purged += Class::slots()
                .map(|class| self.sweep(shared, class, usize::MAX, 0, call))
                .sum::<usize>();
            self.with_chunks(shared, call, |chunks| chunks.arena.consolidate());
            purged += self.purge_chunks(shared, usize::MAX, 0, pad, call);
        }
        purged > 0
    }

    /// Purges about `wanted` bytes of free chunks that have `least` to give. Says how many left.
    fn purge_chunks(
        &self,
        shared: &SharedArena<O>,
        wanted: usize,
        least: usize,
        pad: usize,
        call: Call,
    ) -> usize {
        if wanted == 0 {
            return 0;
        }
        // Busy threads must not keep this one purging for ever.
        let wanted =
            wanted.min(self.with_chunks(shared, call, |c| c.empty_depot().map(|()| c.idle())));
        let mut purged = 0;
        while purged < wanted {
            let _lending = shared.lending.lock();
            let lend = |c: &mut Chunks<O>| c.arena.lend(wanted - purged, least, pad);
            let Some(loan) = self.with_chunks(shared, call, lend) else { break };
            loan.to_purge.into_iter().for_each(|pages| self.purge(pages));
            purged += loan.bytes();
            // SAFETY: `purge` leaves zeros.
            self.with_chunks(shared, call, |chunks| unsafe { chunks.arena.take_back(loan) });
        }
        self.with_chunks(shared, call, |chunks| {
            let footprint = chunks.arena.footprint;
            self.shed(shared.number, chunks, pad)?;
            Ok(purged.max(footprint - chunks.arena.footprint))
        })
    }

    /// Leaves zeros in `pages`, which are on loan to the caller, and no memory if the kernel allows.
    pub(super) fn purge(&self, pages: Span) {
        if pages.is_empty() {
            return;
        }
        self.split_huge(pages);
        // SAFETY: nobody else uses pages on loan.
        unsafe {
            if self.system.purge(pages) {
                observe!(Step::Purged(pages));
            } else {
                // The kernel refuses locked pages.
                pages.fill(0);
            }
        }
    }
}
