//! The ways in which a program ends itself. Each leads to a last scan.

use core::ffi::{c_int, c_long, c_void};
use core::mem::transmute;
use core::ptr::null_mut;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::weak;
use clearheap_wire::check::Occasion;

use super::local::Local;
use super::machine::natively;
use super::{local, next, scan, send, settings, stacks, threads};
use crate::unwind::Registers;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: extern "C" fn(), module: *mut c_void) -> c_int;
    /// It flushes every stream as `exit` does, and closes none.
    fn fcloseall() -> c_int;
    fn __libc_freeres();
}

/// Handlers run in reverse order, and libc registers the one for all destructors later than this.
pub(super) fn register() {
    // SAFETY: the probe is never unloaded.
    unsafe {
        on_exit(at_exit, null_mut());
        __cxa_at_quick_exit(at_quick_exit, null_mut());
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if !local::is_own_process() {
        return;
    }
    let is_alone = threads::is_alone();
    // SAFETY: that is the symbol's type. The runtimes may free their blocks, for the program has ended.
    unsafe {
        fcloseall();
        let free_cxx: Option<extern "C" fn()> = transmute(weak!("_ZN9__gnu_cxx9__freeresEv"));
        free_cxx.inspect(|free| free());
        // It would pull libc from under other threads, and unmap the stacks of vanished ones.
        if is_alone && !threads::have_vanished() {
            __libc_freeres();
        }
    }
    // Stopped threads would take the end of their stop for an interruption.
    if let Some(status) = last_scan(Occasion::Exit).or((!is_alone).then_some(status)) {
        send::exit(status);
    }
}

extern "C" fn at_quick_exit() {
    if local::is_own_process() {
        last_scan(Occasion::ImmediateExit).inspect(|&status| send::exit(status));
    }
}

/// `_exit`, in every mode. Only a checked process is its own.
pub fn exit_now(status: c_int) -> ! {
    let wanted = local::is_own_process().then(|| last_scan(Occasion::ImmediateExit));
    send::exit(wanted.flatten().unwrap_or(status))
}

/// The same, for a thread that runs natively and was in `frame`.
#[cfg(target_arch = "x86_64")]
pub(super) fn exit_from(frame: &Registers, status: c_int) -> ! {
    let wanted = local::is_own_process()
        .then(|| scan::scan(Occasion::ImmediateExit, frame, Some(|frames| frames.next())));
    send::exit(wanted.flatten().unwrap_or(status))
}

/// `daemon`, in every mode. libc's own ends the parent by a call that only translation can see.
pub extern "C" fn daemon(keeps_folder: c_int, keeps_streams: c_int) -> c_int {
    // SAFETY: these are the calls that `daemon` is specified to make, or it is libc's own.
    unsafe {
        if !local::is_own_process() || settings::get().shadow.is_some() {
            return next::daemon()(keeps_folder, keeps_streams);
        }
        match libc::fork() {
            0 if libc::setsid() != -1 => {}
            1.. => exit_now(0),
            _ => return -1,
        }
        if keeps_folder == 0 {
            libc::chdir(c"/".as_ptr());
        }
        if keeps_streams == 0 {
            let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
            if (0..3).any(|stream| libc::dup2(null, stream) == -1) {
                return -1;
            }
            if null > 2 {
                libc::close(null);
            }
        }
        0
    }
}

/// `syscall`, in every mode and for the probe itself. Without translation, this is the only sight of
/// an `exit_group`.
///
/// # Safety
/// That of the call.
pub unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    #[cold]
    #[inline(never)]
    fn before_exit(status: c_int) {
        let is_programs = local::is_own_process() && !Local::existing().is_some_and(Local::is_busy);
        if is_programs && settings::get().shadow.is_none() {
            exit_now(status);
        }
    }
    if number == libc::SYS_exit_group {
        before_exit(a as c_int);
    }
    // SAFETY: the caller's promise. Arguments that the call does not have are passed on unread.
    unsafe { next::syscall()(number, a, b, c, d, e, f) }
}

/// Returns the status that the command wants, if any.
fn last_scan(occasion: Occasion) -> Option<c_int> {
    let mut status = None;
    natively(|| {
        status = scan::scan(occasion, &Registers::here(), Some(programs_frame));
        0
    });
    status
}

/// The frame that called `exit` or its kin. Those inside it lie over what earlier calls left on the
/// stack, and their unused slots still hold stale pointers.
fn programs_frame(callers: &mut dyn Iterator<Item = Registers>) -> Option<Registers> {
    /// More than the few instructions that each has before its one call.
    const LENGTH: usize = 64;
    let is_in = |span: Span, frame: &Registers| span.contains(Address(frame.address().0));
    let exits = [libc::exit as *const (), weak!("quick_exit").cast()];
    let is_exit =
        |frame: &Registers| exits.iter().any(|&it| is_in(Span::at(Address::of(it), LENGTH), frame));
    let mut outside = callers.skip_while(|frame| is_in(stacks::probe(), frame));
    let first = outside.next()?;
    if outside.next().is_some_and(|second| is_exit(&second)) { outside.next() } else { Some(first) }
}

/// Exports `_exit`, `_Exit`, `daemon` and `syscall`.
#[macro_export]
macro_rules! export_exits {
    () => {
        const _: () = {
            use $crate::check::exits;

    $crate::export_from!(exits: daemon syscall);
            $crate::malloc::c_functions! {
                _exit | _Exit (status: ::core::ffi::c_int) -> () { exits::exit_now(status) }
            }
        };
    };
}
