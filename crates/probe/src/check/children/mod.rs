//! The programs that this one executes. Each gets the variables that load the checker, and is
//! announced, so that the command can name one that it never hears from.

pub mod exports;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::Address;
use clearheap_alloc::os::keeping_errno;
use clearheap_wire::check::{Exec, ExecFailed, Finding};
use libc::pid_t;
use rustix::process::getpid;

use super::environment::{self, Variables, environ};
use super::local::{Local, Thread};
use super::machine::natively;
use super::next::Strings;
use super::send::sender;
use super::threads;
use crate::system::is_readable;

static FOLLOWS: AtomicBool = AtomicBool::new(false);

/// Runs before the program does.
pub(super) fn start() {
    // SAFETY: the process has one thread, which is not using its environment.
    unsafe {
        FOLLOWS.store(Variables::of(environ).values("CLEARHEAP_NO_CHILDREN").count() == 0, Relaxed);
        environment::hide_restored();
    }
}

/// Calls `exec`, which returns only if it fails.
///
/// # Safety
/// The pointers are as `execve` wants them, or unreadable.
unsafe fn execute(
    program: *const c_char,
    variables: Strings,
    exec: impl FnOnce(Strings) -> c_int,
) -> c_int {
    let pid = getpid().as_raw_pid();
    // SAFETY: the caller's promise.
    let result = unsafe {
        announce(pid, program);
        exec(restore(variables))
    };
    in_checker(&mut |_| sender().send(&Finding::ExecFailed(ExecFailed { pid: pid as u32 })));
    result
}

/// Calls `spawn`, which is like `posix_spawn` in its result and in how it tells the child's id.
///
/// # Safety
/// As for [`execute`].
unsafe fn spawn(
    child: Option<&mut pid_t>,
    program: *const c_char,
    variables: Strings,
    spawn: impl FnOnce(&mut pid_t, Strings) -> c_int,
) -> c_int {
    let mut unwanted = 0;
    let child = child.unwrap_or(&mut unwanted);
    // SAFETY: the caller's promise.
    let error = spawn(child, unsafe { restore(variables) });
    if error == 0 {
        // SAFETY: the caller's promise.
        unsafe { announce(*child, program) };
    }
    error
}

/// Whether a shell that libc starts would go unchecked.
fn loses_shell() -> bool {
    // SAFETY: libc is about to read the same array.
    FOLLOWS.load(Relaxed) && unsafe { Variables::of(environ) }.lack_checker()
}

/// Runs `work`, which starts a shell with `environ`, when that [would lose it](loses_shell).
fn with_shell<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the array is libc's, and no other thread sees the one that stands in for it.
    unsafe {
        let own = environ;
        // Another thread's `setenv` would be undone.
        let restored = if threads::is_alone() { restore(own) } else { own };
        if restored == own {
            announce(0, c"/bin/sh".as_ptr());
            return work();
        }
        environ = restored;
        let result = work();
        environ = own;
        result
    }
}

/// `variables`, or if they lack the checker's, a copy that lasts until the thread's next.
unsafe fn restore(variables: Strings) -> Strings {
    let mut restored = None;
    // The kernel would refuse a wild pointer, and the program go on.
    if variables.is_null() || is_readable(Address::of(variables)) {
        // SAFETY: the caller's promise.
        let variables = unsafe { Variables::of(variables) };
        in_checker(&mut |thread| restored = thread.environment.of(variables));
    }
    restored.unwrap_or(variables)
}

unsafe fn announce(pid: pid_t, program: *const c_char) {
    in_checker(&mut |_| {
        let is_text = is_readable(Address::of(program));
        // SAFETY: the caller's promise.
        let path = if is_text { unsafe { CStr::from_ptr(program) }.to_bytes() } else { &[] };
        let program = &path[path.len().saturating_sub(Exec::MAX_PROGRAM)..];
        let mut sender = sender();
        sender.send_counts();
        sender.send(&Finding::Exec(Exec { pid: pid as u32, program }));
    });
}

/// Does nothing unless children are followed.
fn in_checker(work: &mut dyn FnMut(&mut Thread)) {
    if FOLLOWS.load(Relaxed) {
        keeping_errno(|| {
            natively(|| {
                Local::current().visit(work);
                0
            })
        });
    }
}
