//! Where the kernel puts a program's memory.

use std::ffi::c_ulong;

/// Gives the programs that this process starts the same addresses in every run, as GDB does.
///
/// What a program leaks can depend on them: on the order of its mappings, on a table that is
/// hashed by address, or on a stale pointer that is half overwritten.
pub fn fix() {
    const QUERY: c_ulong = 0xffff_ffff;
    // SAFETY: it takes only numbers. A container may refuse it, and then addresses stay random.
    unsafe {
        if let Ok(persona) = c_ulong::try_from(libc::personality(QUERY)) {
            libc::personality(persona | libc::ADDR_NO_RANDOMIZE as c_ulong);
        }
    }
}
