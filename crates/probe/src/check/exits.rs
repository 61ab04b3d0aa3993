//! The ways in which a program ends itself. Each leads to a last scan.

use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::weak;
use clearheap_wire::check::Occasion;

use super::machine::natively;
use super::{local, scan, send, stacks};
use crate::unwind::Registers;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: extern "C" fn(), module: *mut c_void) -> c_int;
    /// It flushes every stream as `exit` does, and closes none.
    fn fcloseall() -> c_int;
    fn __libc_freeres();
}

/// glibc's count of threads. Unlike the kernel's, it is right as soon as `pthread_join` returns.
static THREADS: AtomicPtr<u32> = AtomicPtr::new(null_mut());

/// Handlers run in reverse order, and libc registers the one for all destructors later than this.
pub(super) fn register() {
    // SAFETY: the probe is never unloaded.
    unsafe {
        THREADS.store(libc::dlsym(libc::RTLD_NEXT, c"__nptl_nthreads".as_ptr()).cast(), Relaxed);
        on_exit(at_exit, null_mut());
        __cxa_at_quick_exit(at_quick_exit, null_mut());
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if !local::is_own_process() {
        return;
    }
    // SAFETY: these are the symbols' types. The runtimes may free their blocks now, for the program
    // has ended, unless it has other threads.
    let is_alone = unsafe {
        let is_alone = THREADS.load(Relaxed).as_ref().is_some_and(|&threads| threads <= 1);
        fcloseall();
        let free_cxx: Option<extern "C" fn()> = transmute(weak!("_ZN9__gnu_cxx9__freeresEv"));
        free_cxx.inspect(|free| free());
        if is_alone {
            __libc_freeres();
        }
        is_alone
    };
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

/// Returns the status that the command wants, if any.
fn last_scan(occasion: Occasion) -> Option<c_int> {
    let mut status = None;
    natively(|| {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this runs natively.
        unsafe {
            clearheap_translate::forget_spills();
        }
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

/// Exports `_exit` and `_Exit`.
#[macro_export]
macro_rules! export_exits {
    () => {
        $crate::malloc::c_functions! {
            _exit | _Exit (status: ::core::ffi::c_int) -> () { $crate::check::exits::exit_now(status) }
        }
    };
}
