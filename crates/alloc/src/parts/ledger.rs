//! The ledger: how much memory the whole heap uses and leaves idle, and when that is too much.
//!
//! Arenas and shelves keep exact figures under their own locks, and post them here in steps, so no
//! shared counter lies on a hot path. A posting raises the alarm in two cases:
//!
//! - **A spike was freed**: idle memory is above a bound. The bound rises by what is faulted in
//!   again soon after, and falls by what then lies unused. Frees that alternate with as many
//!   allocations are no spike.
//! - **The heap is growing past its peak** while much lies idle where it is of no use, such as in
//!   another arena or another size's slabs.
//!
//! The figures steer, and nothing depends on them being exact, so races here are harmless.

use core::mem::replace;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicUsize};

use super::relaxed::Word;

const MIB: usize = 1 << 20;
/// An account posts once it has moved this far.
const STEP: usize = 128 << 10;
/// One that only swings back and forth within its resident memory doubles its step so many times.
const MAX_DOUBLINGS: u8 = 5;
/// So much may always lie idle, until it decays: a page fault costs as much as a hundred mallocs.
const MIN_BOUND: usize = 32 * MIB;
/// The most that repeated spikes add to the bound, unless the heap is far larger.
pub(crate) const MAX_SLACK: usize = 256 * MIB;
/// A spike is purged to so far below the bound, which limits the pause however large the heap is.
const SPIKE_PURGE: usize = 8 * MIB;
/// Each idle byte that is used again earns this much patience, up to twice [`MIN_BOUND`].
const REUSE_WEIGHT: usize = 16;
/// Growth purges at least this much at a time.
const GROWTH_PURGE: usize = MIB;

/// Bytes that the program holds, that could be purged, and that have memory behind them.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Balance {
    pub used: isize,
    pub idle: isize,
    pub resident: isize,
}

/// What the ledger has been told by one arena or shelf.
#[repr(C)]
pub(crate) struct Account {
    posted: Balance,
    /// The least that has been idle since the last decay.
    low_water: isize,
    /// The most.
    high_water: isize,
    /// How often its step has doubled since then.
    doublings: u8,
    /// Whether its last posting added idle bytes.
    was_freeing: bool,
}

impl Account {
    pub const fn new() -> Self {
        Self {
            posted: Balance { used: 0, idle: 0, resident: 0 },
            low_water: 0,
            high_water: 0,
            doublings: 0,
            was_freeing: false,
        }
    }

    /// The bytes that have lain idle since the last call, given those that are `idle` now.
    /// An account that has swung back and forth keeps one swing more, for its next peak.
    pub fn take_unused(&mut self, idle: usize) -> usize {
        let low = replace(&mut self.low_water, idle as isize).min(idle as isize);
        let swing = replace(&mut self.high_water, idle as isize) - low;
        let has_swung = replace(&mut self.doublings, 0) == MAX_DOUBLINGS;
        (low - if has_swung { swing.clamp(0, low) } else { 0 }) as usize
    }
}

/// A call to bring idle memory down.
#[derive(Clone, Copy)]
pub(crate) struct Alarm {
    /// The idle bytes that may stay.
    pub target: usize,
    /// Whether the heap is growing, so that using idle memory is as good as purging it.
    pub is_growing: bool,
}

/// A sum of postings, which may arrive out of order.
struct Total(AtomicIsize);

impl Total {
    fn get(&self) -> usize {
        self.0.load(Relaxed).max(0) as usize
    }

    fn add(&self, change: isize) -> usize {
        if change == 0 {
            self.get()
        } else {
            (self.0.fetch_add(change, Relaxed) + change).max(0) as usize
        }
    }
}

pub(crate) struct Ledger {
    used: Total,
    idle: Total,
    resident: Total,
    peak_used: AtomicUsize,
    /// Resident bytes may rise to this without counting as growth.
    peak: Word,
    /// What refaults have added to the bound.
    slack: Word,
    /// What was purged of spikes in the last second or two, and has not been faulted in again.
    recently_purged: Word,
    /// How much more must be freed before it counts as a spike, and not as churn.
    patience: Word,
    signals: Signals,
}

/// What every slow path reads, away from what postings write.
#[repr(align(128))]
struct Signals {
    /// The [`Alarm`]'s target with these two bits, or zero if all is well.
    alarm: AtomicUsize,
    /// How far below [`STEP`] the step is.
    step_cut: Word,
}

const RINGING: usize = 1;
const GROWING: usize = 2;

impl Ledger {
    pub const fn new() -> Self {
        Self {
            used: Total(AtomicIsize::new(0)),
            idle: Total(AtomicIsize::new(0)),
            resident: Total(AtomicIsize::new(0)),
            peak_used: AtomicUsize::new(0),
            peak: Word::zero(),
            slack: Word::zero(),
            recently_purged: Word::zero(),
            patience: Word::zero(),
            signals: Signals { alarm: AtomicUsize::new(0), step_cut: Word::zero() },
        }
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn idle(&self) -> usize {
        self.idle.get()
    }

    pub fn resident(&self) -> usize {
        self.resident.get()
    }

    pub fn peak_used(&self) -> usize {
        self.peak_used.load(Relaxed)
    }

    /// Makes accounts post at least every `bytes`.
    pub fn set_step(&self, bytes: usize) {
        self.signals.step_cut.set(STEP.saturating_sub(bytes));
    }

    /// Notes an account's new balance, and returns the change if it is due to be posted.
    #[inline(always)]
    pub fn due(&self, account: &mut Account, now: Balance) -> Option<Balance> {
        account.low_water = account.low_water.min(now.idle);
        let (used, idle) = (now.used - account.posted.used, now.idle - account.posted.idle);
        let (moved, cut) =
            (used.unsigned_abs().max(idle.unsigned_abs()), self.signals.step_cut.get());
        if moved + cut <= STEP {
            return None;
        }
        let resident = now.resident - account.posted.resident;
        if cut == 0 && resident.unsigned_abs() <= STEP {
            if moved <= STEP << account.doublings {
                return None;
            }
            let has_turned = replace(&mut account.was_freeing, idle > 0) != (idle > 0);
            account.doublings = (account.doublings + u8::from(has_turned)).min(MAX_DOUBLINGS);
        }
        account.posted = now;
        account.high_water = account.high_water.max(now.idle);
        Some(Balance { used, idle, resident })
    }

    /// Adds a change. With a `fixed_bound` on idle bytes, nothing else raises the alarm.
    #[inline(never)]
    pub fn post(&self, change: Balance, fixed_bound: Option<usize>) {
        let (used, idle) = (self.used.add(change.used), self.idle.add(change.idle));
        let resident = self.resident.add(change.resident);
        if used > self.peak_used() {
            self.peak_used.fetch_max(used, Relaxed);
        }
        self.note_churn(change, used);
        let is_growing = fixed_bound.is_none() && change.used > 0 && change.resident > 0;
        let target = match fixed_bound {
            Some(bound) => (change.idle > 0 && idle > bound).then_some(0),
            None if is_growing => self.after_growth(used, idle, resident, change.resident as usize),
            None if change.idle > 0 => self.after_free(used, idle),
            None => None,
        };
        if let Some(target) = target {
            let flags = RINGING | if is_growing { GROWING } else { 0 };
            self.signals.alarm.store(target & !GROWING | flags, Relaxed);
        }
    }

    fn note_churn(&self, change: Balance, used: usize) {
        let (old, bytes) = (self.patience.get(), change.idle.unsigned_abs());
        if change.idle > 0 {
            self.patience.set(old.saturating_sub(bytes));
        } else if change.used > 0 {
            let at_once = (old + REUSE_WEIGHT * bytes.min(MIN_BOUND)).min(2 * MIN_BOUND);
            // The troughs of a larger heap are deeper, but only long churn earns that much.
            let in_time = (old + bytes + bytes / 8).min(used - used / 4).min(MAX_SLACK);
            self.patience.set(at_once.max(in_time));
        }
    }

    fn after_free(&self, used: usize, idle: usize) -> Option<usize> {
        // The share of `used` keeps the sweeps of a large heap's teardown few.
        let bound = MIN_BOUND + used / 8 + self.slack.get();
        let target = bound - SPIKE_PURGE;
        let is_churn = self.patience.get() > 0 && idle <= bound + MAX_SLACK;
        (idle > bound && !is_churn).then(|| {
            self.recently_purged
                .set((self.recently_purged.get() + idle - target).min(MAX_SLACK.max(used)));
            target
        })
    }

    fn after_growth(
        &self,
        used: usize,
        idle: usize,
        resident: usize,
        fresh: usize,
    ) -> Option<usize> {
        if let refaulted @ 1.. = fresh.min(self.recently_purged.get()) {
            self.recently_purged.set(self.recently_purged.get().saturating_sub(refaulted));
            self.slack.set((self.slack.get() + refaulted).min(MAX_SLACK.max(used / 2)));
        }
        let growth = resident.checked_sub(self.peak.get())?;
        // Some idle memory is the ordinary price of placing blocks.
        let spare = idle.saturating_sub(MIB + used / 8);
        if spare < GROWTH_PURGE {
            self.peak.set(resident);
            return None;
        }
        // The peak still creeps up, so a heap that does need the room soon stops paying for it.
        let purge = growth.max(GROWTH_PURGE).min(spare);
        self.peak.set((self.peak.get() + purge / 8).max(resident.saturating_sub(purge)));
        Some(idle - purge)
    }

    #[inline(always)]
    pub fn is_alarmed(&self) -> bool {
        self.signals.alarm.load(Relaxed) != 0
    }

    /// Ends the alarm, and says what it was.
    pub fn take_alarm(&self) -> Option<Alarm> {
        let alarm = self.signals.alarm.swap(0, Relaxed);
        (alarm != 0).then_some(Alarm {
            target: alarm & !(RINGING | GROWING),
            is_growing: alarm & GROWING != 0,
        })
    }

    /// Ends an epoch in which `unused` bytes lay idle throughout.
    pub fn end_epoch(&self, unused: usize) {
        self.slack.set(self.slack.get().saturating_sub(unused));
        self.peak.set(self.resident.get());
        self.patience.set(0);
        self.recently_purged.set(self.recently_purged.get() / 2);
    }
}
