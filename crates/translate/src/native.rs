//! Calls from translated code to native code, and the other way round.
//!
//! Both go through functions with unwind tables, so that a stack can be walked across them.

use core::arch::naked_asm;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::Pc;
use crate::assembler::{Reg, SCRATCH};
use crate::cache::{Area, CacheAddress};

/// Code that acts as `ret`: the translated kind, once there is a cache.
static RETURN: AtomicPtr<()> = AtomicPtr::new(plain_return as *mut ());

pub fn resume_through(ret: CacheAddress) {
    RETURN.store(ret.as_ptr(), Ordering::Release);
}

/// Runs `work` natively, and so unchecked and at full speed. From its return on the thread runs
/// translated, whether or not it did before; hence calls must not nest. Before
/// [`start`](crate::start) this is a plain call.
///
/// The result comes back in a register, and so leaves no copy for a search for pointers to find.
#[inline(always)]
pub fn natively<F: FnOnce() -> usize>(work: F) -> usize {
    extern "C" fn run<F: FnOnce() -> usize>(work: &mut ManuallyDrop<F>) -> usize {
        // SAFETY: this runs once, and `work` is not used again.
        (unsafe { ManuallyDrop::take(work) })()
    }
    let mut work = ManuallyDrop::new(work);
    // SAFETY: `run` gets the argument that it declares.
    unsafe { leave((&raw mut work).cast(), run::<F> as *const ()) }
}

/// The addresses at which a thread leaves the cache on purpose.
pub fn ways_out() -> [Pc; 2] {
    [Pc(leave as *const () as u64), Pc(call_translated as *const () as u64 + RETURN_OFFSET)]
}

/// Emits the body of a function that `replacement` stands in for.
pub fn emit_call(code: &mut Area, replacement: *const ()) {
    code.set(Reg(10), replacement as u64);
    code.set(SCRATCH, call_r10 as *const () as u64);
    code.jump_through(SCRATCH);
}

#[unsafe(naked)]
unsafe extern "C" fn plain_return() {
    naked_asm!("ret")
}

/// Calls `function` with `argument`.
#[unsafe(naked)]
unsafe extern "C" fn leave(argument: *mut (), function: *const ()) -> usize {
    naked_asm!(".cfi_startproc", "mov r10, rsi", "jmp {}", ".cfi_endproc", sym call_r10)
}

#[unsafe(naked)]
unsafe extern "C" fn call_r10() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 8", ".cfi_adjust_cfa_offset 8",
        "call r10",
        // A stale pointer would hide a leak, be it in the callee's frame or in a scratch register.
        "xorps xmm15, xmm15",
        ".irp line, 1, 2, 3, 4, 5, 6, 7, 8", "movaps [rsp - 16 * \\line], xmm15", ".endr",
        ".irp scratch, ecx, edx, esi, edi, r8d, r9d, r10d", "xor \\scratch, \\scratch", ".endr",
        "add rsp, 8", ".cfi_adjust_cfa_offset -8",
        "jmp [rip + {}]",
        ".cfi_endproc",
        sym RETURN,
    )
}

/// The distance from `call_translated` to the address that its callee returns to.
const RETURN_OFFSET: u64 = 32;

/// Calls `function` in the cache with the first three arguments, and returns natively.
///
/// # Safety
///
/// The caller runs natively, and `function` takes these arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn call_translated(first: u64, second: u64, third: u64, function: u64) {
    naked_asm!(
        ".cfi_startproc",
        "2:",
        "sub rsp, 8", ".cfi_adjust_cfa_offset 8",
        "lea rax, [rip + 3f]",
        "push rax", ".cfi_adjust_cfa_offset 8",
        "push rcx", ".cfi_adjust_cfa_offset 8",
        "jmp [rip + {ret}]", ".cfi_adjust_cfa_offset -16",
        ".org 2b + {offset}, 0xcc",
        "3:",
        "add rsp, 8", ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        ret = sym RETURN,
        offset = const RETURN_OFFSET,
    )
}
