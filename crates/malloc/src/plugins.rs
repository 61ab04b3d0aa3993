//! Plugins: `dlopen` is wrapped, to prepare for two kinds. A process that opens none is left as it is.
//!
//! - One opened with `RTLD_DEEPBIND`, as PHP and Samba open theirs, looks for `free` in its own
//!   dependencies before the preloaded libraries, finds libc's, and hands it the host's blocks. So
//!   libc's symbol table is made to name the functions that the program uses.
//! - A C program's plugin may have C++ operators of its own, which ours would replace. So ours are
//!   taken out of this library's symbol table.

use core::ffi::{CStr, c_int, c_void};
use core::ptr::null_mut;

use clearheap_alloc::os::lock::Lock;
use clearheap_alloc::os::message::{die, say};

use crate::module::{Module, find};
use crate::{Entry, cxx};

/// libc's functions that take or return a block. The others can do no harm, and the probe looks
/// them up whenever they are called.
#[rustfmt::skip]
const NAMES: [&CStr; 21] = [
    c"malloc", c"calloc", c"realloc", c"reallocarray", c"free", c"cfree", c"free_sized",
    c"free_aligned_sized", c"memalign", c"aligned_alloc", c"posix_memalign", c"valloc", c"pvalloc",
    c"malloc_usable_size", c"__libc_malloc", c"__libc_calloc", c"__libc_realloc", c"__libc_free",
    c"__libc_memalign", c"__libc_valloc", c"__libc_pvalloc",
];

/// Exports `dlopen` and `dlmopen`, for a shared library.
#[macro_export]
macro_rules! export_dlopen {
    () => {
        $crate::call_then_jump!(dlopen, $crate::plugins::before_dlopen);
        $crate::call_then_jump!(dlmopen, $crate::plugins::before_dlmopen);
    };
}

/// Exports a function of up to three arguments that shows them to `$before`, and jumps to what
/// that returns. A call would not do: the loader takes `$ORIGIN`, the run path and the namespace
/// from the return address.
#[doc(hidden)]
#[macro_export]
macro_rules! call_then_jump {
    ($name:ident, $before:path) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!(
                "push rdi; push rsi; push rdx",
                "call {}",
                "pop rdx; pop rsi; pop rdi",
                "jmp rax",
                sym $before,
            );
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!(
                "stp x0, x1, [sp, #-32]!; stp x2, x30, [sp, #16]",
                "bl {}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]; ldp x0, x1, [sp], #32",
                "br x16",
                sym $before,
            );
        }
    };
}

#[doc(hidden)]
pub extern "C" fn before_dlopen(_file: usize, flags: c_int) -> *mut c_void {
    before(c"dlopen", flags)
}

#[doc(hidden)]
pub extern "C" fn before_dlmopen(_namespace: usize, _file: usize, flags: c_int) -> *mut c_void {
    before(c"dlmopen", flags)
}

/// Prepares for a call of `function`, and returns its next definition.
fn before(function: &CStr, flags: c_int) -> *mut c_void {
    if flags & libc::RTLD_DEEPBIND != 0 && redirect_once().is_none() {
        say(format_args!(
            "cannot change libc's symbols, so an RTLD_DEEPBIND plugin gets its malloc"
        ));
    }
    if cxx::are_unwanted() {
        // If this fails the plugin gets ours, as it would get the runtime's in a C++ program.
        let _ = hide_operators_once();
    }
    let next = find(libc::RTLD_NEXT, function);
    if next.is_null() { die(format_args!("libc has no {function:?}")) } else { next }
}

fn redirect_once() -> Option<()> {
    static IS_TRIED: Lock<bool> = Lock::new(false);
    redefine_once(&IS_TRIED, || {
        let targets = NAMES.map(|name| (name, find(libc::RTLD_DEFAULT, name)));
        (find(libc::RTLD_NEXT, c"gnu_get_libc_version"), targets)
    })
}

fn hide_operators_once() -> Option<()> {
    static IS_TRIED: Lock<bool> = Lock::new(false);
    let nothing = Entry::operators().map(|entry| (entry.c_name(), null_mut()));
    redefine_once(&IS_TRIED, || (before as _, nothing))
}

/// Redefines functions in the module that holds an address, both of which `plan` gives. `None` if
/// this was the one attempt, and it failed.
fn redefine_once<F: IntoIterator<Item = (&'static CStr, *mut c_void)>>(
    is_tried: &Lock<bool>,
    plan: impl FnOnce() -> (*mut c_void, F),
) -> Option<()> {
    if *is_tried.lock() {
        return Some(());
    }
    // These take the loader's lock, whose holder may be a constructor that waits for ours.
    let (inside, functions) = plan();
    let module = Module::holding(inside);
    let mut is_tried = is_tried.lock();
    if core::mem::replace(&mut *is_tried, true) { Some(()) } else { module?.redefine(functions) }
}
