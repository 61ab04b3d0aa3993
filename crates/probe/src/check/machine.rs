//! What differs between processors. Only x86-64 has a translator.

use core::arch::asm;
use core::mem::ManuallyDrop;

use clearheap_alloc::address::Address;
use clearheap_wire::CodeAddress;
use libc::ucontext_t;

pub use self::arch::*;
use crate::unwind::Registers;

/// Runs `work` on the stack that ends at `top`. No walk can cross the switch.
///
/// # Safety
/// The stack is large enough, aligned to 16 bytes, and not in use.
#[inline(always)]
pub unsafe fn on_stack<F: FnOnce() -> usize>(top: Address, work: F) -> usize {
    extern "C" fn run<F: FnOnce() -> usize>(work: &mut ManuallyDrop<F>) -> usize {
        // SAFETY: this runs once, and `work` is not used again.
        (unsafe { ManuallyDrop::take(work) })()
    }
    let mut work = ManuallyDrop::new(work);
    let result;
    // SAFETY: the caller's promise. The old stack pointer is in a register that calls preserve.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov r12, rsp", "mov rsp, {top}", "call {run}", "mov rsp, r12",
            top = in(reg) top.0, run = sym run::<F>,
            in("rdi") &raw mut work, lateout("rax") result, out("r12") _, clobber_abi("C"),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mov x20, sp", "mov sp, {top}", "bl {run}", "mov sp, x20",
            top = in(reg) top.0, run = sym run::<F>,
            inlateout("x0") &raw mut work => result, out("x20") _, clobber_abi("C"),
        );
    }
    result
}

#[inline(always)]
pub fn prefetch(address: Address) {
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address.0, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address.0, options(nomem, nostack, preserves_flags));
    }
}

/// A frame that is about to run `pc`, with its registers in DWARF's order.
pub fn frame(pc: u64, values: impl IntoIterator<Item = u64>) -> Registers {
    let mut registers = Registers::at(CodeAddress(pc as usize));
    (0..).zip(values).for_each(|(number, value)| registers.set(number, value as usize));
    registers
}

#[cfg(target_arch = "x86_64")]
mod arch {
    pub use clearheap_translate::{Shadow, natively};
    use libc::{REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RSI, REG_RSP};

    use super::{Registers, frame, ucontext_t};
    use crate::check::memory::bytes_of;
    use crate::system::{PAGE, is_readable};
    use clearheap_alloc::address::{Address, Span};

    /// The bytes below the stack pointer that a function may use.
    pub const RED_ZONE: usize = 128;

    /// The frame that a signal has interrupted.
    pub fn interrupted(context: &ucontext_t) -> Registers {
        let low = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
        let value = |register| context.uc_mcontext.gregs[register as usize] as u64;
        frame(value(libc::REG_RIP), low.into_iter().chain(libc::REG_R8..=libc::REG_R15).map(value))
    }

    /// The frame that has just called an address with no code, if that is how it got there.
    pub fn caller_of_wild(context: &ucontext_t) -> Option<Registers> {
        let sp = interrupted(context).sp();
        // SAFETY: the word is aligned and readable.
        let word = (sp.is_aligned(8) && is_readable(sp)).then(|| unsafe { *sp.as_ptr::<i64>() })?;
        let mut caller = *context;
        caller.uc_mcontext.gregs[libc::REG_RIP as usize] = word.wrapping_sub(1);
        caller.uc_mcontext.gregs[REG_RSP as usize] += 8;
        Some(interrupted(&caller))
    }

    /// The bytes that the instruction at `pc`, which has just faulted, reads or writes. 0 if unknown.
    pub fn access_size(pc: super::CodeAddress) -> usize {
        let code = Span::at(Address(pc.0), 15);
        let page = Span { end: code.start.align_down(PAGE) + PAGE, ..code };
        let code = if is_readable(code.end) { code } else { code.overlap(page) };
        let can_decode = crate::check::settings::get().shadow.is_some() && is_readable(code.start);
        // SAFETY: both ends are readable.
        if can_decode { clearheap_translate::access_size(unsafe { bytes_of(code) }) } else { 0 }
    }

    /// Whether the access that faulted was a write.
    pub fn was_writing(context: &ucontext_t) -> Option<bool> {
        const PAGE_FAULT: i64 = 14;
        let registers = &context.uc_mcontext.gregs;
        let is_page_fault = registers[libc::REG_TRAPNO as usize] == PAGE_FAULT;
        is_page_fault.then_some(registers[libc::REG_ERR as usize] & 2 != 0)
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use core::ops::Range;

    use super::{Registers, frame, ucontext_t};

    pub const RED_ZONE: usize = 0;

    pub fn interrupted(context: &ucontext_t) -> Registers {
        let machine = &context.uc_mcontext;
        frame(machine.pc, machine.regs.into_iter().chain([machine.sp]))
    }

    pub fn caller_of_wild(context: &ucontext_t) -> Option<Registers> {
        let mut caller = *context;
        caller.uc_mcontext.pc = caller.uc_mcontext.regs[30].wrapping_sub(1);
        Some(interrupted(&caller))
    }

    pub fn access_size(_: super::CodeAddress) -> usize {
        0
    }

    pub fn was_writing(_: &ucontext_t) -> Option<bool> {
        None
    }

    #[inline(always)]
    pub fn natively(work: impl FnOnce() -> usize) -> usize {
        work()
    }

    /// There is never one.
    #[derive(Clone, Copy)]
    pub enum Shadow {}

    impl Shadow {
        pub unsafe fn forbid(self, _: u64, _: u64) {}
        pub unsafe fn allow(self, _: u64, _: u64) {}
        pub fn prefetch(self, _: u64) {}
        pub fn use_huge_pages(self, _: Range<u64>) {}
        pub unsafe fn release(self, _: Range<u64>) {}
    }
}
