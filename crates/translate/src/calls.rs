//! Calls and returns, translated so that the processor still predicts each return.
//!
//! ```text
//! call f     push <the program's return address>
//!            call f'
//!            <guard>                           ; where the processor expects the return
//!
//! f'         pop  [ring + low bits of rsp]
//!
//! ret        push [ring + low bits of rsp]
//!            ret
//! ```
//!
//! Each thread has a *ring*, which keeps the cache's return addresses off the program's stack. It
//! is only a hint: a deeper call or a change of stacks leaves a wrong one there. So the guard
//! compares the program's return address with its own, and goes to [`Table::Returns`] if they differ.

use core::arch::{global_asm, naked_asm};
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use crate::Pc;
use crate::assembler::{Arithmetic, Memory, NOT_ZERO, RSP, SCRATCH, Width};
use crate::cache::CacheAddress;
use crate::emit::{Emitter, Scratch};
use crate::mappings::Entry;
use crate::marks::{Mark, Place};
use crate::tables::Table;
use crate::thread::{offset_of_variable, slot};
use crate::trace::Step;

/// It comes out of each thread's stack. A call that goes deeper than this takes long anyway.
const RING_SIZE: u32 = 2048;

global_asm!(
    ".pushsection .tdata,\"awT\",@progbits",
    ".balign 64",
    ".globl clearheap_translate_ring",
    ".hidden clearheap_translate_ring",
    ".type clearheap_translate_ring,@tls_object",
    "clearheap_translate_ring: .rept {words}", ".quad {unexpected}", ".endr",
    ".popsection",
    words = const RING_SIZE / 8,
    unexpected = sym unexpected_return,
);

/// The code that returns by way of the table.
static LOOK_UP: AtomicU64 = AtomicU64::new(0);

/// What a new thread's ring is full of.
#[unsafe(naked)]
unsafe extern "C" fn unexpected_return() {
    naked_asm!(".cfi_startproc", "jmp [rip + {}]", ".cfi_endproc", sym LOOK_UP)
}

/// The guard that follows a call, by the highest byte of the address that it compares with.
#[derive(Clone, Copy)]
pub struct CallGuard(CacheAddress);

impl CallGuard {
    /// Makes it refuse every return, for a ring may still lead to it.
    pub fn close(self) {
        // SAFETY: the byte is in the cache, which only the gate's holder writes.
        unsafe { AtomicU8::from_ptr(self.0.as_ptr()) }.store(0x80, Ordering::Relaxed);
    }
}

impl Emitter {
    /// Emits the code that a guard after a call falls back on.
    pub fn define_look_up(&mut self) {
        LOOK_UP.store(self.code.here().get(), Ordering::Relaxed);
        self.mark_pushed(Place::Returned, Pc(0));
        self.code.load(SCRATCH, Memory::at(RSP, 0));
        let entry = self.tables.select(&mut self.code, Table::Returns);
        self.code.jump_through(entry);
    }

    pub fn direct_call(&mut self, step: &Step, target: Pc) {
        self.push_return_address(step);
        if self.is_conventional {
            self.direct([0xe8], Entry::Callee, target, step);
            self.call_guard(step.next_pc());
        } else {
            self.direct([0xe9], Entry::Body, target, step);
        }
    }

    /// Calls the address in the scratch register, after [`Self::push_return_address`].
    pub fn indirect_call(&mut self, step: &Step) {
        if !self.is_conventional {
            return self.indirect_jump();
        }
        self.code.store(slot!(target), SCRATCH);
        let entry = self.tables.select(&mut self.code, Table::Calls);
        self.code.op(Width::Dword, [0xff], 2, entry); // call
        self.call_guard(step.next_pc());
    }

    pub fn push_return_address(&mut self, step: &Step) {
        match i32::try_from(step.next_pc().0) {
            Ok(address) => {
                self.code.push(0x68_u8);
                self.code.push(address);
            }
            Err(_) => {
                self.code.set(SCRATCH, step.next_pc().0);
                self.code.push_scratch();
            }
        }
        self.mark_pushed(Place::Before, step.pc());
    }

    fn call_guard(&mut self, pc: Pc) {
        self.mark_pushed(Place::Returned, pc);
        let (top, narrow) = (Memory::at(RSP, 0), i32::try_from(pc.0));
        match narrow {
            Ok(address) => {
                self.code.op(Width::Qword, [0x81], Arithmetic::Cmp as u8, top);
                self.code.push(address);
            }
            Err(_) => self.code.set_wide(SCRATCH, pc.0),
        }
        self.call_guards.push(CallGuard(self.code.last_byte()));
        if narrow.is_err() {
            self.code.arithmetic(Arithmetic::Cmp, SCRATCH, top);
        }
        let look_up = CacheAddress::new(LOOK_UP.load(Ordering::Relaxed)).expect("its definition");
        self.code.jump_if(NOT_ZERO).point_to(look_up);
        self.code.pop_scratch();
        self.scratch = Scratch::Unknown;
    }

    /// Moves the cache's return address from the stack to the ring.
    pub fn callee(&mut self, pc: Pc) {
        self.mark_pushed(Place::Before, pc);
        self.with_ring(0, 0x8f, 0); // pop
    }

    /// Returns, and drops `arguments` more bytes from the stack.
    pub fn ret(&mut self, arguments: i32) {
        if !self.is_conventional {
            self.code.load(SCRATCH, Memory::at(RSP, 0));
            self.code.drop_from_stack(8 + arguments);
            self.mark(Place::Jumped, Pc(0));
            return self.indirect_jump();
        }
        if arguments > 0 {
            self.code.load(SCRATCH, Memory::at(RSP, 0));
            self.code.store(Memory::at(RSP, arguments).into(), SCRATCH);
            self.code.drop_from_stack(arguments);
            self.mark_pushed(Place::Returned, Pc(0));
        }
        self.with_ring(-8, 0xff, 6); // push
        self.marks.push(Mark { pushed: 16, ..self.mark_here(Place::Returned, Pc(0)) });
        self.code.push(0xc3_u8);
    }

    /// Emits an instruction on the ring's word for the stack's at `rsp + distance`.
    fn with_ring(&mut self, distance: i32, opcode: u8, extension: u8) {
        self.code.op(Width::Dword, [0x8d], SCRATCH.0, Memory::at(RSP, distance)); // lea
        self.code.keep_bits(SCRATCH, RING_SIZE - 8);
        self.code.push(0x64_u8); // fs
        let word = Memory::at(SCRATCH, offset_of_variable!("clearheap_translate_ring"));
        self.code.op(Width::Dword, [opcode], extension, word);
    }
}
