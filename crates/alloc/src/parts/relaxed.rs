//! Words that other threads may read at any moment, and that order nothing.

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

macro_rules! relaxed {
    ($name:ident, $atomic:ident, $plain:ident) => {
        #[repr(transparent)]
        pub(crate) struct $name($atomic);

        impl $name {
            pub const fn zero() -> Self {
                Self($atomic::new(0))
            }

            #[inline(always)]
            pub fn get(&self) -> $plain {
                self.0.load(Ordering::Relaxed)
            }

            #[inline(always)]
            pub fn set(&self, value: $plain) {
                self.0.store(value, Ordering::Relaxed);
            }
        }
    };
}

relaxed!(Word, AtomicUsize, usize);
relaxed!(Half, AtomicU32, u32);
