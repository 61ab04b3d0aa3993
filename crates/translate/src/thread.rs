//! What translated code keeps for each thread. It lies at a fixed offset from `fs`, so that no
//! register is needed to reach it.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use crate::assembler::{Operand, Reg};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct State {
    /// The program's value of each register that translated code is using for itself.
    pub spills: [u64; 16],
    /// The processor's registers, while the thread is in the gate.
    pub registers: [u64; 16],
    /// Its flags meanwhile, as `lahf; seto al` leave them.
    pub arithmetic_flags: u64,
    /// Where an indirect call goes, or an indirect jump that no guard has taken.
    pub target: u64,
    /// The program's flags, during an exact test.
    pub flags: u64,
    /// The address that an exact test failed at, and a bit for each offending byte from there on.
    pub address: u64,
    pub offending: u64,
    /// The indices of a gather or scatter.
    pub indices: [u64; 8],
    /// Where to go on after the gate.
    pub resume: u64,
    /// The program's signal mask, while the thread is in the gate.
    pub signal_mask: u64,
}

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl clearheap_translate_state",
    ".hidden clearheap_translate_state",
    ".type clearheap_translate_state,@tls_object",
    "clearheap_translate_state: .zero {size}",
    ".popsection",
    size = const size_of::<State>(),
);

/// A thread-local variable's distance from the thread pointer, which is the same in every thread.
macro_rules! offset_of_variable {
    ($name:literal) => {{
        let offset: i64;
        // SAFETY: this reads an entry of the global offset table, which the loader has filled.
        unsafe {
            core::arch::asm!(
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTTPOFF]"),
                out(reg) offset,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        offset as i32
    }};
}
pub(crate) use offset_of_variable;

/// That of the state.
pub fn offset() -> i32 {
    offset_of_variable!("clearheap_translate_state")
}

/// This thread's state.
pub fn state() -> *mut State {
    let thread: *mut State;
    // SAFETY: the ABI puts the thread pointer at its own address.
    unsafe { asm!("mov {}, fs:[0]", out(reg) thread, options(readonly, nostack, preserves_flags)) };
    thread.wrapping_byte_offset(offset() as isize)
}

/// Clears this thread's copies of register values, which a search for pointers would find.
///
/// # Safety
///
/// The caller runs inside [`natively`](crate::natively).
pub unsafe fn forget_spills() {
    // SAFETY: during a native call none of the state is in use, and all zeros are valid.
    unsafe { state().write_bytes(0, 1) }
}

/// The operand for a field of the running thread's state.
macro_rules! slot {
    ($field:ident) => {
        $crate::thread::slot_at(core::mem::offset_of!($crate::thread::State, $field))
    };
}
pub(crate) use slot;

pub fn slot_at(field: usize) -> Operand {
    Operand::Thread(offset() + field as i32)
}

/// Where the program's value of `register` is kept.
pub fn spill_slot(register: Reg) -> Operand {
    slot_at(offset_of!(State, spills) + 8 * register.number())
}
