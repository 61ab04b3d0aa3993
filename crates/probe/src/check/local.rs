//! What the checker keeps for each thread, and the way into the checker.
//!
//! ```text
//! | stack for signals | the checker's stack | Local |
//! ```
//!
//! The checker runs on a stack of its own. So it needs none of the program's, and leaves no pointers
//! there that would hide a leak. A new thread takes over the `Local` of a dead one.

use core::cell::UnsafeCell;
use core::iter;
use core::ptr::{self, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, compiler_fence};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::keeping_errno;
use clearheap_alloc::os::message::die;
use clearheap_alloc::{define_tls, read_tls, tls_address};
use clearheap_malloc::Entry;
use clearheap_wire::check::Amount;
use rustix::process::{Pid, getpid};
use rustix::thread::gettid;

use super::heap::{Cache, Origin};
use super::memory::units::{self, UNIT};
use super::stacks::{StackId, Tracer};
use super::{machine, mask};
use crate::system;
use crate::unwind::Registers;

/// The program's handlers run here too, if they ask for a stack and the program has made none.
const SIGNAL_STACK: usize = 128 << 10;
const OWN_STACK: usize = 128 << 10;
/// How many `Local`s a new thread tries before it makes one.
const TRIES: usize = 4;

define_tls!("clearheap_check_local", NO_LOCAL);

static NO_LOCAL: u8 = 0;
static NEWEST: AtomicPtr<Local> = AtomicPtr::new(null_mut());
/// Where the search for a dead thread's `Local` goes on.
static CURSOR: AtomicPtr<Local> = AtomicPtr::new(null_mut());
static THREADS: AtomicU32 = AtomicU32::new(0);
/// The process that this memory belongs to. A child of `vfork` only borrows it.
static PROCESS: AtomicI32 = AtomicI32::new(0);

/// All zeroes are a fresh one.
#[repr(C, align(64))]
pub struct Local {
    is_busy: AtomicBool,
    /// The signals that came while it was busy, and are blocked until it is done.
    deferred: AtomicU64,
    owner: AtomicI32,
    older: AtomicPtr<Local>,
    /// The blocks and bytes that its threads have allocated.
    allocated: [AtomicU64; 2],
    thread: UnsafeCell<Thread>,
}

/// What only the thread itself uses.
#[repr(C)]
pub struct Thread {
    pub cache: Cache,
    pub witness: Witness,
    pub environment: super::environment::Restored,
}

/// Tells where a thread is.
#[repr(C)]
pub struct Witness {
    number: u16,
    tracer: Tracer,
}

impl Witness {
    #[inline(always)]
    pub fn origin(&mut self, registers: &Registers, function: Entry) -> Origin {
        Origin { stack: self.tracer.capture(registers, function), thread: self.number }
    }

    #[inline(always)]
    pub fn untraced_free(&self) -> Origin {
        Origin { stack: StackId::UNTRACED_FREE, thread: self.number }
    }
}

impl Local {
    /// The calling thread's, if it has come to the checker before.
    #[inline(always)]
    pub fn existing() -> Option<&'static Self> {
        let local: *const u8 = read_tls!("clearheap_check_local");
        // SAFETY: any other value is a `Local`, and those are never unmapped.
        (!ptr::eq(local, &raw const NO_LOCAL)).then(|| unsafe { &*local.cast() })
    }

    #[inline(always)]
    pub fn current() -> &'static Self {
        Self::existing().unwrap_or_else(attach)
    }

    /// Runs `work` in the checker. Signals wait meanwhile. The caller runs natively.
    #[inline(always)]
    pub fn enter(&self, work: impl FnOnce(&mut Thread) -> usize) -> usize {
        if self.is_busy() {
            die(format_args!("a signal handler has interrupted malloc, and called it again"));
        }
        self.is_busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: the stack and the `Thread` are this thread's, and it was not using them.
        let result = unsafe {
            machine::on_stack(
                Address::of(self),
                #[inline(always)]
                || work(&mut *self.thread.get()),
            )
        };
        compiler_fence(SeqCst);
        self.is_busy.store(false, Relaxed);
        compiler_fence(SeqCst);
        if self.deferred.load(Relaxed) != 0 {
            mask::unblock(self.deferred.swap(0, Relaxed));
        }
        result
    }

    /// The same, for work that is rare and has no result.
    #[inline(never)]
    pub fn visit(&self, work: &mut dyn FnMut(&mut Thread)) {
        self.enter(|thread| {
            work(thread);
            0
        });
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    pub fn signal_stack(&self) -> Span {
        Span::at(Address::of(self) - OWN_STACK - SIGNAL_STACK, SIGNAL_STACK)
    }

    /// Gives up the work that a fault has interrupted. It touches the program's memory only while it
    /// holds no lock.
    pub fn abandon(&self) {
        self.is_busy.store(false, Relaxed);
    }

    /// Has the thread unblock `signal` when it leaves the checker.
    pub fn defer(&self, signal: i32) {
        self.deferred.fetch_or(mask::bit(signal), Relaxed);
    }

    /// Counts a block of the calling thread's.
    #[inline(always)]
    pub fn count(&self, size: usize) {
        for (count, more) in self.allocated.iter().zip([1, size as u64]) {
            count.store(count.load(Relaxed).wrapping_add(more), Relaxed);
        }
    }

    /// In the child of a `fork`, another thread may have been in the middle of its work.
    fn take_from_the_dead(&self, heir: i32) -> bool {
        let owner = self.owner.load(Relaxed);
        Pid::from_raw(owner).is_some_and(|owner| !system::is_alive(owner))
            && !self.is_busy()
            && self.owner.compare_exchange(owner, heir, AcqRel, Relaxed).is_ok()
    }
}

fn follow(link: &AtomicPtr<Local>) -> Option<&'static Local> {
    // SAFETY: it is null or a `Local`, and those are never unmapped.
    unsafe { link.load(Acquire).as_ref() }
}

/// All that the process has allocated.
pub fn allocated() -> Amount {
    let all = || iter::successors(follow(&NEWEST), |local| follow(&local.older));
    let sum = |which: usize| all().map(|local| local.allocated[which].load(Relaxed)).sum();
    Amount { blocks: sum(0), bytes: sum(1) }
}

/// Notes that the calling thread is a new process's only one.
pub fn own_process() {
    PROCESS.store(getpid().as_raw_pid(), Relaxed);
    Local::current().owner.store(gettid().as_raw_pid(), Relaxed);
}

/// Notes that the process has had its last scan.
pub fn disown_process() {
    PROCESS.store(-1, Relaxed);
}

/// Whether the checker runs in this process.
pub fn has_started() -> bool {
    PROCESS.load(Relaxed) != 0
}

/// False in a child that shares its parent's memory, or was made behind libc's back.
pub fn is_own_process() -> bool {
    has_started() && PROCESS.load(Relaxed) == getpid().as_raw_pid()
}

#[cold]
#[inline(never)]
fn attach() -> &'static Local {
    let blocked = mask::block(u64::MAX);
    let local = Local::existing().unwrap_or_else(|| {
        // What a child of `vfork` leaves in the thread's variables must never pass for dead.
        let owner = if is_own_process() { gettid().as_raw_pid() } else { 0 };
        let local = inherit(owner).unwrap_or_else(|| make(owner));
        // SAFETY: no other thread has it, and the word is the calling thread's.
        unsafe {
            let witness = &mut (*local.thread.get()).witness;
            witness.number = u16::try_from(THREADS.fetch_add(1, Relaxed) + 1).unwrap_or(u16::MAX);
            witness.tracer.reset();
            let word: *mut *const Local = tls_address!("clearheap_check_local");
            word.write_volatile(local);
        }
        offer_signal_stack(local.signal_stack().start);
        local
    });
    mask::set(blocked);
    local
}

fn inherit(heir: i32) -> Option<&'static Local> {
    (0..TRIES).find_map(|_| {
        let local = follow(&CURSOR).or_else(|| follow(&NEWEST))?;
        CURSOR.store(local.older.load(Relaxed), Release);
        local.take_from_the_dead(heir).then_some(local)
    })
}

fn make(owner: i32) -> &'static Local {
    let Some(memory) = units::map(SIGNAL_STACK + OWN_STACK + size_of::<Local>(), UNIT) else {
        die(format_args!("there is no memory left to check another thread"))
    };
    let place = (memory.start + SIGNAL_STACK + OWN_STACK).as_ptr::<Local>();
    // SAFETY: the memory is new, zeroed and aligned, and is never unmapped.
    let local = unsafe { &*place };
    local.owner.store(owner, Relaxed);
    let _ = NEWEST.fetch_update(Release, Acquire, |newest| {
        local.older.store(newest, Relaxed);
        Some(place)
    });
    local
}

/// Without one, a thread that has overflowed its stack could not say so.
fn offer_signal_stack(start: Address) {
    let new = libc::stack_t { ss_sp: start.as_ptr(), ss_flags: 0, ss_size: SIGNAL_STACK };
    let mut old = new;
    // SAFETY: the memory is this thread's for as long as it lives.
    keeping_errno(|| unsafe {
        if libc::sigaltstack(ptr::null(), &raw mut old) == 0 && old.ss_flags == libc::SS_DISABLE {
            libc::sigaltstack(&raw const new, null_mut());
        }
    });
}
