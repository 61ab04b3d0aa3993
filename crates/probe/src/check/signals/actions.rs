//! The program's signal actions. The kernel has the checker's one handler in place of each of the
//! program's, and of each default that ends the process. The program is shown its own.

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use clearheap_alloc::os::keeping_errno;
use clearheap_wire::check::SCAN_SIGNAL;
use libc::{SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};

use super::deliver;
use crate::check::local;
use crate::check::mask::{STOP_SIGNAL, bit};

const SIGNALS: usize = 64;

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The handler, flags and mask of each signal whose action is wrapped.
static RECORDED: [(AtomicUsize, AtomicU64, AtomicU64); SIGNALS + 1] =
    [const { (AtomicUsize::new(0), AtomicU64::new(0), AtomicU64::new(0)) }; _];
/// How libc has handlers return, which unwinders know: its flag, and its routine.
static RESTORER: (AtomicU64, AtomicUsize) = (AtomicU64::new(0), AtomicUsize::new(0));

unsafe extern "C" {
    /// libc's `sigaction`, by a name that the probe does not export.
    pub fn __sigaction(
        signal: c_int,
        new: *const libc::sigaction,
        old: *mut libc::sigaction,
    ) -> c_int;
}

/// Wraps the actions that the process has so far.
pub fn start() {
    // SAFETY: this sets an action to what it was, and zeroes are a valid one.
    unsafe {
        let mut action = core::mem::zeroed();
        __sigaction(SCAN_SIGNAL, ptr::null(), &raw mut action);
        __sigaction(SCAN_SIGNAL, &raw const action, ptr::null_mut());
    }
    let Action { flags, restorer, .. } = exchange(SCAN_SIGNAL, None).unwrap_or_default();
    RESTORER.0.store(flags & Action::SA_RESTORER, Relaxed);
    RESTORER.1.store(restorer, Relaxed);
    (1..=SIGNALS as c_int).for_each(adopt);
}

/// Wraps an action that was set behind the checker's back.
pub fn adopt(signal: c_int) {
    let action = exchange(signal, None).ok().filter(|action| !action.is_wrapped());
    if action.is_some_and(|action| action.needs_wrapping(signal)) {
        let _ = change(signal, action);
    }
}

/// Does the work of `rt_sigaction`. An error is the kernel's number for it.
pub fn change(signal: c_int, new: Option<Action>) -> Result<Action, c_int> {
    let slot = RECORDED.get(signal as usize).ok_or(libc::EINVAL)?;
    let previous = recorded(signal);
    // A child of `vfork` shares the records, but has actions of its own.
    let new = new.map(|new| {
        match !new.is_wrapped() && new.needs_wrapping(signal) && local::is_own_process() {
            true => {
                slot.0.store(new.handler, Relaxed);
                slot.1.store(new.flags, Relaxed);
                slot.2.store(new.mask, Relaxed);
                new.wrapped()
            }
            false => new,
        }
    });
    let old = exchange(signal, new)?;
    Ok(if old.is_wrapped() { Action { restorer: old.restorer, ..previous } } else { old })
}

/// The program's action for a signal whose action is wrapped.
pub fn recorded(signal: c_int) -> Action {
    let (handler, flags, mask) = &RECORDED[signal as usize];
    let (handler, flags, mask) = (handler.load(Relaxed), flags.load(Relaxed), mask.load(Relaxed));
    Action { handler, flags, restorer: RESTORER.1.load(Relaxed), mask }
}

/// The same, for a signal that goes to the program now. An action for one use is used up.
pub fn take(signal: c_int) -> Action {
    let action = recorded(signal);
    if action.flags & flag(SA_RESETHAND) != 0 {
        let _ = change(signal, Some(Action { handler: SIG_DFL, ..action }));
    }
    action
}

/// Gives a signal its true default.
pub fn reset(signal: c_int) {
    let _ = exchange(signal, Some(Action::default()));
}

fn flag(flag: c_int) -> u64 {
    (flag as u32).into()
}

impl Action {
    const SA_RESTORER: u64 = 0x0400_0000;

    pub fn is_wrapped(&self) -> bool {
        self.handler == deliver as *const () as usize
    }

    /// Changes what libc's `sigaction` has made of this wrapped action to the program's own.
    pub fn show_in(&self, action: &mut libc::sigaction) {
        if action.sa_sigaction == deliver as *const () as usize {
            (action.sa_sigaction, action.sa_flags) = (self.handler, self.flags as c_int);
            // SAFETY: libc's set starts with the kernel's.
            unsafe { (&raw mut action.sa_mask).cast::<u64>().write(self.mask) };
        }
    }

    fn needs_wrapping(&self, signal: c_int) -> bool {
        use libc::{
            SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
        };
        let is_harmless = matches!(signal, SIGCHLD | SIGCONT | SIGURG | SIGWINCH)
            || matches!(signal, SIGKILL | SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU);
        match self.handler {
            SIG_IGN => false,
            // Programs look for a real-time signal that has no handler, also with raw calls.
            SIG_DFL => {
                (1..32).contains(&signal) && !is_harmless
                    || [STOP_SIGNAL, SCAN_SIGNAL].contains(&signal)
            }
            _ => true,
        }
    }

    fn wrapped(self) -> Self {
        let own = match self.handler {
            SIG_DFL => Self {
                handler: SIG_DFL,
                flags: flag(SA_ONSTACK | SA_RESTART) | RESTORER.0.load(Relaxed),
                restorer: RESTORER.1.load(Relaxed),
                mask: !bit(STOP_SIGNAL),
            },
            _ => self,
        };
        // A signal that is deferred, or is the translator's own, must not use the action up.
        let flags = own.flags & !flag(SA_RESETHAND) | flag(SA_SIGINFO);
        Self { handler: deliver as *const () as usize, flags, ..own }
    }
}

fn exchange(signal: c_int, new: Option<Action>) -> Result<Action, c_int> {
    let mut old = Action::default();
    let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the pointers are valid or null, and a handler is the program's choice or `deliver`.
    keeping_errno(|| unsafe {
        match libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, 8_usize) {
            0 => Ok(old),
            _ => Err(*libc::__errno_location()),
        }
    })
}
