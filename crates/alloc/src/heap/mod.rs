//! The whole heap, for any number of threads.
//!
//! ```text
//!  malloc - tcache -+- hot, to 1 KiB -- shelf -- slab (an aligned chunk cut into equal slots)
//!                   +- hot, to 1 MiB -- depot -.
//!                   '- otherwise ---- fastbin -+- unsorted - bins - top - grow (brk, mmap)
//!                                                                       '- large: its own mmap
//! ```
//!
//! 1. A size starts *cold*, and is served by plain chunks as in every textbook. Once it comes and
//!    goes often it is *hot*: up to 1 KiB it gets slots in slabs, and up to 1 MiB it is rounded to
//!    a class and cached.
//! 2. Threads share arenas, and own only a [`Tcache`]. An arena has one lock for its chunks and one
//!    for each class of slots. Whoever holds several takes `lending`, shelves, then chunks.
//! 3. `free` asks the page map what a pointer is before it follows it. A cached block carries a
//!    key, by which a second free is noticed.
//! 4. Free pages go back to the kernel when the ledger says so, or after about a second, and never
//!    under a lock that an ordinary call needs.
//!
//! The files beside this one each add one job to [`Heap`].

mod allocate;
mod cache;
mod depot;
mod figures;
mod flush;
mod free;
mod give_back;
mod grow;
mod huge;
mod identify;
pub(crate) mod mapped;
mod medium;
mod refill;
mod resize;
mod slabs;
pub(crate) mod threads;

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

pub use self::figures::{ArenaFigures, BinFigures, Figures};
use self::grow::Growth;
use self::huge::Density;
use self::mapped::{Mappings, Threshold};
use self::threads::Threads;
use crate::arena::Arena;
use crate::fault::Fault;
use crate::observer::Observer;
use crate::os::lock::Lock;
use crate::os::message::Call;
use crate::os::{HugePrice, System};
use crate::parts::class::{Class, SLOT_CLASSES};
use crate::parts::depot::Depot;
use crate::parts::heat::{Heat, MediumHeat};
use crate::parts::ledger::{Account, Balance, Ledger};
use crate::parts::page_map::PageMap;
use crate::parts::pool::Pool;
use crate::parts::relaxed::Word;
use crate::parts::settings::Settings;
use crate::parts::shelf::Shelf;
pub use crate::parts::tcache::Tcache;
use crate::setting::Setting;

/// The page map has a tag for each.
pub(crate) const MAX_ARENAS: usize = 128;

/// A heap over a [`System`]. It is half a MiB of zeros, of which it touches a few pages, and it
/// hands no memory back when dropped. Misuse that it notices aborts the process.
#[repr(C)]
pub struct Heap<S, O = ()> {
    pub(crate) page_map: PageMap,
    /// Mixed into the key of each cached block.
    secret: Word,
    settings: Settings,
    threshold: Threshold,
    density: Density,
    huge_price: HugePrice,
    /// When the present epoch ends, by [`System::now`].
    epoch: AtomicU64,
    /// How many threads are attached.
    thread_count: Word,
    /// How many lanes of address space arenas have started in.
    lanes: AtomicUsize,
    /// How much each class of slots has been asked for.
    heat: [Heat; 1 + SLOT_CLASSES],
    /// How often blocks have grown by a small step.
    creep_heat: Heat,
    /// How often small blocks have been asked for with an alignment that no slot has.
    aligned_heat: Heat,
    /// Filled from the front.
    pub(crate) arenas: [AtomicPtr<SharedArena<O>>; MAX_ARENAS],
    ledger: Ledger,
    pub(crate) threads: Lock<Threads>,
    pub(crate) mappings: Lock<Mappings>,
    system: S,
}

/// An arena as threads share it.
#[repr(C)]
pub(crate) struct SharedArena<O> {
    pub number: u8,
    page: usize,
    /// The shelf that is to be swept next.
    sweep_turn: Word,
    heat: MediumHeat,
    /// Held while a chunk is on loan, so that a fork or a last resort can wait for it.
    lending: Lock<()>,
    pub chunks: Line<Lock<Chunks<O>>>,
    pub shelves: [Line<Lock<Shelf>>; SLOT_CLASSES],
}

/// Starts a cache line, so that two locks never share one.
#[repr(C, align(64))]
pub(crate) struct Line<T>(pub T);

/// What an arena's main lock guards.
#[repr(C)]
pub(crate) struct Chunks<O> {
    account: Account,
    growth: Growth,
    /// Whether it has served a request since another arena's thread last looked.
    is_busy: bool,
    /// For its slabs' records.
    pub records: Pool,
    pub depot: Depot,
    pub arena: Arena<O>,
}

impl<O: Observer> Chunks<O> {
    #[inline]
    fn used(&self) -> usize {
        self.arena.used() - self.depot.bytes
    }

    /// The depot's chunks count, for they would mostly give whole pages if they were merged.
    #[inline]
    fn idle(&self) -> usize {
        self.arena.idle() + self.depot.bytes
    }
}

impl<O: Observer> SharedArena<O> {
    const fn new() -> Self {
        let (account, growth) = (Account::new(), Growth::new());
        let chunks = Chunks {
            account,
            growth,
            is_busy: false,
            records: Pool::new(),
            depot: Depot::new(),
            arena: Arena::new(),
        };
        Self {
            number: 0,
            page: 0,
            sweep_turn: Word::zero(),
            heat: MediumHeat::cold(),
            lending: Lock::new(()),
            chunks: Line(Lock::new(chunks)),
            shelves: [const { Line(Lock::new(Shelf::new())) }; _],
        }
    }

    #[inline]
    fn shelf(&self, class: Class) -> &Lock<Shelf> {
        &self.shelves[class.index().clamp(1, SLOT_CLASSES) - 1].0
    }
}

impl<S: System, O: Observer> Heap<S, O> {
    /// A heap with default settings, which takes no memory until it is used.
    pub const fn new(system: S) -> Self {
        Self {
            page_map: PageMap::new(),
            secret: Word::zero(),
            settings: Settings::new(),
            threshold: Threshold::new(),
            density: Density::new(),
            huge_price: HugePrice::new(),
            epoch: AtomicU64::new(0),
            thread_count: Word::zero(),
            lanes: AtomicUsize::new(0),
            heat: [const { Heat::cold() }; _],
            creep_heat: Heat::cold(),
            aligned_heat: Heat::cold(),
            arenas: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            ledger: Ledger::new(),
            threads: Lock::new(Threads::new()),
            mappings: Lock::new(Mappings::new()),
            system,
        }
    }

    /// Its source of memory.
    pub fn system(&self) -> &S {
        &self.system
    }

    /// The value of a setting, if it has been set.
    pub fn setting(&self, setting: Setting) -> Option<usize> {
        self.settings.get(setting)
    }

    /// Changes a setting, to a value that [`Values::parse`](crate::setting::Values::parse) could
    /// give. The caller's tcache follows at once, and the others when they next miss.
    pub fn set(&self, tcache: &Tcache, setting: Setting, value: usize) {
        self.settings.set(setting, value);
        match setting {
            Setting::Stats | Setting::TrimThreshold => {
                let bound = self.settings.get(Setting::TrimThreshold).unwrap_or(usize::MAX);
                self.ledger.set_step(if self.settings.is_on(Setting::Stats) {
                    0
                } else {
                    bound / 2
                });
            }
            Setting::Fit | Setting::Mxfast | Setting::Perturb | Setting::TcacheCount => {
                self.shrink_stacks(tcache, Call::Mallopt, |_, _| Some(0));
                let (fit, mxfast) = (self.settings.fit(), self.settings.mxfast());
                for shared in self.arenas() {
                    self.with_chunks(shared, Call::Mallopt, |c| {
                        c.empty_depot()?;
                        c.arena.configure(fit, mxfast)
                    });
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn arena(&self, number: u8) -> Option<&SharedArena<O>> {
        // SAFETY: an arena is whole before it is listed, and then stays for good.
        unsafe { self.arenas.get(usize::from(number))?.load(Acquire).as_ref() }
    }

    fn arenas(&self) -> impl Iterator<Item = &SharedArena<O>> + Clone {
        (0..MAX_ARENAS as u8).map_while(|number| self.arena(number))
    }

    /// Every arena, from the one with this number round to the one before it.
    fn arenas_from(&self, number: u8) -> impl Iterator<Item = &SharedArena<O>> + Clone {
        self.arenas().skip(number.into()).chain(self.arenas().take(number.into()))
    }

    /// Works on an arena's chunks under their lock, and keeps the ledger informed.
    #[inline(always)]
    fn with_chunks<T>(
        &self,
        shared: &SharedArena<O>,
        call: Call,
        work: impl FnOnce(&mut Chunks<O>) -> Result<T, Fault>,
    ) -> T {
        let chunks = &mut *shared.chunks.0.lock();
        let result = call.check(work(chunks));
        let [used, idle, resident] =
            [chunks.used(), chunks.idle(), chunks.arena.resident()].map(|n| n as isize);
        self.account(&mut chunks.account, Balance { used, idle, resident });
        result
    }

    /// Works on a shelf under its lock, and keeps the ledger informed.
    #[inline(always)]
    fn with_shelf<T>(
        &self,
        shared: &SharedArena<O>,
        class: Class,
        call: Call,
        work: impl FnOnce(&mut Shelf) -> Result<T, Fault>,
    ) -> T {
        let shelf = &mut *shared.shelf(class).lock();
        let result = call.check(work(shelf));
        let balance = shelf.balance(class, shared.page);
        self.account(&mut shelf.account, balance);
        result
    }

    #[inline(always)]
    fn account(&self, account: &mut Account, balance: Balance) {
        if let Some(change) = self.ledger.due(account, balance) {
            self.post(change);
        }
    }

    #[inline]
    fn post(&self, change: Balance) {
        self.ledger.post(change, self.settings.get(Setting::TrimThreshold));
    }

    fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }
}
