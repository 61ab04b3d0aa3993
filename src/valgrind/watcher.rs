//! The process that listens to the checker, while the program has this command's place.
//!
//! Under valgrind the program keeps the id that its caller knows, which `pg_ctl` and Redis's tests
//! rely on, and a daemon is checked after its parent has returned. So the watcher is nobody's parent
//! and nobody's child. It ends when no checked process is left, since a caller may be reading its log
//! to the end.

use std::collections::HashMap;
use std::fs::{self, File};
use std::num::NonZeroU8;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, process, ptr};

use clearheap_report::collect::{Collector, End, Identity, Listener, RingId};
use clearheap_report::verdict::Judge;
use clearheap_report::verdict::valgrind::Memcheck;
use clearheap_wire::check::{Finding, Occasion};
use clearheap_wire::{Message, Setup, Timestamp};

use crate::error::{Context, Result};
use crate::launch::proc;
use crate::output;

/// How long a process may be without the probe, as it is during an `exec`.
const EXEC_TIME: Duration = Duration::from_millis(100);
/// How often `/proc` is asked.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

type Inner = Judge<Memcheck>;

/// The judge, and the processes that it may yet hear from.
struct Watcher {
    judge: Inner,
    /// Until it has ended.
    program: Option<u32>,
    /// Each with the time when it was last seen to have the probe.
    awaited: HashMap<u32, Instant>,
}

/// Starts the watcher for the program that this process is about to become.
pub fn start(setup: Setup, judge: Inner) -> Result<()> {
    const CANNOT: &str = "cannot start the process that writes the log";
    let collector = Collector::new(setup).context(CANNOT)?;
    let program = process::id();
    if detach().context(CANNOT)? {
        let mut watcher = Watcher { judge, program: Some(program), awaited: HashMap::new() };
        if let Err(cause) = watcher.run(collector) {
            output::error(format!("cannot follow the program: {cause}"));
        } else if let (verdict, mut reporter) = watcher.judge.finish()
            && verdict.processes.is_empty()
        {
            reporter.say(program, "No summary: the checker never started");
        }
        process::exit(0);
    }
    Ok(())
}

/// Forks twice, and returns true in the grandchild.
fn detach() -> io::Result<bool> {
    // SAFETY: this process has one thread, so its copies may do anything.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => match libc::fork() {
                -1 => libc::_exit(io::Error::last_os_error().raw_os_error().unwrap_or(1)),
                0 => {
                    // Ctrl-C is for the program, whose last words are yet to be written.
                    libc::setsid();
                    libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                    Ok(true)
                }
                _ => libc::_exit(0),
            },
            child => {
                let mut status = 0;
                libc::waitpid(child, ptr::from_mut(&mut status), 0);
                match libc::WEXITSTATUS(status) {
                    0 => Ok(false),
                    number => Err(io::Error::from_raw_os_error(number)),
                }
            }
        }
    }
}

/// Lets go of the inherited descriptors that `is_chosen`, or their other ends would not see the
/// program close them. Ours are told apart by being closed at `exec`.
fn release(null: &File, is_chosen: impl Fn(RawFd) -> bool) -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        let number = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some(number) = number.filter(|&number| is_chosen(number)) {
            // SAFETY: nothing in this process owns an inherited descriptor.
            unsafe {
                if libc::fcntl(number, libc::F_GETFD) == 0 {
                    libc::dup2(null.as_raw_fd(), number);
                }
            }
        }
    }
    Ok(())
}

impl Watcher {
    fn run(&mut self, mut collector: Collector<Self>) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        release(&null, |number| number != libc::STDERR_FILENO)?;
        // There is nothing to wait for but the collector's own socket.
        let (silent, _kept_open) = io::pipe()?;

        let (mut looked, mut has_stderr) = (Instant::now(), true);
        loop {
            collector.round(self)?;
            if let Some(cause) = self.judge.reporter().take_failure() {
                output::error(format!("cannot write the log: {cause}"));
            }
            if looked.elapsed() > LOOK_INTERVAL {
                self.look();
                looked = Instant::now();
            }
            if self.program.is_none() && self.awaited.is_empty() {
                return collector.finish(self);
            }
            if self.program.is_none() && has_stderr {
                release(&null, |number| number == libc::STDERR_FILENO)?;
                has_stderr = false;
            }
            collector.wait(silent.as_fd())?;
        }
    }

    /// Gives up on processes that have died without a word, or executed an unchecked program.
    fn look(&mut self) {
        self.program = self.program.filter(|&pid| proc::is_alive(pid));
        if self.program.is_none() {
            self.awaited.retain(|&pid, seen| {
                // The maps of a process that has changed its user cannot be read.
                if proc::has_probe(pid).unwrap_or(true) {
                    *seen = Instant::now();
                }
                proc::is_alive(pid) && seen.elapsed() < EXEC_TIME
            });
        }
    }
}

impl Listener for Watcher {
    type Process = (u32, <Inner as Listener>::Process);

    fn start(&mut self, identity: Identity) -> Self::Process {
        self.awaited.insert(identity.pid, Instant::now());
        (identity.pid, self.judge.start(identity))
    }

    fn hear(
        &mut self,
        process: &mut Self::Process,
        ring: RingId,
        time: Timestamp,
        message: Message,
    ) {
        let (pid, hearing) = process;
        self.judge.hear(hearing, ring, time, message);
        if let Some(Finding::Totals(totals)) = Finding::from_message(&message)
            && totals.occasion != Occasion::Request
        {
            // It waits to be heard, so its children are still its own, even those yet to speak.
            self.awaited.remove(pid);
            self.awaited
                .extend(proc::children(*pid).into_iter().map(|child| (child, Instant::now())));
            self.program = self.program.filter(|program| program != pid);
        }
    }

    fn exit_status(&self, (_, hearing): &Self::Process) -> Option<NonZeroU8> {
        self.judge.exit_status(hearing)
    }

    fn end(&mut self, (pid, hearing): Self::Process, end: End) {
        if end == End::Exited {
            self.awaited.remove(&pid);
        }
        self.judge.end(hearing, end);
    }
}
