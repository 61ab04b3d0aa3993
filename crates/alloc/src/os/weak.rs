//! Weak references, which stable Rust can only make in assembly.

/// The address of a symbol that may be missing, as a pointer that is then null.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! weak {
    ($symbol:literal) => {{
        let address: *mut ::core::ffi::c_void;
        // SAFETY: it reads the GOT, which the loader has filled before any code runs.
        unsafe {
            ::core::arch::asm!(
                concat!(".weak ", $symbol),
                concat!("mov {0}, qword ptr [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            )
        };
        address
    }};
}

/// The address of a symbol that may be missing, as a pointer that is then null.
#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! weak {
    ($symbol:literal) => {{
        let address: *mut ::core::ffi::c_void;
        // SAFETY: it reads the GOT, which the loader has filled before any code runs.
        unsafe {
            ::core::arch::asm!(
                concat!(".weak ", $symbol),
                concat!("adrp {0}, :got:", $symbol),
                concat!("ldr {0}, [{0}, :got_lo12:", $symbol, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            )
        };
        address
    }};
}

/// Whether glibc, from 2.32 on, vouches that the caller is the process's only thread.
#[inline]
pub(crate) fn is_only_thread() -> bool {
    let flag = weak!("__libc_single_threaded").cast::<u8>();
    // SAFETY: glibc defines it as a byte, and changes it only while there is one thread.
    !flag.is_null() && unsafe { *flag } != 0
}
