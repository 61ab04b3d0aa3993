//! The functions that allocate and free, by name.

use core::ffi::CStr;

/// Adds each C++ operator and its symbol to the arguments of a macro. The order is: plain `new`,
/// aligned `new`, `delete`.
#[doc(hidden)]
#[macro_export]
macro_rules! with_operators {
    ($macro:path, $($before:tt)*) => {
        $macro! {
            $($before)*
            New "_Znwm"
            NewNothrow "_ZnwmRKSt9nothrow_t"
            NewArray "_Znam"
            NewArrayNothrow "_ZnamRKSt9nothrow_t"
            NewAligned "_ZnwmSt11align_val_t"
            NewAlignedNothrow "_ZnwmSt11align_val_tRKSt9nothrow_t"
            NewArrayAligned "_ZnamSt11align_val_t"
            NewArrayAlignedNothrow "_ZnamSt11align_val_tRKSt9nothrow_t"
            Delete "_ZdlPv"
            DeleteSized "_ZdlPvm"
            DeleteNothrow "_ZdlPvRKSt9nothrow_t"
            DeleteAligned "_ZdlPvSt11align_val_t"
            DeleteSizedAligned "_ZdlPvmSt11align_val_t"
            DeleteAlignedNothrow "_ZdlPvSt11align_val_tRKSt9nothrow_t"
            DeleteArray "_ZdaPv"
            DeleteArraySized "_ZdaPvm"
            DeleteArrayNothrow "_ZdaPvRKSt9nothrow_t"
            DeleteArrayAligned "_ZdaPvSt11align_val_t"
            DeleteArraySizedAligned "_ZdaPvmSt11align_val_t"
            DeleteArrayAlignedNothrow "_ZdaPvSt11align_val_tRKSt9nothrow_t"
        }
    };
}

macro_rules! entries {
    ($($entry:ident $name:literal)*) => {
        /// The function that the program called.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum Entry {
            $(#[doc = concat!("`", $name, "`")] $entry,)*
        }

        impl Entry {
            pub(crate) const ALL: [Self; [$($name),*].len()] = [$(Self::$entry),*];

            /// As the linker spells it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$entry => $name,)*
                }
            }

            pub(crate) fn c_name(self) -> &'static CStr {
                match self {
                    $(Self::$entry => const { crate::c_name(concat!($name, "\0")) },)*
                }
            }
        }
    };
}

with_operators! {
    entries,
    Malloc "malloc"
    Calloc "calloc"
    Realloc "realloc"
    Memalign "memalign"
    AlignedAlloc "aligned_alloc"
    PosixMemalign "posix_memalign"
    Valloc "valloc"
    Pvalloc "pvalloc"
    Free "free"
}

/// The functions that belong together: a block must be freed by the family that allocated it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// C's functions.
    Malloc,
    /// `new` and `delete`.
    New,
    /// `new[]` and `delete[]`.
    NewArray,
}

impl Entry {
    pub(crate) fn operators() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|entry| entry.is_operator())
    }

    fn is_operator(self) -> bool {
        self >= Self::New
    }

    /// The functions that it belongs with.
    #[inline]
    pub fn family(self) -> Family {
        use Entry::{NewArray, NewArrayAligned, NewArrayAlignedNothrow, NewArrayNothrow};
        match self {
            _ if !self.is_operator() => Family::Malloc,
            NewArray | NewArrayNothrow | NewArrayAligned | NewArrayAlignedNothrow => {
                Family::NewArray
            }
            _ if self >= Self::DeleteArray => Family::NewArray,
            _ => Family::New,
        }
    }
}
