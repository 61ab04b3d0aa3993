//! Sends each call to the [`Malloc`] of the process's mode.

use core::ffi::{CStr, c_void};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Block};
use clearheap_malloc::{Entry, Malloc, cxx};
use clearheap_wire::Mode;

use crate::base::{Own, System};
use crate::check::{self, Checked};
use crate::explain::Explained;
use crate::record::{Recorded, Sampled};
use crate::{modules, setup};

/// Defines the routes, and `routed!`, which evaluates an expression with `M` as the present one.
///
/// Sampling must cost next to nothing, so its route is tried first and inline.
macro_rules! routes {
    ($first:ident => $first_malloc:ty, $($route:ident => $malloc:ty,)*) => {
        #[derive(Clone, Copy)]
        enum Route { $first = 1, $($route),* }

        macro_rules! routed {
            ($m:ident => $call:expr) => {
                if ROUTE.load(Relaxed) == Route::$first as u8 {
                    type $m = $first_malloc;
                    $call
                } else {
                    out_of_line(move || loop {
                        let route = ROUTE.load(Relaxed);
                        $(if route == Route::$route as u8 {
                            type $m = $malloc;
                            break $call;
                        })*
                        if route == Route::$first as u8 {
                            type $m = $first_malloc;
                            break $call;
                        }
                        choose_route();
                    })
                }
            };
        }
    };
}

routes! {
    Sampled => Sampled<Own>,
    Recorded => Recorded<Own>,
    RecordedSystem => Recorded<System>,
    SampledSystem => Sampled<System>,
    Explained => Explained,
    Checked => Checked,
    Plain => Own,
}

/// Zero until the first call. It never changes afterwards: a block is freed where it came from.
static ROUTE: AtomicU8 = AtomicU8::new(0);

#[cold]
#[inline(never)]
fn choose_route() {
    let route = setup::get().map_or(Route::Plain, |setup| {
        if setup.system_malloc {
            // SAFETY: this is the first call, and starting a thread allocates.
            unsafe { System::find() };
        }
        match (setup.mode, setup.sample, setup.system_malloc) {
            (Mode::Record, None, false) => Route::Recorded,
            (Mode::Record, None, true) => Route::RecordedSystem,
            (Mode::Record, Some(_), false) => Route::Sampled,
            (Mode::Record, Some(_), true) => Route::SampledSystem,
            (Mode::Explain, ..) => Route::Explained,
            // This route only says that glibc is too old.
            (Mode::Check, ..) if !modules::can_find_objects() => Route::Recorded,
            (Mode::Check, ..) => {
                // SAFETY: this is the first call, and starting a thread allocates.
                unsafe { check::start(setup.check) };
                Route::Checked
            }
        }
    });
    ROUTE.store(route as u8, Relaxed);
}

#[inline(never)]
fn out_of_line<T>(run: impl FnOnce() -> T) -> T {
    run()
}

/// What the probe exports.
pub struct Probe;

impl Malloc for Probe {
    type Heap = Own;

    fn start() {
        cxx::settle::<Self>();
        routed!(M => <M as Malloc>::start());
    }

    /// Choosing the route registers them.
    fn before_atfork() {
        routed!(M => M::before_atfork());
    }

    /// The operators of a malloc that the program links would not call `malloc`, and go unrecorded.
    #[inline(always)]
    fn sees_operators() -> bool {
        setup::get().is_some_and(|setup| matches!(setup.mode, Mode::Check | Mode::Record))
    }

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        routed!(M => M::namesake(name))
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        routed!(M => <M as Malloc>::allocate(entry, size, align))
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        routed!(M => <M as Malloc>::allocate_zeroed(size))
    }

    #[inline(always)]
    unsafe fn reallocate(block: Block, size: usize) -> Option<Block> {
        routed!(M => {
            // SAFETY: the caller's promise.
            unsafe { <M as Malloc>::reallocate(block, size) }
        })
    }

    #[inline(always)]
    unsafe fn free(entry: Entry, address: Address) {
        routed!(M => {
            // SAFETY: the caller's promise.
            unsafe { <M as Malloc>::free(entry, address) }
        });
    }

    unsafe fn usable_size(block: Block) -> usize {
        routed!(M => {
            // SAFETY: the caller's promise.
            unsafe { M::usable_size(block) }
        })
    }
}
