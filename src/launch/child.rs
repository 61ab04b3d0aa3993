//! Running a program as a child, while it looks to others as if it had this command's place.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{mem, ptr};

use libc::{c_int, sigset_t};
use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpid, getsid, set_child_subreaper,
    set_parent_process_death_signal, setrlimit, wait,
};
use rustix::stdio::{dup2_stdin, dup2_stdout};

use super::start_error;
use crate::error::{Context, Result, Status};

/// This process, made ready to be a parent: it holds its signals back, and adopts orphans.
pub struct Parent {
    signals: File,
    inherited_mask: sigset_t,
    inherited_sigchld: libc::sighandler_t,
    null: File,
}

/// The running program, and all that it starts.
pub struct Child {
    signals: File,
    pid: Pid,
    /// How the program itself ended.
    pub status: Option<ExitStatus>,
}

impl Parent {
    /// It must come before any thread starts and any file is opened.
    pub fn new() -> Result<Self> {
        Self::prepare().context("cannot prepare to start a program")
    }

    fn prepare() -> io::Result<Self> {
        // No file of ours may land on a standard stream that the caller has closed.
        let null = loop {
            let null = File::options().read(true).write(true).open("/dev/null")?;
            if null.as_raw_fd() > libc::STDERR_FILENO {
                break null;
            }
            let _ = null.into_raw_fd();
        };
        set_child_subreaper(Some(getpid()))?;

        // SAFETY: zeroes are a valid set, and the descriptor is new.
        unsafe {
            let (mut held, mut inherited_mask) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut held);
            // A shell knows that a job has stopped only if this process stops too.
            for stop in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
                libc::sigdelset(&mut held, stop);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &held, &mut inherited_mask);
            // Ignoring it would discard the program's status.
            let inherited_sigchld = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &held, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self {
                    signals: File::from_raw_fd(fd),
                    inherited_mask,
                    inherited_sigchld,
                    null,
                }),
            }
        }
    }

    /// Starts the program, and leaves standard input and output to it alone.
    pub fn spawn(self, command: &mut Command) -> Result<Child> {
        let Self { signals, inherited_mask, inherited_sigchld, null } = self;
        // SAFETY: all three calls are async-signal-safe, and restore what was there.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, inherited_sigchld);
                libc::sigprocmask(libc::SIG_SETMASK, &inherited_mask, ptr::null_mut());
                // The one signal that cannot be passed on.
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        let name = Path::new(command.get_program()).display().to_string();
        let child = command.spawn().map_err(|cause| start_error(name, &cause))?;
        // Otherwise the other end of a pipe would not see the program close it.
        dup2_stdin(&null).and_then(|()| dup2_stdout(&null)).context("cannot close a stream")?;
        Ok(Child { signals, pid: Pid::from_child(&child), status: None })
    }
}

impl Child {
    /// Passes signals on, and collects the dead. False once there is nobody left to wait for, or
    /// the program has ended and a signal says not to wait for its descendants.
    pub fn poll(&mut self) -> io::Result<bool> {
        let mut goes_on = true;
        while let Some(signal) = self.next_signal()? {
            let number = signal.ssi_signo as c_int;
            match self.status {
                _ if number == libc::SIGCHLD => goes_on &= self.reap()?,
                Some(_) => {
                    goes_on &= ![libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]
                        .contains(&number)
                }
                None if self.missed(&signal) => {
                    // SAFETY: the child has not been waited for, so the id is still its own.
                    unsafe { libc::kill(self.pid.as_raw_pid(), number) };
                }
                None => {}
            }
        }
        Ok(goes_on)
    }

    fn next_signal(&mut self) -> io::Result<Option<libc::signalfd_siginfo>> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        match self.signals.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            // SAFETY: the structure is all integers.
            result => result.map(|()| Some(unsafe { mem::transmute_copy(&bytes) })),
        }
    }

    /// Whether a signal was meant for the program, and has not reached it.
    fn missed(&self, signal: &libc::signalfd_siginfo) -> bool {
        if signal.ssi_code > 0 {
            // A terminal signals the whole group, but hangs up on the session's leader alone.
            return signal.ssi_signo as c_int == libc::SIGHUP && getsid(None) == Ok(getpid());
        }
        // The kernel names us as the sender when a write of ours fails.
        ![getpid(), self.pid].map(Pid::as_raw_pid).contains(&(signal.ssi_pid as i32))
    }

    /// Whether any child is left.
    fn reap(&mut self) -> io::Result<bool> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => {
                    self.status.get_or_insert(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_orphan)) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(cause) => return Err(cause.into()),
            }
        }
    }
}

/// Readable when [`Child::poll`] has work.
impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// Ends as the program did: returns its exit code, or dies of its signal.
pub fn end_like(program: ExitStatus) -> Status {
    let Some(signal) = program.signal() else {
        return Status::Program(program.code().unwrap_or_default() as u8);
    };
    // Ours would take the place of the program's core.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: zeroes are a valid set, and the process has nothing left to do.
    unsafe {
        let mut only = mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot be killed by its own signal.
    Status::Program(128 + signal as u8)
}
