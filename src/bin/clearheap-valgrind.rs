//! The `clearheap-valgrind` command.

// As in `clearheap`, the program must inherit SIGPIPE and the standard streams untouched.
#![cfg_attr(not(test), no_main)]

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> std::ffi::c_int {
    clearheap::clearheap_valgrind()
}
