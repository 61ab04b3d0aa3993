//! The checker's exports besides malloc, and the definitions that they hide: libc's, or those of a
//! later preload.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::mem::transmute;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::os::keeping_errno;
use clearheap_malloc::c_name;
use libc::{FILE, pid_t};

/// An array of C strings that ends in null.
pub type Strings = *const *const c_char;

pub type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(
    *mut pid_t,
    *const c_char,
    *const c_void,
    *const c_void,
    Strings,
    Strings,
) -> c_int;

/// Exports `extern "C"` functions of `$module` by their own names. Each goes through a jump, which
/// also keeps the optimiser from matching it with a variadic declaration of the same name.
#[doc(hidden)]
#[macro_export]
macro_rules! export_from {
    ($module:ident: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!("jmp {}", sym $module::$name);
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!("b {}", sym $module::$name);
        }
    )*};
}

macro_rules! functions {
    ($($name:ident: $type:ty,)*) => {
        $(
            #[inline]
            pub fn $name() -> $type {
                static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
                if ADDRESS.load(Relaxed).is_null() {
                    find(const { c_name(concat!(stringify!($name), "\0")) }, &ADDRESS);
                }
                // SAFETY: every glibc has the function, with this type.
                unsafe { transmute::<*mut c_void, $type>(ADDRESS.load(Relaxed)) }
            }
        )*

        /// Finds them all now, since `dlsym` is no function to call after `vfork` or in a handler.
        pub fn find_all() {
            $($name();)*
        }
    };
}

functions! {
    daemon: unsafe extern "C" fn(c_int, c_int) -> c_int,
    execve: Exec,
    execvpe: Exec,
    fexecve: unsafe extern "C" fn(c_int, Strings, Strings) -> c_int,
    popen: unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE,
    posix_spawn: Spawn,
    posix_spawnp: Spawn,
    // It is written in assembly, and a variadic type would forbid a tail call.
    syscall: unsafe extern "C" fn(c_long, usize, usize, usize, usize, usize, usize) -> c_long,
    system: unsafe extern "C" fn(*const c_char) -> c_int,
}

#[cold]
#[inline(never)]
fn find(name: &CStr, address: &AtomicPtr<c_void>) {
    // SAFETY: the name is a C string.
    address
        .store(keeping_errno(|| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }), Relaxed);
}
