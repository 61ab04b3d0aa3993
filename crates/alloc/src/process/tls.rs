//! One thread-local word.
//!
//! `thread_local!` needs `std`, and in a shared library it calls `__tls_get_addr`, which doubles
//! the cost of a malloc and may itself allocate. Stable Rust has no other way but assembly.
//!
//! The process's malloc is there from the start, and finds the word by the initial-exec model. Any
//! other heap may lie in a plugin, where that model would make *all* the plugin's thread-locals
//! compete for the loader's spare kilobyte or two. It uses a TLS descriptor, which in a program the
//! linker turns into a constant.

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

/// The word's address in the calling thread, through its descriptor.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! described_tls_address {
    // Before 2.40, glibc's slow path does not keep the vector registers as it should.
    ($symbol:expr) => {
        $crate::described_tls_address!($symbol,
            "xmm0" "xmm1" "xmm2" "xmm3" "xmm4" "xmm5" "xmm6" "xmm7" "xmm8" "xmm9" "xmm10" "xmm11"
            "xmm12" "xmm13" "xmm14" "xmm15" "xmm16" "xmm17" "xmm18" "xmm19" "xmm20" "xmm21" "xmm22"
            "xmm23" "xmm24" "xmm25" "xmm26" "xmm27" "xmm28" "xmm29" "xmm30" "xmm31"
            "k0" "k1" "k2" "k3" "k4" "k5" "k6" "k7")
    };
    ($symbol:expr, $($clobbered:tt)*) => {{
        let address;
        // SAFETY: this is the ABI's sequence. The call gives the offset from the thread pointer.
        unsafe {
            ::core::arch::asm!(
                concat!("leaq ", $symbol, "@TLSDESC(%rip), %rax"),
                concat!("call *", $symbol, "@TLSCALL(%rax)"),
                "addq %fs:0, %rax",
                out("rax") address,
                $(out($clobbered) _,)*
                options(pure, readonly, att_syntax),
            )
        };
        address
    }};
}

/// The word's address in the calling thread, through its descriptor.
#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! described_tls_address {
    ($symbol:expr) => {{
        let address;
        // SAFETY: this is the ABI's sequence. The call gives the offset from the thread pointer.
        unsafe {
            ::core::arch::asm!(
                concat!("adrp x0, :tlsdesc:", $symbol),
                concat!("ldr x1, [x0, :tlsdesc_lo12:", $symbol, "]"),
                concat!("add x0, x0, :tlsdesc_lo12:", $symbol),
                concat!(".tlsdesccall ", $symbol),
                "blr x1",
                "mrs x1, tpidr_el0",
                "add x0, x0, x1",
                out("x0") address,
                out("x1") _,
                out("x30") _,
                options(pure, readonly),
            )
        };
        address
    }};
}
