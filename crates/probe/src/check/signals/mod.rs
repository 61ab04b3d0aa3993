//! The checker's one signal handler. It keeps signals out of the checker, runs the program's
//! handlers, and reports a signal that is about to kill the process.

pub(super) mod actions;
mod crash;
pub mod exports;

use core::ffi::c_int;
use core::mem::transmute;

use clearheap_alloc::os::keeping_errno;
use clearheap_wire::check::{Occasion, SCAN_SIGNAL};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, ucontext_t};
use rustix::process::getpid;
use rustix::thread::gettid;

pub(super) use self::actions::start;
use super::local::{self, Local};
use super::mask::{self, STOP_SIGNAL};
use super::{machine, scan};

/// The program's handler may never return, or unwind through this, which has nothing to drop. With
/// the ABI `C-unwind` the compiler would abort in that case.
extern "C" fn deliver(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the kernel passes both, and they are not used while the program's handler runs.
    let (details, interrupted) = unsafe { (&mut *info, &mut *context) };
    // One that was sent comes with a code of 0 or less.
    let is_fault = details.si_code > 0
        && matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS);
    #[cfg(target_arch = "x86_64")]
    if is_fault && clearheap_translate::recover(interrupted) {
        return;
    }
    if let Some(local) = Local::existing().filter(|local| local.is_busy()) {
        if !is_fault {
            return defer(local, details, interrupted);
        }
        local.abandon();
        return die(details, interrupted, is_fault);
    }
    if signal == STOP_SIGNAL && scan::stop::obey(details, interrupted) {
        return;
    }

    let handler = actions::take(signal).handler;
    if handler == libc::SIG_DFL && signal == SCAN_SIGNAL {
        return keeping_errno(|| scan_on_request(interrupted));
    }
    #[cfg(target_arch = "x86_64")]
    if super::settings::get().shadow.is_some() {
        // SAFETY: these are the kernel's arguments, and the program gave the handler for them.
        return unsafe {
            let interruption = clearheap_translate::Interruption::show(details, interrupted);
            match handler {
                libc::SIG_DFL => die(details, interrupted, is_fault),
                _ => interruption.handle(handler, info, context),
            }
        };
    }
    type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);
    // SAFETY: a handler takes these arguments, or the first of them. The default is null.
    match unsafe { transmute::<usize, Option<Handler>>(handler) } {
        Some(handler) => handler(signal, info, context),
        None => die(details, interrupted, is_fault),
    }
}

/// Sends the signal again, to come when the thread has left the checker.
fn defer(local: &Local, info: &siginfo_t, context: &mut ucontext_t) {
    let signal = info.si_signo;
    mask::block(mask::bit(signal));
    *blocked_after(context) |= mask::bit(signal);
    local.defer(signal);
    send_again(info);
}

fn blocked_after(context: &mut ucontext_t) -> &mut u64 {
    // SAFETY: libc's set starts with the kernel's.
    unsafe { &mut *(&raw mut context.uc_sigmask).cast() }
}

fn send_again(info: &siginfo_t) {
    let (process, thread) = (getpid().as_raw_pid(), gettid().as_raw_pid());
    // SAFETY: it only reads `info`. A thread may send itself any.
    keeping_errno(|| unsafe {
        libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, info.si_signo, info)
    });
}

fn scan_on_request(context: &mut ucontext_t) {
    if local::is_own_process() {
        // SAFETY: this is the handler that got `context`.
        let frame = unsafe { scan::stop::settle(context) };
        scan::scan(Occasion::Request, &frame, None);
    }
}

/// Reports the signal, and has it kill the process when the handler returns. A core file then shows
/// the thread as the signal found it.
fn die(info: &siginfo_t, context: &mut ucontext_t, is_fault: bool) {
    let signal = info.si_signo;
    mask::set(!mask::bit(STOP_SIGNAL));
    if local::is_own_process() {
        crash::report(info, context, is_fault);
        scan::scan(Occasion::Signal, &machine::interrupted(context), None);
    }
    actions::reset(signal);
    *blocked_after(context) = !mask::bit(signal);
    send_again(info);
}
