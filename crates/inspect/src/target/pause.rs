//! Holds every thread of a process still.
//!
//! The threads are stopped with `PTRACE_INTERRUPT`, never with a signal. Such a stop ends with the
//! tracer, so the process runs on however we end, even by SIGKILL. The tracer is a thread of its
//! own, whose exit also releases a thread that was too deep in the kernel to stop in time.

use std::collections::HashSet;
use std::io;
use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use object::elf::{NT_ARM_TLS, NT_PRSTATUS, NoteType};

use super::process::Task;
use super::{Machine, Thread};
use crate::address::Span;

/// How long to wait for threads in uninterruptible sleep. They cannot return to the program
/// without stopping first, so all that is lost is their registers.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(10);
/// How often a thread in the allocator's library may run on, in the hope that it leaves.
const NUDGES: usize = 64;

/// The process runs again when this is dropped.
pub(super) struct Pause {
    tracer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Pause {
    /// A thread that is stopped in `allocator_code` may have left the heap half changed.
    pub fn begin(
        pid: u32,
        machine: Machine,
        allocator_code: Vec<Span>,
    ) -> io::Result<(Self, Vec<Thread>)> {
        mask_suspend(libc::SIG_BLOCK);
        let (report, stopped) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let tracer = thread::spawn(move || {
            let mut tracees = Vec::new();
            let threads = stop_all(pid, &mut tracees).map(|()| {
                leave_allocator(&mut tracees, machine, &allocator_code);
                tracees.iter().filter_map(|tracee| tracee.thread(machine)).collect()
            });
            if report.send(threads).is_ok() {
                let _ = released.recv();
            }
        });
        let pause = Self { tracer: Some((release, tracer)) };
        Ok((pause, stopped.recv().map_err(io::Error::other)??))
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some((release, tracer)) = self.tracer.take() {
            drop(release);
            let _ = tracer.join();
        }
        mask_suspend(libc::SIG_UNBLOCK);
    }
}

/// Ctrl-Z must wait, or it would leave the process stopped for as long as we are.
fn mask_suspend(how: libc::c_int) {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other two read it.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGTSTP);
        libc::pthread_sigmask(how, signals.as_ptr(), std::ptr::null_mut());
    }
}

/// Repeats until no thread has started meanwhile.
fn stop_all(pid: u32, tracees: &mut Vec<Tracee>) -> io::Result<()> {
    let mut seen = HashSet::new();
    loop {
        let mut tasks = Task::all(pid)?;
        tasks.retain(|&(task, _)| seen.insert(task));
        if tasks.is_empty() {
            return Ok(());
        }
        let known = tracees.len();
        for (task, sleeps) in tasks {
            match request(libc::PTRACE_SEIZE, task, 0) {
                Ok(()) => tracees.push(Tracee::interrupt(task, sleeps)),
                Err(_) if task.sleeps().is_none() => {}
                Err(error) => return Err(error),
            }
        }
        wait_for(&mut tracees[known..]);
    }
}

fn leave_allocator(tracees: &mut [Tracee], machine: Machine, code: &[Span]) {
    let is_inside = |tracee: &Tracee| {
        let pc = tracee.thread(machine).and_then(|thread| thread.program_counter);
        pc.is_some_and(|pc| code.iter().any(|span| span.contains(pc)))
    };
    for _ in 0..NUDGES {
        let mut busy: Vec<_> =
            tracees.iter_mut().filter(|tracee| !tracee.sleeps && is_inside(tracee)).collect();
        if busy.is_empty() {
            return;
        }
        busy.retain(|tracee| request(libc::PTRACE_CONT, tracee.task, 0).is_ok());
        thread::sleep(POLL);
        for tracee in busy {
            tracee.sleeps = tracee.task.sleeps() != Some(false);
            tracee.ask_to_stop();
        }
        wait_for(tracees);
    }
}

fn wait_for(tracees: &mut [Tracee]) {
    let deadline = Instant::now() + PATIENCE;
    for tracee in tracees {
        while tracee.state == State::Stopping {
            tracee.poll();
            if tracee.state == State::Stopping && Instant::now() > deadline {
                tracee.state = State::Stuck;
            } else if tracee.state == State::Stopping {
                thread::sleep(POLL);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Stopping,
    Stopped,
    Stuck,
    Gone,
}

struct Tracee {
    task: Task,
    state: State,
    /// It was waiting in a system call, so letting it run on would get it nowhere.
    sleeps: bool,
}

impl Tracee {
    fn interrupt(task: Task, sleeps: bool) -> Self {
        let mut tracee = Self { task, state: State::Stopping, sleeps };
        tracee.ask_to_stop();
        tracee
    }

    fn ask_to_stop(&mut self) {
        // If it has just died, `poll` finds out.
        let _ = request(libc::PTRACE_INTERRUPT, self.task, 0);
        self.state = State::Stopping;
    }

    fn poll(&mut self) {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        let changed = unsafe {
            libc::waitpid(self.task.id as i32, &mut status, libc::__WALL | libc::WNOHANG)
        };
        match changed {
            0 => {}
            _ if changed < 0 || !libc::WIFSTOPPED(status) => self.state = State::Gone,
            _ if status >> 16 == libc::PTRACE_EVENT_STOP => {
                // Job control stopped it, and only job control may let it run.
                self.sleeps |= libc::WSTOPSIG(status) != libc::SIGTRAP;
                self.state = State::Stopped;
            }
            // A signal came first. Held back, it would be lost if we were killed.
            _ => {
                self.ask_to_stop();
                let _ = request(libc::PTRACE_CONT, self.task, libc::WSTOPSIG(status));
            }
        }
    }

    fn thread(&self, machine: Machine) -> Option<Thread> {
        let mut thread = Thread::new(machine, self.task.id, &self.register_set(NT_PRSTATUS));
        if machine == Machine::Aarch64 {
            thread.set_arm_tls(&self.register_set(NT_ARM_TLS));
        }
        (self.state != State::Gone).then_some(thread)
    }

    /// Empty unless the thread is stopped.
    fn register_set(&self, set: NoteType) -> Vec<u8> {
        let mut bytes = vec![0u8; 512];
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel writes at most `iov_len` bytes to `bytes`, and their number to `vector`.
        let result = unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, self.task.id, set.0 as usize, &raw mut vector)
        };
        bytes.truncate(if result == 0 { vector.iov_len } else { 0 });
        bytes
    }
}

impl Drop for Tracee {
    /// The tracer's exit would do this too, but only after a join has returned.
    fn drop(&mut self) {
        let _ = request(libc::PTRACE_DETACH, self.task, 0);
    }
}

/// Makes one of the ptrace requests whose only argument is a signal.
fn request(request: libc::c_uint, task: Task, signal: libc::c_int) -> io::Result<()> {
    // SAFETY: none of these requests reads or writes our memory.
    let result = unsafe { libc::ptrace(request, task.id, 0usize, signal as usize) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
