//! `clearheap explain`: tells the command of each call, and waits until it has been printed.
//!
//! Threads take turns, so that each call is one story. Nothing here uses the heap, which therefore
//! does just what it would under `clearheap run`.

use core::ffi::{CStr, c_int, c_void};
use core::mem;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use clearheap_alloc::Fit;
use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::os::System;
use clearheap_alloc::os::lock::RawLock;
use clearheap_alloc::process::{Environment, ProcessHeap};
use clearheap_alloc::setting::Setting;
use clearheap_alloc::walk::{OwnMemory, Walk};
use clearheap_malloc::{Entry, Malloc, tuning};
use clearheap_wire::{Call, Note, Window};

use crate::base::Own;
use crate::unwind::Registers;
use crate::witness::Witness;
use crate::{link, modules, setup, system};

/// Enough to get from libc's depths, or a container's, to the program's own line.
const MAX_FRAMES: usize = 48;

static CALLS: AtomicU64 = AtomicU64::new(0);
static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
static TURNS: AtomicPtr<Turns> = AtomicPtr::new(null_mut());

/// All zeroes at first and after `fork`: a child waits for no thread, and is new to the command.
struct Turns {
    lock: RawLock,
    /// The thread that holds the lock.
    holder: AtomicUsize,
    /// Whether the command has been told how the heap stands.
    is_known: AtomicBool,
}

/// The heap, with the calls in the setup's window told.
pub struct Explained;

impl Malloc for Explained {
    type Heap = Own;

    /// A process that never allocates is known to have been reached.
    fn start() {
        link::with_thread(|_| ());
    }

    fn namesake(name: &CStr) -> Option<NonNull<c_void>> {
        extern "C" fn malloc_trim(pad: usize) -> c_int {
            tune("malloc_trim", || tuning::malloc_trim::<Own>(pad))
        }
        extern "C" fn mallopt(number: c_int, value: c_int) -> c_int {
            tune("mallopt", || tuning::mallopt::<Own>(number, value))
        }
        // The others print, and must not wait for a stream's lock while they have the turn.
        NonNull::new(match name.to_bytes() {
            b"malloc_trim" => malloc_trim as *mut c_void,
            b"mallopt" => mallopt as *mut c_void,
            _ => null_mut(),
        })
    }

    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        let call = Call { request: Some(size), align, ..call_to(entry.name()) };
        in_turn(call, || <Own as Malloc>::allocate(entry, size, align))
    }

    fn allocate_zeroed(size: usize) -> Option<Block> {
        let call = Call { request: Some(size), ..call_to(Entry::Calloc.name()) };
        in_turn(call, || <Own as Malloc>::allocate_zeroed(size))
    }

    unsafe fn reallocate(block: Block, size: usize) -> Option<Block> {
        let (given, request) = (Some(block), Some(size));
        let call = Call { given, request, ..call_to(Entry::Realloc.name()) };
        // SAFETY: the caller's promise.
        in_turn(call, || unsafe { <Own as Malloc>::reallocate(block, size) })
    }

    /// libc frees null so often that telling it would bury the rest.
    unsafe fn free(entry: Entry, address: Address) {
        let given @ Some(_) = Block::at(address) else { return };
        modules::notice_free(address);
        in_turn(Call { given, ..call_to(entry.name()) }, || {
            // SAFETY: the caller's promise.
            unsafe { <Own as Malloc>::free(entry, address) };
            None
        });
    }
}

fn call_to(function: &str) -> Call<'_> {
    Call { number: 0, function, given: None, request: None, align: ALIGN, fit: None }
}

fn tune(function: &str, work: impl FnOnce() -> c_int) -> c_int {
    let mut result = 0;
    in_turn(call_to(function), || {
        result = work();
        None
    });
    result
}

/// Does `work` in the calling thread's turn, and tells of it if it is in the window.
fn in_turn(call: Call, work: impl FnOnce() -> Option<Block>) -> Option<Block> {
    // SAFETY: it has no preconditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    // A signal handler's call, in the middle of another, becomes a part of that one.
    let Some(turns) = Turns::get().filter(|turns| turns.holder.load(Relaxed) != thread) else {
        return work();
    };
    turns.lock.acquire();
    turns.holder.store(thread, Relaxed);
    let told = count_call().map(|number| (number, NoSignals::new()));
    if let Some((number, _)) = told {
        turns.announce(Call { number, ..call });
    }
    let block = work();
    if told.is_some() {
        Witness::tell(Note::Returned(block));
        wait_until_printed();
    }
    turns.holder.store(0, Relaxed);
    // SAFETY: it was acquired above.
    unsafe { turns.lock.release() };
    block
}

/// The call's number, if it is to be told.
fn count_call() -> Option<u64> {
    let Window { skip, limit } = setup::get()?.window;
    let number = CALLS.fetch_add(1, Relaxed) + 1;
    if number <= skip || HAS_STOPPED.load(Relaxed) {
        return None;
    }
    if number - skip > limit {
        Witness::tell(Note::Stopped);
        wait_until_printed();
        stop();
        return None;
    }
    Some(number)
}

/// Holds signals back while it lives. A told call takes so long that a handler would nearly always
/// interrupt one, and then could not be told itself.
struct NoSignals(libc::sigset_t);

impl NoSignals {
    fn new() -> Self {
        // SAFETY: zeroes are a valid set, and both sets are writable.
        unsafe {
            let (mut held, mut old) = mem::zeroed();
            libc::sigfillset(&raw mut held);
            // The kernel would kill for these without calling the program's handler.
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGSYS] {
                libc::sigdelset(&raw mut held, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const held, &raw mut old);
            Self(old)
        }
    }
}

impl Drop for NoSignals {
    fn drop(&mut self) {
        // SAFETY: the set came from the same function.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
    }
}

impl Turns {
    /// `None` once there is no more to tell.
    fn get() -> Option<&'static Self> {
        if HAS_STOPPED.load(Relaxed) {
            return None;
        }
        if TURNS.load(Acquire).is_null() {
            // This is the first call, so there is no other thread.
            let memory = system::map_for_this_process(size_of::<Self>()).ok()?;
            TURNS.store(memory.start.as_ptr(), Release);
        }
        // SAFETY: it is mapped for good, and zeroes are a valid value.
        unsafe { TURNS.load(Acquire).as_ref() }
    }

    fn announce(&self, call: Call) {
        // The first call may come before the library's constructor has read the settings.
        Own::configure(Environment::current());
        if !self.is_known.swap(true, Relaxed) {
            retell_heap();
        }
        tell_stack();
        let fit = Own::HEAP.setting(Setting::Fit).and_then(|fit| Fit::ALL.get(fit).copied());
        Witness::tell(Note::Call(Call { fit, ..call }));
    }
}

/// Tells how the heap stands, and has every step told from then on.
fn retell_heap() {
    let heap = Own::HEAP;
    heap.lock_all();
    // SAFETY: the turn keeps other threads out of their tcaches, and the locks out of the rest.
    // The break is only asked for.
    let (memory, program_break) = unsafe { (OwnMemory::new(), heap.system().move_break(0)) };
    let recall = |step, thread| Witness::tell(Note::Recalled(step, thread as u32));
    let walk = Walk::new(&memory, Address::of(heap));
    if let Err(damage) = walk.retell(program_break.unwrap_or_default(), recall) {
        Witness::tell(Note::Damaged(damage.at));
    }
    Witness::watch(true);
    // SAFETY: they were taken above.
    unsafe { heap.unlock_all() };
}

fn tell_stack() {
    link::with_thread(|thread| {
        let stack = thread.unwinder.capture(&Registers::here()).without_probe().addresses;
        let mut frames = [None; MAX_FRAMES];
        frames.iter_mut().zip(stack).for_each(|(frame, &address)| *frame = Some(address));
        thread.announce_modules();
        for address in frames.into_iter().flatten() {
            Note::Frame(address).encode(|message| thread.send(message));
        }
    });
}

/// What the program prints next must come after the words for its call.
fn wait_until_printed() {
    if link::with_thread(link::Thread::wait_until_heard) == Some(false) {
        stop();
    }
}

fn stop() {
    HAS_STOPPED.store(true, Relaxed);
    Witness::watch(false);
}
