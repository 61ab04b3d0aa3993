//! Stops the other threads for a scan, with a signal. A thread in the checker stops as it leaves, so
//! none that is stopped holds a lock of the checker's.

use core::fmt::{self, Write};
use core::iter;
use core::mem::MaybeUninit;
use core::ops::ControlFlow::{Break, Continue};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::keeping_errno;
use clearheap_alloc::os::lock::Lock;
use libc::{siginfo_t, ucontext_t};
use rustix::fs::{Mode, OFlags, RawDir, open};
use rustix::process::getpid;
use rustix::thread::futex::{self, Flags, Timespec};
use rustix::thread::gettid;

use crate::check::local::Local;
use crate::check::mask::{self, STOP_SIGNAL};
use crate::check::memory::{Table, maps};
use crate::check::signals::actions;
use crate::check::{machine, threads};
use crate::unwind::Registers;

/// How long the scan sleeps before it looks at the threads that have not stopped.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
/// In pauses with no progress: how long it waits for a thread that is unlikely to stop, and for any.
const PATIENCE: [u32; 2] = [100, 4000];

/// The newest stopped thread, while the scan takes more.
static LIST: Lock<Option<Address>> = Lock::new(None);
static ARRIVALS: AtomicU32 = AtomicU32::new(0);
static RELEASES: AtomicU32 = AtomicU32::new(0);

/// A thread that stands still. It lies in that thread's stack.
pub struct Stopped {
    pub frame: Registers,
    /// Where `pthread_self` points.
    pub descriptor: Address,
    pub signal_stack: Span,
    id: i32,
    older: Address,
}

impl Stopped {
    pub fn caller(frame: Registers) -> Self {
        // SAFETY: it has no preconditions.
        let descriptor = Address(unsafe { libc::pthread_self() } as usize);
        let signal_stack = Local::existing().map_or(Span::EMPTY, Local::signal_stack);
        Self { frame, descriptor, signal_stack, id: gettid().as_raw_pid(), older: Address(0) }
    }
}

/// The frame that a signal has interrupted, with nothing stale left of the translator's.
///
/// # Safety
/// The caller is the native handler that got `context`.
pub unsafe fn settle(context: &mut ucontext_t) -> Registers {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise.
    unsafe {
        clearheap_translate::forget_stale_spills(context);
    }
    machine::interrupted(context)
}

/// Stands still until the scan is over. False if the signal is glibc's own, which is never queued.
pub fn obey(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    if info.si_code != libc::SI_QUEUE {
        return false;
    }
    mask::block(u64::MAX);
    // SAFETY: this runs in the handler.
    let mut stopped = Stopped::caller(unsafe { settle(context) });
    let mut list = LIST.lock();
    let Some(newest) = &mut *list else { return true };
    stopped.older = *newest;
    *newest = Address::of(&raw const stopped);
    let releases = RELEASES.load(Acquire);
    drop(list);

    ARRIVALS.fetch_add(1, Release);
    let _ = futex::wake(&ARRIVALS, Flags::PRIVATE, 1);
    while RELEASES.load(Acquire) == releases {
        let _ = futex::wait(&RELEASES, Flags::PRIVATE, releases, None);
    }
    true
}

/// All threads but the caller. They stay stopped unless it is [released](Self::release).
pub struct World {
    newest: Address,
    /// Whether a thread could not be stopped.
    pub has_runaway: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    New,
    Signalled,
    Done,
}

impl World {
    pub fn stop() -> Self {
        // glibc sets a handler of its own when it starts the first thread.
        actions::adopt(STOP_SIGNAL);
        *LIST.lock() = Some(Address(0));
        let mut world = Self { newest: Address(0), has_runaway: false };
        world.has_runaway |= world.gather().is_none();
        world.newest = LIST.lock().take().unwrap_or_default();
        world
    }

    /// Goes round until no thread is new or pending, for a running thread may start another.
    fn gather(&mut self) -> Option<()> {
        let mut threads = Table::<Progress>::EMPTY;
        let (own, mut pauses) = (gettid().as_raw_pid(), 0);
        loop {
            let arrivals = ARRIVALS.load(Acquire);
            self.newest = LIST.lock().unwrap_or_default();
            for stopped in self.threads() {
                *threads.entry(stopped.id as u64)? = Progress::Done;
            }
            let mut pending = 0;
            each_thread(|id| {
                if id == own {
                    return Some(());
                }
                let progress = threads.entry(id as u64)?;
                *progress = match *progress {
                    Progress::New if !signal(id) => Progress::Done,
                    Progress::Signalled if pauses > 0 => self.look_at(id, pauses),
                    Progress::Done => Progress::Done,
                    _ => Progress::Signalled,
                };
                pending += u32::from(*progress == Progress::Signalled);
                Some(())
            })?;
            if pending == 0 {
                return Some(());
            }
            pauses = if wait_for(arrivals, pending) { 0 } else { pauses + 1 };
        }
    }

    fn look_at(&mut self, id: i32, pauses: u32) -> Progress {
        let mut path = Path([0; _], 0);
        let _ = write!(path, "/proc/self/task/{id}/status");
        let blocks = core::ffi::CStr::from_bytes_until_nul(&path.0).ok().and_then(|path| {
            maps::each_line(path, |line| match line.strip_prefix(b"SigBlk:") {
                _ if line.starts_with(b"State:\tZ") => Break(None),
                Some(set) => {
                    let set = str::from_utf8(set.trim_ascii()).ok();
                    Break(set.and_then(|set| u64::from_str_radix(set, 16).ok()))
                }
                None => Continue(()),
            })?
            .break_value()?
        });
        // Without a status, it has ended.
        let Some(blocked) = blocks else { return Progress::Done };
        // One that glibc does not know of may be an emulator's.
        let is_foreign = threads::count().is_some_and(|count| count <= self.threads().count() + 1);
        let is_likely = blocked & mask::bit(STOP_SIGNAL) == 0 && !is_foreign;
        let is_hopeless = pauses >= PATIENCE[usize::from(is_likely)];
        self.has_runaway |= is_hopeless;
        if is_hopeless { Progress::Done } else { Progress::Signalled }
    }

    pub fn threads(&self) -> impl Iterator<Item = &Stopped> + Clone {
        // SAFETY: it is null, or lies in the frame of a thread that waits for the release.
        let at = |address: Address| unsafe { address.as_ptr::<Stopped>().as_ref() };
        iter::successors(at(self.newest), move |stopped| at(stopped.older))
    }

    pub fn release(self) {
        RELEASES.fetch_add(1, Release);
        let _ = futex::wake(&RELEASES, Flags::PRIVATE, i32::MAX as u32);
    }
}

/// False if a pause passes in which no more of the `pending` threads arrive.
fn wait_for(arrivals: u32, pending: u32) -> bool {
    loop {
        let now = ARRIVALS.load(Acquire);
        if now.wrapping_sub(arrivals) >= pending {
            return true;
        }
        if futex::wait(&ARRIVALS, Flags::PRIVATE, now, Some(&PAUSE))
            == Err(rustix::io::Errno::TIMEDOUT)
        {
            return false;
        }
    }
}

fn each_thread(mut visit: impl FnMut(i32) -> Option<()>) -> Option<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut folder = RawDir::new(open(c"/proc/self/task", flags, Mode::empty()).ok()?, &mut buffer);
    while let Some(entry) = folder.next() {
        let id = entry.ok()?.file_name().to_str().ok().and_then(|name| name.parse().ok());
        id.map_or(Some(()), &mut visit)?;
    }
    Some(())
}

/// False if the thread has ended.
fn signal(thread: i32) -> bool {
    // SAFETY: zeroes are a valid `siginfo_t`, and the call only reads it.
    keeping_errno(|| unsafe {
        let mut info: siginfo_t = core::mem::zeroed();
        (info.si_signo, info.si_code) = (STOP_SIGNAL, libc::SI_QUEUE);
        let process = getpid().as_raw_pid();
        libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, STOP_SIGNAL, &raw const info)
            == 0
            || *libc::__errno_location() != libc::ESRCH
    })
}

/// A short path, and its length. Zeroes follow it.
struct Path([u8; 48], usize);

impl Write for Path {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0[self.1..][..text.len()].copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}
