//! A heap that serves a whole process, and finds each thread's tcache by itself.
//!
//! [`process_heap!`](crate::process_heap) defines one. Its calls try the tcache inline and do
//! everything else out of line, so that the fast path needs no stack frame.

mod environment;
mod fork;
#[doc(hidden)]
pub mod tls;

use core::ffi::c_void;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

pub use self::environment::{Environment, mallopt_setting};
pub use self::fork::ForkHandlers;
use crate::address::{Address, Block};
use crate::heap::{Heap, Tcache};
use crate::observer::Observer;
use crate::os::System;
use crate::os::linux::keeping_errno;
use crate::walk::{Damage, OwnMemory, Walk};

/// What a thread has until its first slow call, and after it has begun to exit.
#[doc(hidden)]
pub static UNATTACHED: Tcache = Tcache::unowned();
static DETACHED: Tcache = Tcache::unowned();

/// What a process keeps beside its heap.
#[doc(hidden)]
pub struct State {
    is_configured: AtomicBool,
    is_started: AtomicBool,
    /// The pthread key whose destructor detaches a thread, plus one.
    exit_key: AtomicU32,
    /// Whether the fork under way has taken the locks.
    fork_locked: AtomicBool,
}

impl State {
    pub const fn unstarted() -> Self {
        Self {
            is_configured: AtomicBool::new(false),
            is_started: AtomicBool::new(false),
            exit_key: AtomicU32::new(0),
            fork_locked: AtomicBool::new(false),
        }
    }
}

/// Defines a unit struct that is a [`ProcessHeap`].
///
/// `uses_break` is for the process's malloc alone.
/// `symbol` names its thread-local word, and must be unique in the linked object. `start` is called
/// once, with the heap's [`ForkHandlers`] to register.
#[macro_export]
macro_rules! process_heap {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident;
        uses_break: $uses_break:literal, observer: $observer:ty, symbol: $symbol:expr, start: $start:expr $(,)?
    ) => {
        $(#[$attribute])*
        $visibility struct $name;

        $crate::define_tls!($symbol, $crate::process::UNATTACHED);

        const _: () = {
            use $crate::heap::{Heap, Tcache};
            use $crate::os::Linux;
            use $crate::process::{ForkHandlers, ProcessHeap, State};

            static HEAP: Heap<Linux<$uses_break>, $observer> = Heap::new(Linux);
            static STATE: State = State::unstarted();

            // SAFETY: the statics and the thread-local word serve this type alone.
            unsafe impl ProcessHeap for $name {
                type System = Linux<$uses_break>;
                type Observer = $observer;
                const HEAP: &'static Heap<Self::System, $observer> = &HEAP;
                const STATE: &'static State = &STATE;
                const START: fn(ForkHandlers) = $start;

                #[inline(always)]
                fn tls() -> *const Tcache {
                    if $uses_break {
                        $crate::read_tls!($symbol)
                    } else {
                        // SAFETY: the word is the calling thread's.
                        unsafe { Self::tls_address().read() }
                    }
                }

                #[inline(always)]
                fn tls_address() -> *mut *const Tcache {
                    if $uses_break {
                        $crate::tls_address!($symbol)
                    } else {
                        $crate::described_tls_address!($symbol)
                    }
                }
            }
        };
    };
}

/// A heap of the whole process. Implement it with [`process_heap!`](crate::process_heap).
///
/// # Safety
/// The heap, the state and the thread-local word belong to the implementing type alone, and the
/// word starts as the address of `UNATTACHED`.
pub unsafe trait ProcessHeap: Sized + 'static {
    /// Its source of memory.
    type System: System + 'static;
    /// Who watches it.
    type Observer: Observer;
    /// The heap.
    const HEAP: &'static Heap<Self::System, Self::Observer>;
    #[doc(hidden)]
    const STATE: &'static State;
    #[doc(hidden)]
    const START: fn(ForkHandlers);
    #[doc(hidden)]
    fn tls() -> *const Tcache;
    #[doc(hidden)]
    fn tls_address() -> *mut *const Tcache;

    /// Runs `work` with the calling thread's tcache, which is made on first use.
    #[inline(always)]
    fn with_tcache<T>(work: impl FnOnce(&Tcache) -> T) -> T {
        if core::ptr::eq(Self::tls(), &raw const UNATTACHED) {
            attach::<Self>();
        }
        work(current::<Self>())
    }

    /// The fast path alone: a block from the thread's tcache.
    #[inline(always)]
    fn allocate_cached(size: usize, align: usize) -> Option<Block> {
        Self::HEAP.allocate_cached(current::<Self>(), size, align)
    }

    /// The fast path alone: see [`Heap::free_slot`].
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    unsafe fn free_slot(address: Address) -> bool {
        // SAFETY: the caller's promise.
        unsafe { Self::HEAP.free_slot(current::<Self>(), address) }
    }

    /// See [`Heap::allocate`].
    #[inline(always)]
    fn allocate(size: usize, align: usize) -> Option<Block> {
        #[inline(never)]
        extern "C" fn slowly<P: ProcessHeap>(size: usize, align: usize) -> Option<Block> {
            P::with_tcache(|tcache| P::HEAP.allocate(tcache, size, align))
        }
        Self::allocate_cached(size, align).or_else(|| slowly::<Self>(size, align))
    }

    /// See [`Heap::allocate_zeroed`].
    #[inline(always)]
    fn allocate_zeroed(size: usize, align: usize) -> Option<Block> {
        #[inline(never)]
        extern "C" fn slowly<P: ProcessHeap>(size: usize, align: usize) -> Option<Block> {
            P::with_tcache(|tcache| P::HEAP.allocate_zeroed(tcache, size, align))
        }
        let Some(block) = Self::allocate_cached(size, align) else {
            return slowly::<Self>(size, align);
        };
        // SAFETY: the block is new, and that large.
        unsafe { block.as_non_null().write_bytes(0, size) };
        Some(block)
    }

    /// See [`Heap::free`]. Null does nothing.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    unsafe fn free(address: Address) {
        #[inline(never)]
        unsafe extern "C" fn hot<P: ProcessHeap>(address: Address) {
            // SAFETY: the caller's promise.
            unsafe {
                if !P::HEAP.free_hot(current::<P>(), address)
                    && let Some(block) = Block::at(address)
                {
                    slowly::<P>(block);
                }
            }
        }
        #[inline(never)]
        unsafe extern "C" fn slowly<P: ProcessHeap>(block: Block) {
            // SAFETY: the caller's promise.
            P::with_tcache(|tcache| unsafe { P::HEAP.free(tcache, block) });
        }
        // SAFETY: the caller's promise.
        unsafe {
            if current::<Self>().is_mixed.get() || !Self::free_slot(address) {
                hot::<Self>(address);
            }
        }
    }

    /// See [`Heap::reallocate`].
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    unsafe fn reallocate(block: Block, size: usize, align: usize) -> Option<Block> {
        #[inline(never)]
        unsafe extern "C" fn slowly<P: ProcessHeap>(
            block: Block,
            size: usize,
            align: usize,
        ) -> Option<Block> {
            // SAFETY: the caller's promise.
            P::with_tcache(|tcache| unsafe { P::HEAP.reallocate(tcache, block, size, align) })
        }
        // SAFETY: the caller's promise.
        unsafe {
            if Self::HEAP.slot_holds(block, size) {
                Some(block)
            } else {
                slowly::<Self>(block, size, align)
            }
        }
    }

    /// Reads the settings and hooks into threads and `fork`, the first time. The heap's first use
    /// does it too.
    fn start() {
        Self::configure(Environment::current());
        if Self::STATE.is_started.load(Acquire) || Self::STATE.is_started.swap(true, AcqRel) {
            return;
        }
        keeping_errno(|| {
            let mut key = 0;
            // SAFETY: `key` is writable, and the destructor stays loaded until `unload`.
            if unsafe { libc::pthread_key_create(&raw mut key, Some(detach::<Self>)) } == 0 {
                Self::STATE.exit_key.store(key + 1, Release);
            }
            Self::START(ForkHandlers::of::<Self>());
        });
    }

    /// Takes the settings from the first environment that is there.
    fn configure(environment: Environment) {
        let is_configured = &Self::STATE.is_configured;
        if !environment.is_missing()
            && !is_configured.load(Acquire)
            && !is_configured.swap(true, AcqRel)
        {
            environment.configure(Self::HEAP, current::<Self>());
        }
    }

    /// Checks the whole heap.
    ///
    /// # Safety
    /// No other thread uses the heap meanwhile.
    unsafe fn verify() -> Result<(), Damage> {
        // SAFETY: the caller's promise.
        Walk::new(&unsafe { OwnMemory::new() }, Address::of(Self::HEAP)).verify()
    }

    /// Unhooks from threads, before the code is unloaded. Their tcaches then stay as they are.
    fn unload() {
        if let Some(key) = Self::STATE.exit_key.swap(0, AcqRel).checked_sub(1) {
            // SAFETY: `start` made the key.
            unsafe { libc::pthread_key_delete(key) };
        }
    }
}

#[inline(always)]
fn current<'call, P: ProcessHeap>() -> &'call Tcache {
    // SAFETY: the word points to a static or to the thread's own tcache, whose memory stays mapped.
    unsafe { &*P::tls() }
}

fn set_current<P: ProcessHeap>(tcache: &Tcache) {
    // SAFETY: the word is the calling thread's.
    unsafe { P::tls_address().write(tcache) }
}

/// The address of the thread's word, which no other living thread shares.
fn identity<P: ProcessHeap>() -> Address {
    Address::of(P::tls_address())
}

fn tid() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Gives the calling thread a tcache. libc may allocate meanwhile, and is served uncached.
#[cold]
#[inline(never)]
fn attach<P: ProcessHeap>() {
    set_current::<P>(&DETACHED);
    P::start();
    // SAFETY: the identity is this thread's, and only this thread sees the word.
    let tcache = unsafe { P::HEAP.attach(identity::<P>(), tid()) };
    if let Some(key) = P::STATE.exit_key.load(Acquire).checked_sub(1) {
        // SAFETY: `start` made the key. The value only has to differ from null.
        keeping_errno(|| unsafe { libc::pthread_setspecific(key, identity::<P>().as_ptr()) });
    }
    set_current::<P>(tcache.unwrap_or(&UNATTACHED));
}

/// Later destructors may still allocate, and go uncached. A thread that first allocates in the last
/// round of destructors never gets here; the next one with its identity clears up.
extern "C" fn detach<P: ProcessHeap>(_: *mut c_void) {
    set_current::<P>(&DETACHED);
    // SAFETY: the word no longer points to the tcache.
    unsafe { P::HEAP.detach(identity::<P>()) };
}
