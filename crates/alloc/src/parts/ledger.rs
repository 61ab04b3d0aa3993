//! The ledger: how much memory the whole heap uses and leaves idle, and when that is too much.
//!
//! Arenas and shelves keep exact figures under their own locks, and post them here in steps, so no
//! shared counter lies on a hot path. A posting raises the alarm in two cases:
//!
//! - **A spike was freed**: idle memory is above a bound. The bound rises by what is faulted in
//!   again soon after, and falls by what then lies unused.
//! - **The heap is growing past its peak** while much lies idle where it is of no use, such as in
//!   another arena or another size's slabs.
//!
//! The figures steer, and nothing depends on them being exact, so races here are harmless.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicUsize};

use super::relaxed::Word;

const MIB: usize = 1 << 20;
/// An account posts once it has moved this far.
const STEP: usize = 128 << 10;
/// So much may always lie idle, until it decays: a page fault costs as much as a hundred mallocs.
const MIN_BOUND: usize = 32 * MIB;
/// The most that repeated spikes add to the bound, unless the heap is far larger.
const MAX_SLACK: usize = 256 * MIB;
/// Growth purges at least this much at a time.
const GROWTH_PURGE: usize = MIB;

/// Bytes that the program holds, and bytes that are free but resident.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Balance {
    pub used: isize,
    pub idle: isize,
}

/// What the ledger has been told by one arena or shelf.
#[repr(C)]
pub(crate) struct Account {
    posted: Balance,
    /// The least that has been idle since the last decay.
    low_water: isize,
}

impl Account {
    pub const fn new() -> Self {
        Self { posted: Balance { used: 0, idle: 0 }, low_water: 0 }
    }

    /// The bytes that have lain idle since the last call, given those that are `idle` now.
    pub fn take_unused(&mut self, idle: isize) -> usize {
        core::mem::replace(&mut self.low_water, idle).min(idle) as usize
    }
}

/// Keeps what every slow path reads away from what postings write.
#[repr(align(128))]
struct Apart<T>(T);

pub(crate) struct Ledger {
    used: AtomicIsize,
    idle: AtomicIsize,
    peak_used: AtomicUsize,
    /// Used and idle bytes may rise to this without counting as growth.
    peak: Word,
    /// What refaults have added to the bound.
    slack: Word,
    /// Used and idle bytes before a recent purge of a spike, and the least since.
    crest: Word,
    trough: Word,
    signals: Apart<Signals>,
}

struct Signals {
    /// The idle bytes to come down to, plus one; zero if all is well.
    alarm: AtomicUsize,
    /// How far below [`STEP`] the step is.
    step_cut: Word,
}

impl Ledger {
    pub const fn new() -> Self {
        Self {
            used: AtomicIsize::new(0),
            idle: AtomicIsize::new(0),
            peak_used: AtomicUsize::new(0),
            peak: Word::zero(),
            slack: Word::zero(),
            crest: Word::zero(),
            trough: Word::zero(),
            signals: Apart(Signals { alarm: AtomicUsize::new(0), step_cut: Word::zero() }),
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    pub fn idle(&self) -> usize {
        self.idle.load(Relaxed).max(0) as usize
    }

    pub fn peak_used(&self) -> usize {
        self.peak_used.load(Relaxed)
    }

    /// Makes accounts post at least every `bytes`.
    pub fn set_step(&self, bytes: usize) {
        self.signals.0.step_cut.set(STEP.saturating_sub(bytes));
    }

    /// Notes an account's new balance, and returns the change if it is due to be posted.
    #[inline(always)]
    pub fn due(&self, account: &mut Account, now: Balance) -> Option<Balance> {
        account.low_water = account.low_water.min(now.idle);
        let (used, idle) = (now.used - account.posted.used, now.idle - account.posted.idle);
        if used.unsigned_abs().max(idle.unsigned_abs()) + self.signals.0.step_cut.get() <= STEP {
            return None;
        }
        account.posted = now;
        Some(Balance { used, idle })
    }

    /// Adds a change. With a `fixed_bound` on idle bytes, nothing else raises the alarm.
    #[inline(never)]
    pub fn post(&self, change: Balance, fixed_bound: Option<usize>) {
        let used = (self.used.fetch_add(change.used, Relaxed) + change.used).max(0) as usize;
        let idle = (self.idle.fetch_add(change.idle, Relaxed) + change.idle).max(0) as usize;
        if used > self.peak_used() {
            self.peak_used.fetch_max(used, Relaxed);
        }
        let target = match fixed_bound {
            Some(bound) => (change.idle > 0 && idle > bound).then_some(0),
            None if change.used > 0 => self.after_growth(used, idle),
            None if change.idle > 0 => self.after_free(used, idle),
            None => None,
        };
        if let Some(target) = target {
            self.signals.0.alarm.store(target + 1, Relaxed);
        }
    }

    fn after_free(&self, used: usize, idle: usize) -> Option<usize> {
        // The share of `used` keeps the sweeps of a large heap's teardown few.
        let bound = MIN_BOUND + used / 8 + self.slack.get();
        (idle > bound).then(|| {
            self.crest.set(self.crest.get().max(used + idle));
            self.trough.set(used + bound / 2);
            bound / 2
        })
    }

    fn after_growth(&self, used: usize, idle: usize) -> Option<usize> {
        let resident = used + idle;
        if let refaulted @ 1.. = resident.min(self.crest.get()).saturating_sub(self.trough.get()) {
            self.trough.set(resident);
            self.slack.set((self.slack.get() + refaulted).min(MAX_SLACK.max(used / 2)));
        }
        let growth = resident.checked_sub(self.peak.get())?;
        // Some idle memory is the ordinary price of placing blocks.
        let spare = idle.saturating_sub(MIB + used / 4);
        if spare < GROWTH_PURGE {
            self.peak.set(resident);
            return None;
        }
        // The peak still creeps up, so a heap that does need the room soon stops paying for it.
        let purge = growth.max(GROWTH_PURGE).min(spare);
        self.peak.set((self.peak.get() + purge / 8).max(resident - purge));
        Some(idle - purge)
    }

    #[inline(always)]
    pub fn is_alarmed(&self) -> bool {
        self.signals.0.alarm.load(Relaxed) != 0
    }

    /// Ends the alarm, and says how far idle bytes should come down.
    pub fn take_alarm(&self) -> Option<usize> {
        self.signals.0.alarm.swap(0, Relaxed).checked_sub(1)
    }

    /// Ends an epoch in which `unused` bytes lay idle throughout.
    pub fn end_epoch(&self, unused: usize) {
        self.slack.set(self.slack.get().saturating_sub(unused));
        self.peak.set(self.used() + self.idle());
        // A purge stays recent for a second or two.
        self.crest.set(self.trough.get() + self.crest.get().saturating_sub(self.trough.get()) / 2);
    }
}
