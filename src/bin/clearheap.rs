//! The `clearheap` command.

// Rust's own entry point ignores SIGPIPE and reopens closed standard streams. The programs that
// clearheap starts must inherit both as the caller left them.
#![cfg_attr(not(test), no_main)]

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> std::ffi::c_int {
    clearheap::clearheap()
}
