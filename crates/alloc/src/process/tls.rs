//! One thread-local word, by the initial-exec model.
//!
//! `thread_local!` needs `std`, and in a shared library it calls `__tls_get_addr`, which doubles
//! the cost of a malloc and may itself allocate. Stable Rust has no other way but assembly.

/// Defines the word, which starts in each thread as the address of a static.
#[doc(hidden)]
#[macro_export]
macro_rules! define_tls {
    ($symbol:expr, $initial:path) => {
        ::core::arch::global_asm!(
            concat!(".pushsection .tdata.", $symbol, ",\"awT\",%progbits"),
            ".balign 8",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!(".type ", $symbol, ",%object"),
            concat!(".size ", $symbol, ",8"),
            concat!($symbol, ": .quad {initial}"),
            ".popsection",
            initial = sym $initial,
        );
    };
}

/// The word's value. It is read afresh each time, for a coroutine may have changed threads.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! read_tls {
    ($symbol:expr) => {{
        let value;
        // SAFETY: the loader has put the word's offset in the GOT.
        unsafe {
            ::core::arch::asm!(
                concat!("mov {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
                "mov {0}, qword ptr fs:[{0}]",
                out(reg) value,
                options(pure, readonly, nostack, preserves_flags),
            )
        };
        value
    }};
}

/// The word's address in the calling thread.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! tls_address {
    ($symbol:expr) => {{
        let address;
        // SAFETY: `fs:0` holds the thread pointer, and the GOT the word's offset from it.
        unsafe {
            ::core::arch::asm!(
                "mov {0}, qword ptr fs:[0]",
                concat!("add {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
                out(reg) address,
                options(pure, readonly, nostack),
            )
        };
        address
    }};
}

/// The word's value. It is read afresh each time, for a coroutine may have changed threads.
#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! read_tls {
    ($symbol:expr) => {{
        let word: *mut _ = $crate::tls_address!($symbol);
        // SAFETY: the word is the calling thread's.
        unsafe { ::core::ptr::read(word) }
    }};
}

/// The word's address in the calling thread.
#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! tls_address {
    ($symbol:expr) => {{
        let address;
        // SAFETY: `tpidr_el0` holds the thread pointer, and the GOT the word's offset from it.
        unsafe {
            ::core::arch::asm!(
                concat!("adrp {0}, :gottprel:", $symbol),
                concat!("ldr {0}, [{0}, :gottprel_lo12:", $symbol, "]"),
                "mrs {1}, tpidr_el0",
                "add {0}, {0}, {1}",
                out(reg) address,
                out(reg) _,
                options(pure, readonly, nostack, preserves_flags),
            )
        };
        address
    }};
}
