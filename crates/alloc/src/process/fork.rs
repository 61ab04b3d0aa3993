//! Keeping the heap whole across `fork`.
//!
//! glibc runs the prepare handlers and only then locks stdio's list of files, whose holder may be
//! waiting to allocate. So the list is locked here, before the heap. With one thread nothing is
//! locked, which lets a signal handler fork in the middle of a malloc.

use core::ffi::c_void;
use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;

use super::{ProcessHeap, current, identity, tid};
use crate::os::weak::is_only_thread;
use crate::weak;

/// A heap's three handlers. They should be registered before any others, so that they run nearest
/// to the fork and the others may allocate.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "they are `pthread_atfork`'s")]
pub struct ForkHandlers {
    pub prepare: unsafe extern "C" fn(),
    pub parent: unsafe extern "C" fn(),
    pub child: unsafe extern "C" fn(),
}

impl ForkHandlers {
    /// The handlers of `P`.
    pub fn of<P: ProcessHeap>() -> Self {
        Self { prepare: prepare::<P>, parent: parent::<P>, child: child::<P> }
    }

    /// Registers them through `pthread_atfork`.
    pub fn register(self) {
        // SAFETY: libc drops the handlers when the object that holds them is unloaded.
        unsafe { libc::pthread_atfork(Some(self.prepare), Some(self.parent), Some(self.child)) };
    }
}

/// Calls one of glibc's functions for the lock on stdio's list, if this libc has it.
fn stdio(function: *mut c_void) {
    // SAFETY: the three that are passed here take and return nothing.
    if let Some(function) = unsafe { transmute::<*mut c_void, Option<extern "C" fn()>>(function) } {
        function();
    }
}

unsafe extern "C" fn prepare<P: ProcessHeap>() {
    if !is_only_thread() {
        stdio(weak!("_IO_list_lock"));
        P::HEAP.lock_all();
        P::STATE.fork_locked.store(true, Relaxed);
    }
}

unsafe extern "C" fn parent<P: ProcessHeap>() {
    if P::STATE.fork_locked.swap(false, Relaxed) {
        // SAFETY: `prepare` took them all.
        unsafe { P::HEAP.unlock_all() };
        stdio(weak!("_IO_list_unlock"));
    }
}

unsafe extern "C" fn child<P: ProcessHeap>() {
    if P::STATE.fork_locked.swap(false, Relaxed) {
        // SAFETY: `prepare` took them all, in the thread that this one is a copy of.
        unsafe { P::HEAP.unlock_all() };
        stdio(weak!("_IO_list_resetlock"));
        P::HEAP.forget_other_threads(identity::<P>());
    }
    current::<P>().set_tid(tid());
}
