//! The probe: the one library that the command preloads to follow a program's calls to malloc.
//!
//! Each layer uses only those below it:
//!
//! ```text
//!  entry             the C functions; each call goes to the mode that `setup` found
//!  record, explain   the modes
//!  base              the malloc that has the blocks: clearheap's, or the program's own
//!  witness           the observer of clearheap's
//!  link              each thread's ring to the command
//!  unwind, modules   stacks, and the code that they lead into
//!  watch, setup      blocks whose `free` matters; what the command asks for
//!  system            the kernel
//! ```
#![no_std]

pub mod base;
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

/// Expands to everything that `libclearheap_probe.so` defines.
#[macro_export]
macro_rules! library {
    () => {
        $crate::malloc::export_malloc!($crate::entry::Probe);
        $crate::malloc::export_register_atfork!($crate::base::Own);
        $crate::malloc::export_dlopen!();
        $crate::malloc::abort_on_panic!();
    };
}
