//! Seats, and how a thread comes by one.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::{self, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence,
};

use clearheap_alloc::os::message::say;
use clearheap_alloc::{define_tls, read_tls, tls_address};
use clearheap_wire::{Message, RingHeader, Timestamp};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, read};
use rustix::process::{Pid, getpid, getppid};
use rustix::thread::gettid;

use super::writer::Writer;
use super::{Countdown, Thread, clock, socket};
use crate::{modules, system};

define_tls!("clearheap_probe_seat", NO_SEAT);

/// What a thread has before its first call. It is never written.
static NO_SEAT: Seat = Seat::new(State::Vacant);
/// What a thread has while it looks for a seat, in case a signal handler allocates meanwhile.
static SEEKING: Seat = Seat::new(State::Busy);

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(null_mut());
/// Set when the command cannot be reached. It holds for children too.
static GAVE_UP: AtomicBool = AtomicBool::new(false);

/// How many seats a new thread tries before it makes one. About one in this many is then a dead
/// thread's, however many threads there are.
const TRIES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    /// It has no `Thread`: it is new, or was wiped by `fork`.
    Vacant = 0,
    Ready,
    Busy,
    /// The command has stopped listening.
    Closed,
}

#[repr(C)]
pub struct Seat {
    pub countdown: Countdown,
    pub state: Cell<State>,
    owner: AtomicI32,
    older: AtomicPtr<Seat>,
    /// Null unless the seat has been made for a thread.
    thread: *mut Thread,
}

/// The mapping of such a seat.
#[repr(C)]
struct Place {
    seat: Seat,
    thread: Thread,
}

// SAFETY: other threads use only the atomics, until they have taken the seat from a dead owner.
unsafe impl Sync for Seat {}

/// All zeroes after `fork`, too.
struct Process {
    newest: AtomicPtr<Seat>,
    /// Where the search for a dead thread's seat goes on.
    cursor: AtomicPtr<Seat>,
    rings: AtomicUsize,
    birth: AtomicU64,
    first_ring: AtomicPtr<RingHeader>,
}

impl Seat {
    const fn new(state: State) -> Self {
        Self {
            countdown: Countdown::new(),
            state: Cell::new(state),
            owner: AtomicI32::new(0),
            older: AtomicPtr::new(null_mut()),
            thread: null_mut(),
        }
    }

    #[inline(always)]
    pub fn current<'call>() -> &'call Self {
        let seat: *const Self = read_tls!("clearheap_probe_seat");
        // SAFETY: the word always holds a seat, and seats are never unmapped. Without the hint,
        // `malloc` tests it for null.
        unsafe {
            core::hint::assert_unchecked(!seat.is_null());
            &*seat
        }
    }

    fn make_current(&'static self) {
        let word: *mut *const Self = tls_address!("clearheap_probe_seat");
        // SAFETY: the word is the calling thread's.
        unsafe { word.write_volatile(self) };
    }

    /// The seat is the calling thread's, and ready.
    #[inline(always)]
    pub fn while_busy<T>(&self, work: impl FnOnce(&mut Thread) -> T) -> T {
        self.state.set(State::Busy);
        compiler_fence(SeqCst);
        // SAFETY: a ready seat has a `Thread`, and `Busy` keeps signal handlers away from it.
        let thread = unsafe { &mut *self.thread };
        let result = work(thread);
        let is_closed = thread.writer.is_closed();
        compiler_fence(SeqCst);
        self.state.set(if is_closed { State::Closed } else { State::Ready });
        result
    }

    /// A ready seat for the thread that has this one.
    #[cold]
    #[inline(never)]
    pub fn make_ready(&self) -> Option<&'static Self> {
        match self.state.get() {
            State::Closed => self.countdown.stop(),
            State::Vacant if GAVE_UP.load(Relaxed) => {}
            State::Vacant => {
                SEEKING.make_current();
                let seat = Process::get().and_then(Process::seat_thread).inspect_err(fail).ok();
                seat.unwrap_or(&NO_SEAT).make_current();
                return seat;
            }
            State::Ready | State::Busy => {
                count_missed();
            }
        }
        None
    }

    fn take_from_the_dead(&self, heir: Pid) -> bool {
        let owner = self.owner.load(Relaxed);
        Pid::from_raw(owner).is_some_and(|owner| !system::is_alive(owner))
            && self.owner.compare_exchange(owner, heir.as_raw_pid(), AcqRel, Relaxed).is_ok()
    }
}

impl Process {
    fn get() -> Result<&'static Self, Errno> {
        if PROCESS.load(Acquire).is_null() {
            // This is the first call, so there is no other thread.
            PROCESS.store(system::map_for_this_process(size_of::<Self>())?.start.as_ptr(), Release);
        }
        // SAFETY: it is mapped for good, and zeroes are a valid value.
        Ok(unsafe { &*PROCESS.load(Acquire) })
    }

    fn seat_thread(&self) -> Result<&'static Seat, Errno> {
        let id = gettid();
        let seat = self.inherit_seat(id).map_or_else(|| self.new_seat(id), Ok)?;
        seat.while_busy(|thread| {
            thread.unwinder.reset();
            thread.memo.clear();
            thread.send(&Message::Thread { id: id.as_raw_pid() as u32 });
            seat.countdown.seed(clock::now().0 ^ (id.as_raw_pid() as u64) << 40);
        });
        Ok(seat)
    }

    fn inherit_seat(&self, heir: Pid) -> Option<&'static Seat> {
        (0..TRIES.min(self.rings.load(Relaxed))).find_map(|_| {
            // SAFETY: both are null or seats, which are never unmapped.
            let seat = unsafe {
                self.cursor.load(Acquire).as_ref().or(self.newest.load(Acquire).as_ref())
            }?;
            self.cursor.store(seat.older.load(Relaxed), Release);
            seat.take_from_the_dead(heir).then_some(seat)
        })
    }

    fn new_seat(&self, owner: Pid) -> Result<&'static Seat, Errno> {
        if !modules::can_find_objects() {
            return Err(Errno::NOSYS);
        }
        let number = self.rings.fetch_add(1, AcqRel);
        if number > 0 {
            clock::order_rings();
        }
        let writer =
            self.open_ring(number).inspect_err(|_| _ = self.rings.fetch_sub(1, Relaxed))?;
        let header = ptr::from_ref(writer.ring.header).cast_mut();
        let _ = self.first_ring.compare_exchange(null_mut(), header, Release, Relaxed);

        let place = system::map_for_this_process(size_of::<Place>())?.start.as_ptr::<Place>();
        // SAFETY: the memory is new, and zeroes are valid for all of it except the writer.
        let seat = unsafe {
            (&raw mut (*place).thread.writer).write(writer);
            (*place).seat.thread = &raw mut (*place).thread;
            &(*place).seat
        };
        seat.owner.store(owner.as_raw_pid(), Relaxed);
        let _ = self.newest.fetch_update(Release, Acquire, |newest| {
            seat.older.store(newest, Relaxed);
            Some(place.cast())
        });
        Ok(seat)
    }

    #[inline(never)]
    fn open_ring(&self, number: usize) -> Result<Writer, Errno> {
        let now = clock::now().0;
        let birth =
            Timestamp(self.birth.compare_exchange(0, now, Relaxed, Relaxed).err().unwrap_or(now));
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let file = open(c"/proc/self/cmdline", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let arguments =
            file.and_then(|file| read(file, &mut buffer)).map_or(&[][..], |(read, _)| read);
        let parent = Pid::as_raw(getppid()) as u32;
        Writer::open(number, &Message::Process { birth, parent, arguments })
    }
}

/// A thread that lacks a descriptor or memory tries again on its next call. A process that has no
/// ring at all can only say so itself.
fn fail(&cause: &Errno) {
    let is_counted = count_missed();
    if !is_counted {
        let (process, number) = (getpid().as_raw_pid(), cause.raw_os_error());
        let cause = match cause {
            socket::GONE => format_args!("the command cannot be reached"),
            Errno::NOSYS => format_args!("it needs glibc 2.35 or later"),
            Errno::FBIG => format_args!("`ulimit -f` leaves no room for a buffer"),
            _ => format_args!("its buffer cannot be made (error {number})"),
        };
        say(format_args!("process {process} is not followed: {cause}"));
    }
    if !is_counted || cause == socket::GONE {
        GAVE_UP.store(true, Relaxed);
    }
}

/// Counts a call that the command will not hear of. False if there is no ring to count it in.
pub fn count_missed() -> bool {
    // SAFETY: each pointer is null or leads to memory that stays mapped.
    let ring =
        unsafe { PROCESS.load(Acquire).as_ref().and_then(|p| p.first_ring.load(Acquire).as_ref()) };
    ring.map(|ring| ring.missed.fetch_add(1, Relaxed)).is_some()
}
