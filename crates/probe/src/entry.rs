//! Sends each call to the [`Malloc`] of the process's mode.
//!
//! A sample must cost next to nothing, so the calls that it passes over go straight to the heap's
//! fast path, inline. All others go through a table.

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::process::ProcessHeap;
use clearheap_malloc::{Entry, Malloc, cxx};
use clearheap_wire::Mode;

use crate::base::{Own, System};
use crate::check::{self, Checked};
use crate::explain::Explained;
use crate::link::Countdown;
use crate::record::{Recorded, Sampled};
use crate::{modules, setup, watch};

/// The functions of one [`Malloc`].
struct Route {
    start: fn(),
    before_atfork: fn(),
    namesake: fn(&CStr) -> Option<NonNull<c_void>>,
    allocate: fn(Entry, usize, usize) -> Option<Block>,
    allocate_zeroed: fn(usize) -> Option<Block>,
    reallocate: unsafe fn(Block, usize) -> Option<Block>,
    free: unsafe fn(Entry, Address),
    usable_size: unsafe fn(Block) -> usize,
}

/// It changes once, at the first call: a block is freed where it came from.
static ROUTE: AtomicPtr<Route> = AtomicPtr::new(ptr::from_ref(&UNCHOSEN).cast_mut());

static UNCHOSEN: Route = Route {
    start: || (Route::choose().start)(),
    before_atfork: || (Route::choose().before_atfork)(),
    namesake: |name| (Route::choose().namesake)(name),
    allocate: |entry, size, align| (Route::choose().allocate)(entry, size, align),
    allocate_zeroed: |size| (Route::choose().allocate_zeroed)(size),
    // SAFETY: the caller's promise.
    reallocate: |block, size| unsafe { (Route::choose().reallocate)(block, size) },
    // SAFETY: the caller's promise.
    free: |entry, address| unsafe { (Route::choose().free)(entry, address) },
    // SAFETY: the caller's promise.
    usable_size: |block| unsafe { (Route::choose().usable_size)(block) },
};

impl Route {
    fn to<M: Malloc>() -> &'static Self {
        &Self {
            start: M::start,
            before_atfork: M::before_atfork,
            namesake: M::namesake,
            allocate: M::allocate,
            allocate_zeroed: M::allocate_zeroed,
            reallocate: M::reallocate,
            free: M::free,
            usable_size: M::usable_size,
        }
    }

    #[inline(always)]
    fn get() -> &'static Self {
        // SAFETY: only `&'static Route` is ever stored.
        unsafe { &*ROUTE.load(Relaxed) }
    }

    #[cold]
    #[inline(never)]
    fn choose() -> &'static Self {
        let route = setup::get().map_or(Self::to::<Own>(), |setup| {
            if setup.system_malloc {
                // SAFETY: this is the first call, and starting a thread allocates.
                unsafe { System::find() };
            }
            match (setup.mode, setup.sample, setup.system_malloc) {
                (Mode::Record, None, false) => Self::to::<Recorded<Own>>(),
                (Mode::Record, None, true) => Self::to::<Recorded<System>>(),
                (Mode::Record, Some(_), false) => Self::to::<Sampled<Own>>(),
                (Mode::Record, Some(_), true) => Self::to::<Sampled<System>>(),
                (Mode::Explain, ..) => Self::to::<Explained>(),
                // This route only says that glibc is too old.
                (Mode::Check, ..) if !modules::can_find_objects() => Self::to::<Recorded<Own>>(),
                (Mode::Check, ..) => {
                    // SAFETY: this is the first call, and starting a thread allocates.
                    unsafe { check::start(setup.check) };
                    Self::to::<Checked>()
                }
            }
        });
        ROUTE.store(ptr::from_ref(route).cast_mut(), Relaxed);
        route
    }
}

/// What the probe exports.
pub struct Probe;

impl Malloc for Probe {
    type Heap = Own;

    fn start() {
        cxx::settle::<Self>();
        check::find_next();
        (Route::get().start)();
    }

    /// Choosing the route registers them.
    fn before_atfork() {
        (Route::get().before_atfork)();
    }

    /// The operators of a malloc that the program links would not call `malloc`, and go unrecorded.
    #[inline(always)]
    fn sees_operators() -> bool {
        setup::get().is_some_and(|setup| matches!(setup.mode, Mode::Check | Mode::Record))
    }

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        (Route::get().namesake)(name)
    }

    #[inline(always)]
    fn allocate_cached(size: usize, align: usize) -> Option<Block> {
        let take = |size| <Own as ProcessHeap>::allocate_cached(size, align);
        setup::samples_own_heap().then(|| Countdown::of_thread().pass_with(size, take))?
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        Self::allocate_cached(size, align).or_else(|| (Route::get().allocate)(entry, size, align))
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        if setup::samples_own_heap() {
            return Sampled::<Own>::allocate_zeroed(size);
        }
        (Route::get().allocate_zeroed)(size)
    }

    #[inline(always)]
    unsafe fn reallocate(block: Block, size: usize) -> Option<Block> {
        // SAFETY: the caller's promise.
        unsafe {
            if setup::samples_own_heap()
                && !watch::holds(block.address())
                && Countdown::of_thread().passes(size)
            {
                <Own as Malloc>::reallocate(block, size)
            } else {
                (Route::get().reallocate)(block, size)
            }
        }
    }

    #[inline(always)]
    unsafe fn free(entry: Entry, address: Address) {
        // SAFETY: the caller's promise.
        unsafe {
            if setup::samples_own_heap() {
                if !Own::free_slot(address) {
                    Sampled::<Own>::free(entry, address);
                }
            } else {
                (Route::get().free)(entry, address);
            }
        }
    }

    unsafe fn usable_size(block: Block) -> usize {
        // SAFETY: the caller's promise.
        unsafe { (Route::get().usable_size)(block) }
    }
}
