//! C++'s `operator new` and `operator delete`. The runtime's would reach `malloc` too, but by up to
//! three more jumps, and the checker could not tell which was called.
//!
//! An operator jumps to its next definition, mostly the C++ runtime's, for all that Rust cannot do:
//! when memory has run out, and the new-handler or an exception is due; and when the program has
//! replaced some operators, which the others must then call.

use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use clearheap_alloc::address::Address;
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::os::keeping_errno;
use clearheap_alloc::os::message::die;
use clearheap_alloc::weak;

use crate::module::{Module, find};
use crate::{Entry, Malloc};

/// For each [`Entry`], the definition that always stands in for it, or null.
#[doc(hidden)]
pub static STAND_INS: [AtomicPtr<c_void>; Entry::ALL.len()] =
    [const { AtomicPtr::new(null_mut()) }; _];
static IS_SETTLED: AtomicBool = AtomicBool::new(false);
static IS_BYPASSED: AtomicBool = AtomicBool::new(false);
static ARE_UNWANTED: AtomicBool = AtomicBool::new(false);
/// Whether the operators are known to have no stand-ins.
static IS_DIRECT: AtomicBool = AtomicBool::new(false);

/// Whether some operators' blocks come and go through `malloc` and `free`.
pub fn is_bypassed() -> bool {
    IS_BYPASSED.load(Relaxed)
}

/// Whether the operators are exported only for speed, by a program that started with no use for them.
pub(crate) fn are_unwanted() -> bool {
    ARE_UNWANTED.load(Relaxed)
}

/// Whether the module that has `address` only has a stub there for another's function.
fn is_stub(address: *mut c_void) -> bool {
    const RTLD_DL_SYMENT: i32 = 1;
    let (mut info, mut symbol) = (MaybeUninit::uninit(), null_mut());
    // SAFETY: it gives a symbol, or leaves null.
    unsafe {
        libc::dladdr1(address, info.as_mut_ptr(), &raw mut symbol, RTLD_DL_SYMENT);
        symbol.cast::<libc::Elf64_Sym>().as_ref().is_some_and(|it| it.st_shndx == 0)
    }
}

/// The definition of `entry` that the program uses, if it is not this library's.
pub fn rival(entry: Entry) -> Option<Address> {
    let used = find(libc::RTLD_DEFAULT, entry.c_name());
    (Module::holding(used)? != Module::holding(find as _)? && !is_stub(used))
        .then_some(Address::of(used))
}

/// Decides who serves the operators. It takes the loader's lock, and so runs before `main`.
#[cold]
pub fn settle<M: Malloc>() {
    let runtime = weak!("_ZSt15get_new_handlerv");
    if runtime.is_null() {
        ARE_UNWANTED.store(M::IS_PLAIN, Relaxed);
    } else if !IS_SETTLED.load(Relaxed) {
        let next = |entry: Entry| find(libc::RTLD_NEXT, entry.c_name());
        // Another malloc's operators would bypass this one altogether.
        let has_own = || {
            let home = |address: *mut c_void| Module::holding(address);
            let new = home(next(Entry::New));
            new != home(runtime) && new != home(next(Entry::Malloc))
                || Entry::operators().any(|it| rival(it).is_some())
        };
        let serves = if M::IS_PLAIN { rival(Entry::Malloc).is_none() } else { M::sees_operators() };
        if serves && !has_own() {
            IS_DIRECT.store(true, Relaxed);
        } else {
            IS_BYPASSED.store(true, Relaxed);
            Entry::operators().for_each(|it| STAND_INS[it as usize].store(next(it), Relaxed));
        }
    }
    IS_SETTLED.store(true, Release);
}

/// What an operator returns, unless it has to jump.
#[doc(hidden)]
#[repr(C)]
pub struct Outcome {
    result: Address,
    jump: *mut c_void,
}

/// # Safety
/// The first two are the arguments of the operator `entry`.
#[doc(hidden)]
pub unsafe extern "C" fn serve<M: Malloc>(
    first: usize,
    second: usize,
    _: usize,
    entry: Entry,
) -> Outcome {
    let jump = |jump| Outcome { result: Address(0), jump };
    if !IS_SETTLED.load(Acquire) {
        keeping_errno(settle::<M>);
        let stand_in = STAND_INS[entry as usize].load(Relaxed);
        if !stand_in.is_null() {
            return jump(stand_in);
        }
    }
    let seen_as = |plain| if M::sees_operators() { entry } else { plain };
    if entry >= Entry::Delete {
        // SAFETY: the caller's promise.
        unsafe { M::free(seen_as(Entry::Free), Address(first)) };
        return jump(null_mut());
    }
    match alignment(entry, second)
        .and_then(|align| M::allocate(seen_as(Entry::Malloc), first, align))
    {
        Some(block) => Outcome { result: block.address(), jump: null_mut() },
        None => jump(runtimes(entry)),
    }
}

/// The alignment that a form of `new` is asked for, if it is valid.
#[inline(always)]
fn alignment(entry: Entry, second: usize) -> Option<usize> {
    if entry >= Entry::NewAligned {
        Some(second).filter(|it| it.is_power_of_two())
    } else {
        Some(ALIGN)
    }
}

/// The fast path of an operator: its result, if it needs no help from [`serve`].
///
/// # Safety
/// As for [`serve`].
#[doc(hidden)]
#[inline(always)]
pub unsafe fn serve_directly<M: Malloc>(
    first: usize,
    second: usize,
    entry: Entry,
) -> Option<MaybeUninit<Address>> {
    if !IS_DIRECT.load(Relaxed) {
        None
    } else if entry >= Entry::Delete {
        // SAFETY: the caller's promise.
        unsafe { M::free(entry, Address(first)) };
        Some(MaybeUninit::uninit())
    } else {
        let block = M::allocate_cached(first, alignment(entry, second)?)?;
        Some(MaybeUninit::new(block.address()))
    }
}

/// The runtime's definition, which may have come in with a plugin.
#[cold]
fn runtimes(entry: Entry) -> *mut c_void {
    // SAFETY: this loads nothing.
    let open =
        |name: &CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let loaded =
        [c"libstdc++.so.6", c"libc++.so.1"].into_iter().map(open).filter(|it| !it.is_null());
    let mut found =
        [libc::RTLD_NEXT].into_iter().chain(loaded).map(|scope| find(scope, entry.c_name()));
    // If a new-handler makes room, the block will come from `malloc`.
    // SAFETY: that is the type of `std::get_new_handler`.
    let get_handler: Option<extern "C" fn() -> usize> =
        unsafe { core::mem::transmute(weak!("_ZSt15get_new_handlerv")) };
    if get_handler.is_none_or(|get| get() != 0) {
        IS_BYPASSED.store(true, Relaxed);
    }
    found.find(|found| !found.is_null()).unwrap_or_else(|| {
        if entry.name().ends_with("nothrow_t") {
            return null_mut();
        }
        die(format_args!("operator new has failed, and there is no C++ runtime to throw with"))
    })
}

/// Exports every operator over a [`Malloc`], whose `start` must call [`settle`].
#[macro_export]
macro_rules! export_operators {
    ($malloc:ty) => {
        $crate::with_operators!($crate::export_operators, @each $malloc;);
    };
    (@each $malloc:ty; $($entry:ident $name:literal)*) => {$(const _: () = {
        type Result = ::core::mem::MaybeUninit<$crate::alloc::address::Address>;

        // The last call is a jump in an optimised build, so no exception meets this frame.
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn operator(first: usize, second: usize, third: usize) -> Result {
            // SAFETY: these are the operator's arguments, and whatever the registers hold past them.
            unsafe {
                $crate::cxx::serve_directly::<$malloc>(first, second, $crate::Entry::$entry)
                    .unwrap_or_else(|| serve_or_jump(first, second, third))
            }
        }

        #[unsafe(naked)]
        unsafe extern "C" fn serve_or_jump(_: usize, _: usize, _: usize) -> Result {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rax, [rip + {stand_ins} + 8 * {entry}]", "test rax, rax", "jnz 3f",
                ".irp r, rdi, rsi, rdx", "push \\r", ".cfi_adjust_cfa_offset 8", ".endr",
                "mov ecx, {entry}", "call {serve}", "mov rcx, rdx",
                ".irp r, rdx, rsi, rdi", "pop \\r", ".cfi_adjust_cfa_offset -8", ".endr",
                "test rcx, rcx", "jnz 2f", "ret",
                "2: mov rax, rcx",
                "3: jmp rax",
                ".cfi_endproc",
                stand_ins = sym $crate::cxx::STAND_INS,
                entry = const $crate::Entry::$entry as usize,
                serve = sym $crate::cxx::serve::<$malloc>,
            );
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "adrp x16, {stand_ins} + 8 * {entry}",
                "ldr x16, [x16, :lo12:{stand_ins} + 8 * {entry}]", "cbnz x16, 3f",
                "stp x0, x1, [sp, #-32]!", ".cfi_adjust_cfa_offset 32",
                "stp x2, x30, [sp, #16]", ".cfi_offset x30, -8",
                "mov w3, {entry}", "bl {serve}", "mov x16, x1", "mov x17, x0",
                "ldp x2, x30, [sp, #16]", ".cfi_restore x30",
                "ldp x0, x1, [sp], #32", ".cfi_adjust_cfa_offset -32",
                "cbnz x16, 3f", "mov x0, x17", "ret",
                "3: br x16",
                ".cfi_endproc",
                stand_ins = sym $crate::cxx::STAND_INS,
                entry = const $crate::Entry::$entry as usize,
                serve = sym $crate::cxx::serve::<$malloc>,
            );
        }
    };)*};
}
