//! The probe: the one library that the command preloads to follow a program's calls to malloc.
//!
//! Each layer uses only those below it:
//!
//! ```text
//!  entry             the C functions; each call goes to the mode that `setup` found
//!  record, explain,  the modes
//!  check
//!  base              the malloc that has the blocks: clearheap's, or the program's own
//!  witness           the observer of clearheap's
//!  link              each thread's ring to the command
//!  unwind, modules   stacks, and the code that they lead into
//!  watch, setup      blocks whose `free` matters; what the command asks for
//!  system            the kernel
//! ```
#![no_std]

pub mod base;
pub mod check;
pub mod entry;
mod explain;
pub mod link;
pub mod modules;
mod record;
pub mod setup;
pub mod system;
pub mod unwind;
pub mod watch;
pub mod witness;

#[doc(hidden)]
pub use clearheap_malloc as malloc;
#[doc(hidden)]
pub use clearheap_translate as translate;

/// Expands to everything that `libclearheap_probe.so` defines.
#[macro_export]
macro_rules! library {
    () => {
        $crate::malloc::export_malloc!($crate::entry::Probe);
        $crate::malloc::export_register_atfork!($crate::entry::Probe);
        $crate::malloc::export_dlopen!();
        $crate::malloc::export_operators!($crate::entry::Probe);
        $crate::export_children!();
        $crate::export_exits!();
        $crate::export_signals!();
        #[cfg(target_arch = "x86_64")]
        #[global_allocator]
        static HEAP: $crate::translate::Heap = $crate::translate::Heap;
        $crate::malloc::abort_on_panic!();
    };
}
