//! Keeps the checker whole across `fork`, by holding its locks.
//!
//! Translated code must hold none: it may need the translator, whose thread may be waiting for one.
//! So under translation they are taken around the system call itself, and otherwise by handlers.

use clearheap_alloc::os::lock::RawLock;
use clearheap_alloc::process::ForkHandlers;
use clearheap_malloc::life;

use super::local::{self, Local};
use super::machine::natively;
use super::send::sender;
use super::{heap, settings, stacks, threads};

fn locks() -> impl Iterator<Item = &'static RawLock> {
    heap::locks().into_iter().chain([stacks::lock()])
}

pub extern "C" fn prepare() {
    locks().for_each(RawLock::acquire);
    threads::before_fork();
}

/// # Safety
/// [`prepare`] has run.
pub unsafe extern "C" fn parent() {
    // SAFETY: the caller's promise.
    locks().for_each(|lock| unsafe { lock.release() });
}

/// # Safety
/// [`prepare`] has run.
pub unsafe extern "C" fn child() {
    // SAFETY: the caller's promise.
    unsafe { parent() };
    threads::in_child();
    local::own_process();
    Local::current().visit(&mut |_| drop(sender()));
}

/// Runs before the program can register handlers of its own, which may allocate.
pub fn register() {
    /// A thread that had left the cache would fork unseen.
    extern "C" fn enter_cache() {
        natively(|| 0);
    }
    extern "C" fn nothing() {}
    life::register_first(match settings::get().shadow {
        Some(_) => ForkHandlers { prepare: enter_cache, parent: nothing, child: nothing },
        None => ForkHandlers { prepare, parent, child },
    });
}
