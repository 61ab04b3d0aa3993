//! The C and C++ entry points of the clearheap allocator.
#![no_std]

/// Expands to everything that `libclearheap.so` defines.
#[macro_export]
macro_rules! shared_library {
    () => {
        $crate::static_library!();
    };
}

/// Expands to everything that `libclearheap.a` defines.
#[macro_export]
macro_rules! static_library {
    () => {
        #[panic_handler]
        fn panic(_: &::core::panic::PanicInfo) -> ! {
            $crate::abort()
        }
    };
}

/// Ends the process.
pub fn abort() -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}
