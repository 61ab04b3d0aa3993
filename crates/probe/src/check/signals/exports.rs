//! libc's functions that set an action. Under translation they need no help, for the checker sees
//! the system call. Otherwise the action is wrapped afterwards.

use core::ffi::c_int;

use clearheap_wire::check::Level;
use libc::sighandler_t;

use super::actions::{self, __sigaction, Action};
use crate::check::{local, settings};

unsafe extern "C" {
    // libc's own functions, by names that the probe does not export.
    #[doc(hidden)]
    pub fn ssignal(signal: c_int, handler: sighandler_t) -> sighandler_t;
    #[doc(hidden)]
    pub fn sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t;
}

/// Runs `change`, and returns the action that was recorded before, if the checker has to help.
fn around(signal: c_int, change: impl FnOnce()) -> Option<Action> {
    let helps =
        (1..=64).contains(&signal) && settings::level() != Level::Accesses && local::has_started();
    let previous = helps.then(|| actions::recorded(signal));
    change();
    previous.inspect(|_| actions::adopt(signal))
}

/// # Safety
/// As for C's `sigaction`.
pub unsafe fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let mut result = 0;
    // SAFETY: the caller's promise.
    unsafe {
        let previous = around(signal, || result = __sigaction(signal, new, old));
        if let (0, Some(previous), Some(old)) = (result, previous, old.as_mut()) {
            previous.show_in(old);
        }
    }
    result
}

/// # Safety
/// As for C's `signal`, of which `set` is a kind.
pub unsafe fn signal(
    set: unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t,
    signal: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    let mut old = Action::default();
    // SAFETY: the caller's promise.
    let previous = around(signal, || old.handler = unsafe { set(signal, handler) });
    previous.filter(|_| old.is_wrapped()).unwrap_or(old).handler
}

/// Exports them.
#[macro_export]
macro_rules! export_signals {
    () => {
        const _: () = {
            use ::core::ffi::c_int;
            use $crate::check::signals::exports;
            use $crate::malloc::libc::{self, sighandler_t};

            $crate::malloc::c_functions! {
                sigaction (number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
                    exports::sigaction(number, new, old)
                }
                signal (number: c_int, handler: sighandler_t) -> sighandler_t {
                    exports::signal(exports::ssignal, number, handler)
                }
                __sysv_signal (number: c_int, handler: sighandler_t) -> sighandler_t {
                    exports::signal(exports::sysv_signal, number, handler)
                }
            }
        };
    };
}
