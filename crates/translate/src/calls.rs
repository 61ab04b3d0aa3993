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
//!
//! A call to another module reads its target from a word that hardly ever changes. It becomes a
//! direct call to a guard, which the processor finds sooner than an entry of a table.

use core::arch::{global_asm, naked_asm};
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use crate::Pc;
use crate::assembler::{Arithmetic, Memory, NOT_ZERO, RSP, SCRATCH, Width};
use crate::cache::{CacheAddress, Link};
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

/// A guard that is in no table, by the highest byte of the address that it compares with.
#[derive(Clone, Copy)]
pub struct LoneGuard(CacheAddress);

impl LoneGuard {
    /// Makes it refuse every target, for a ring or another mapping may still lead to it.
    pub fn close(self) {
        // SAFETY: the byte is in the cache, which only the gate's holder writes.
        unsafe { AtomicU8::from_ptr(self.0.as_ptr()) }.store(0x80, Ordering::Relaxed);
    }
}

impl Emitter {
    /// Emits the code that the guards outside tables fall back on.
    pub fn define_look_ups(&mut self) {
        LOOK_UP.store(self.code.here().get(), Ordering::Relaxed);
        self.look_up(Table::Returns, Place::Returned);
        self.call_look_up = self.code.here();
        self.look_up(Table::Calls, Place::Called);
    }

    fn look_up(&mut self, table: Table, place: Place) {
        self.mark_pushed(place, Pc(0));
        self.code.load(SCRATCH, table.target());
        let entry = self.tables.select(&mut self.code, table);
        self.code.jump_through(entry);
    }

    pub fn direct_call(&mut self, step: &Step, target: Pc) {
        self.push_return_address(step);
        if self.is_conventional {
            self.direct([0xe8], Entry::Callee, target, step);
            self.return_guard(step.next_pc());
        } else {
            self.direct([0xe9], Entry::Body, target, step);
        }
    }

    /// Calls the address in `word`, which is most likely `expected`.
    pub fn call_through(&mut self, step: &Step, word: u64, expected: Option<Pc>) {
        self.push_return_address(step);
        self.load_word_at(word);
        let Some(expected) = expected else { return self.indirect_call(step) };
        self.code.store(slot!(target), SCRATCH);
        self.direct([0xe8], Entry::Linked, expected, step);
        self.return_guard(step.next_pc());
    }

    /// Calls the address in the scratch register, after [`Self::push_return_address`].
    pub fn indirect_call(&mut self, step: &Step) {
        if !self.is_conventional {
            return self.indirect_jump();
        }
        self.code.store(slot!(target), SCRATCH);
        let entry = self.tables.select(&mut self.code, Table::Calls);
        self.code.op(Width::Dword, [0xff], 2, entry); // call
        self.return_guard(step.next_pc());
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

    fn return_guard(&mut self, pc: Pc) {
        let look_up = CacheAddress::new(LOOK_UP.load(Ordering::Relaxed)).expect("its definition");
        self.mark_pushed(Place::Returned, pc);
        self.lone_guard(Table::Returns, pc).point_to(look_up);
        self.code.pop_scratch();
        self.scratch = Scratch::Unknown;
    }

    pub fn linked_guard(&mut self, pc: Pc) {
        self.mark_pushed(Place::Called, pc);
        self.lone_guard(Table::Calls, pc).point_to(self.call_look_up);
    }

    /// Compares `pc` with a target that is on its way to `table`, and returns the link for another.
    fn lone_guard(&mut self, table: Table, pc: Pc) -> Link {
        let narrow = i32::try_from(pc.0);
        match narrow {
            Ok(address) => {
                self.code.op(Width::Qword, [0x81], Arithmetic::Cmp as u8, table.target());
                self.code.push(address);
            }
            Err(_) => self.code.set_wide(SCRATCH, pc.0),
        }
        self.lone_guards.push(LoneGuard(self.code.last_byte()));
        if narrow.is_err() {
            self.code.arithmetic(Arithmetic::Cmp, SCRATCH, table.target());
        }
        self.code.jump_if(NOT_ZERO)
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
