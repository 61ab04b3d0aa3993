//! What a library does as its process starts, forks and exits.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{self, null_mut};

use clearheap_alloc::process::{Environment, ForkHandlers, ProcessHeap};
use clearheap_alloc::setting::Setting;

use crate::{Malloc, stats};

// Before glibc 2.34, `dlsym` has a library of its own.
#[link(name = "dl")]
unsafe extern "C" {}

/// The library's constructor.
///
/// # Safety
/// The arguments are those that glibc passes to constructors.
pub unsafe extern "C" fn construct<M: Malloc>(
    _: c_int,
    _: *mut *mut c_char,
    variables: *mut *mut c_char,
) {
    // SAFETY: the caller's promise.
    M::Heap::configure(unsafe { Environment::of(variables.cast()) });
    M::Heap::start();
    if M::Heap::HEAP.setting(Setting::Stats) == Some(1) {
        stats::prepare();
    }
    M::start();
    // SAFETY: the caller's promise; the program has not started yet.
    unsafe { leave_children_alone(variables) };
}

/// The library's destructor.
pub extern "C" fn destruct<M: Malloc>() {
    stats::print(|| M::Heap::HEAP.figures());
}

/// If `clearheap … --no-children` asks, drops the first preload, which is this library, and the
/// request. It edits the array itself, because shells have their own `unsetenv`.
unsafe fn leave_children_alone(variables: *mut *mut c_char) {
    const REQUEST: &[u8] = b"CLEARHEAP_NO_CHILDREN=1";
    const PRELOAD: &[u8] = b"LD_PRELOAD=";
    if variables.is_null() {
        return;
    }
    // SAFETY: the array ends in null, and it and its strings are writable.
    unsafe {
        let count = (0..).take_while(|&index| !(*variables.add(index)).is_null()).count();
        let all = core::slice::from_raw_parts_mut(variables, count);
        let text = |entry: *mut c_char| CStr::from_ptr(entry).to_bytes();
        if !all.iter().any(|&entry| *entry as u8 == REQUEST[0] && text(entry) == REQUEST) {
            return;
        }
        let mut kept = 0;
        for index in 0..count {
            let mut entry = all[index];
            if let Some(list) = text(entry).strip_prefix(PRELOAD) {
                let Some(ours) = list.iter().position(|&byte| byte == b':') else { continue };
                // The name moves up to the rest of the list.
                entry = entry.add(ours + 1);
                ptr::copy_nonoverlapping(PRELOAD.as_ptr(), entry.cast(), PRELOAD.len());
            } else if text(entry) == REQUEST {
                continue;
            }
            all[kept] = entry;
            kept += 1;
        }
        all[kept..].fill(null_mut());
    }
}

/// A fork handler, as libc takes it.
pub type Handler = Option<unsafe extern "C" fn()>;

/// `__register_atfork`, which `pthread_atfork` calls. Exporting it puts the heap's handlers before
/// all others, even those of a constructor that runs before ours.
///
/// # Safety
/// As for `pthread_atfork`.
pub unsafe fn register_atfork<M: Malloc>(handlers: [Handler; 3], object: *mut c_void) -> c_int {
    M::Heap::start();
    M::before_atfork();
    // SAFETY: the caller's promise.
    unsafe { register_with_libc(handlers, object) }
}

/// Registers the heap's own handlers, in a library that exports `__register_atfork`.
pub fn register_first(ForkHandlers { prepare, parent, child }: ForkHandlers) {
    // SAFETY: the library is never unloaded.
    unsafe { register_with_libc([Some(prepare), Some(parent), Some(child)], null_mut()) };
}

unsafe fn register_with_libc([prepare, parent, child]: [Handler; 3], object: *mut c_void) -> c_int {
    type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;
    // SAFETY: that is the function's type in every glibc.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"__register_atfork".as_ptr());
        let register = core::mem::transmute::<*mut c_void, Option<Register>>(next);
        register.map_or(libc::ENOSYS, |register| register(prepare, parent, child, object))
    }
}
