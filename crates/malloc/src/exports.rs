//! The macros that make a library. A crate that only links this one exports nothing.

/// Defines C functions, each under all of its names. An alias repeats the body, and the compiler
/// merges the copies.
#[doc(hidden)]
#[macro_export]
macro_rules! c_functions {
    ($($($name:ident)|+ ($($arguments:tt)*) -> $result:ty $body:block)*) => {
        $($crate::c_functions!(@each [$($name)+] ($($arguments)*) $result $body);)*
    };
    (@each [$($name:ident)+] $arguments:tt $result:tt $body:tt) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C" fn $name $arguments -> $result {
            // SAFETY: C's rules for the function are the Rust function's own.
            unsafe { $body }
        }
    )+};
}

/// Calls `$name` in the malloc that really has the blocks, or if the heap has them, evaluates `$own`.
#[doc(hidden)]
#[macro_export]
macro_rules! namesake_or {
    ($malloc:ty, $name:ident($($argument:ident),*), $own:expr) => {{
        let name = const { $crate::c_name(concat!(stringify!($name), "\0")) };
        match <$malloc as $crate::Malloc>::namesake(name) {
            Some(function) => {
                let function: unsafe extern "C" fn($($argument: _),*) -> _ =
                    ::core::mem::transmute::<::core::ptr::NonNull<::core::ffi::c_void>, _>(function);
                function($($argument),*)
            }
            None => $own,
        }
    }};
}

/// Calls a function of [`tuning`](crate::tuning), or its namesake.
#[doc(hidden)]
#[macro_export]
macro_rules! tune {
    ($malloc:ty, $name:ident($($argument:ident),*)) => {
        $crate::namesake_or!(
            $malloc,
            $name($($argument),*),
            $crate::tuning::$name::<<$malloc as $crate::Malloc>::Heap>($($argument),*)
        )
    };
}

/// Exports glibc's whole malloc interface over a [`Malloc`](crate::Malloc), with the heap's root, a
/// constructor and a destructor.
#[macro_export]
macro_rules! export_malloc {
    ($malloc:ty) => {
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_void};

            use $crate::alloc::process::ProcessHeap;
            use $crate::alloc::walk::Root;
            use $crate::tuning::{self, Mallinfo};
            use $crate::{c, life};

            type M = $malloc;
            type Heap = <M as $crate::Malloc>::Heap;
            type Pointer = *mut c_void;

            $crate::c_functions! {
                malloc (size: usize) -> Pointer { c::malloc::<M>(size) }
                free | cfree | __libc_cfree (block: Pointer) -> () { c::free::<M>(block) }
                free_sized (block: Pointer, _: usize) -> () { c::free::<M>(block) }
                free_aligned_sized (block: Pointer, _: usize, _: usize) -> () { c::free::<M>(block) }
                calloc (count: usize, size: usize) -> Pointer { c::calloc::<M>(count, size) }
                realloc (block: Pointer, size: usize) -> Pointer {
                    c::realloc::<M>(block, size)
                }
                reallocarray (block: Pointer, count: usize, size: usize) -> Pointer {
                    c::reallocarray::<M>(block, count, size)
                }
                memalign (align: usize, size: usize) -> Pointer {
                    c::memalign::<M>(align, size)
                }
                aligned_alloc (align: usize, size: usize) -> Pointer { c::aligned_alloc::<M>(align, size) }
                posix_memalign | __posix_memalign (to: *mut Pointer, align: usize, size: usize) -> c_int {
                    c::posix_memalign::<M>(to, align, size)
                }
                valloc | __libc_valloc (size: usize) -> Pointer { c::valloc::<M>(size) }
                pvalloc | __libc_pvalloc (size: usize) -> Pointer { c::pvalloc::<M>(size) }
                malloc_usable_size (block: Pointer) -> usize { c::malloc_usable_size::<M>(block) }

                // A malloc that wraps glibc's calls these, and must not be called again.
                __libc_malloc (size: usize) -> Pointer {
                    $crate::namesake_or!(M, __libc_malloc(size), c::malloc::<M>(size))
                }
                __libc_free (block: Pointer) -> () {
                    $crate::namesake_or!(M, __libc_free(block), c::free::<M>(block))
                }
                __libc_calloc (count: usize, size: usize) -> Pointer {
                    $crate::namesake_or!(M, __libc_calloc(count, size), c::calloc::<M>(count, size))
                }
                __libc_realloc (block: Pointer, size: usize) -> Pointer {
                    $crate::namesake_or!(M, __libc_realloc(block, size), c::realloc::<M>(block, size))
                }
                __libc_memalign (align: usize, size: usize) -> Pointer {
                    $crate::namesake_or!(M, __libc_memalign(align, size), c::memalign::<M>(align, size))
                }

                mallopt | __libc_mallopt (number: c_int, value: c_int) -> c_int {
                    $crate::tune!(M, mallopt(number, value))
                }
                malloc_trim (pad: usize) -> c_int { $crate::tune!(M, malloc_trim(pad)) }
                mallinfo | __libc_mallinfo () -> Mallinfo<c_int> { $crate::tune!(M, mallinfo()) }
                mallinfo2 () -> Mallinfo<usize> { $crate::tune!(M, mallinfo2()) }
                malloc_stats () -> () { $crate::tune!(M, malloc_stats()) }
                malloc_info (options: c_int, file: *mut $crate::libc::FILE) -> c_int {
                    $crate::tune!(M, malloc_info(options, file))
                }
                clearheap_verify () -> c_int { tuning::verify::<Heap>() }
            }

            #[unsafe(export_name = "clearheap_root")]
            static mut ROOT: Root = Root::new(&raw const ROOT, Heap::HEAP);

            // In a static link, before the program's constructors and after its destructors.
            #[used]
            #[unsafe(link_section = ".init_array.00001")]
            static CONSTRUCT: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) =
                life::construct::<M>;
            #[used]
            #[unsafe(link_section = ".fini_array.00001")]
            static DESTRUCT: extern "C" fn() = life::destruct::<M>;
        };
    };
}

/// Exports `__register_atfork`, for a shared library whose heap starts with
/// [`register_first`](crate::life::register_first).
#[macro_export]
macro_rules! export_register_atfork {
    ($malloc:ty) => {
        $crate::c_functions! {
            __register_atfork (
                prepare: $crate::life::Handler,
                parent: $crate::life::Handler,
                child: $crate::life::Handler,
                object: *mut ::core::ffi::c_void
            ) -> ::core::ffi::c_int {
                $crate::life::register_atfork::<$malloc>([prepare, parent, child], object)
            }
        }
    };
}

/// Puts the heap's fork handlers first in a program that links the static library.
///
/// Shared libraries call `__register_atfork`. A static libc has its own, so ours is weak, and in
/// such a program it is `pthread_atfork` that starts the heap.
#[doc(hidden)]
#[macro_export]
macro_rules! define_pthread_atfork {
    ($malloc:ty) => {
        use ::core::ffi::{c_int, c_void};
        use $crate::life::Handler;

        unsafe extern "C" {
            static __dso_handle: *mut c_void;
            fn __register_atfork(_: Handler, _: Handler, _: Handler, _: *mut c_void) -> c_int;
        }

        $crate::c_functions! {
            pthread_atfork (prepare: Handler, parent: Handler, child: Handler) -> c_int {
                <<$malloc as $crate::Malloc>::Heap as $crate::alloc::process::ProcessHeap>::start();
                __register_atfork(prepare, parent, child, __dso_handle)
            }
        }

        unsafe extern "C" fn register(prepare: Handler, parent: Handler, child: Handler, object: *mut c_void) -> c_int {
            // SAFETY: C's rules for the function are the Rust function's own.
            unsafe { $crate::life::register_atfork::<$malloc>([prepare, parent, child], object) }
        }

        // Stable Rust defines weak symbols only in assembly.
        ::core::arch::global_asm!(
            ".weak __register_atfork",
            ".type __register_atfork, %function",
            ".set __register_atfork, {}",
            sym register,
        );

        // A static link takes libc's `__register_atfork` only together with `fork`.
        #[used]
        static FORK: unsafe extern "C" fn() -> c_int = $crate::libc::fork;
    };
}

/// Defines the panic handler of a library. Only a fault of clearheap's own can reach it.
#[macro_export]
macro_rules! abort_on_panic {
    () => {
        #[panic_handler]
        fn panic(panic: &::core::panic::PanicInfo) -> ! {
            $crate::alloc::os::message::die(format_args!("internal error: {}", panic.message()))
        }
    };
}

/// The plain heap under the C names.
#[doc(hidden)]
#[macro_export]
macro_rules! plain_library {
    ($register:expr, $start:expr) => {
        $crate::alloc::process_heap! {
            struct Plain;
            uses_break: true, observer: (), symbol: "clearheap_tcache", start: $register,
        }

        impl $crate::Malloc for Plain {
            type Heap = Self;
            const IS_PLAIN: bool = true;

            fn start() {
                $start
            }
        }

        $crate::export_malloc!(Plain);
        $crate::abort_on_panic!();
    };
}

/// Expands to everything that `libclearheap.so` defines.
#[macro_export]
macro_rules! shared_library {
    () => {
        $crate::plain_library!($crate::life::register_first, $crate::cxx::settle::<Self>());
        $crate::export_register_atfork!(Plain);
        $crate::export_operators!(Plain);
        $crate::export_dlopen!();
    };
}

/// Expands to everything that `libclearheap.a` defines.
#[macro_export]
macro_rules! static_library {
    () => {
        $crate::plain_library!($crate::alloc::process::ForkHandlers::register, ());
        $crate::define_pthread_atfork!(Plain);
    };
}
