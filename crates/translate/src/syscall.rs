//! The system calls that come to the gate: those that concern the translator, and those with buffers.

use core::arch::asm;
use core::ops::Range;

use libc::{c_int, c_long};

use crate::assembler::{RAX, RDI, RSP};
use crate::thread::State;
use crate::translator::{Translator, program_registers};
use crate::{Access, Client, Pc, Registers, buffers, own_memory};

/// The registers of a system call's arguments: rdi, rsi, rdx, r10, r8 and r9.
const ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];

const WATCHED: [c_long; 11] = [
    libc::SYS_exit_group,
    libc::SYS_rt_sigaction,
    libc::SYS_fork,
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_pkey_mprotect,
    libc::SYS_mlockall,
];

/// The address of an array that says, for the low 16 bits of a call's number, whether it is filtered.
pub fn filter() -> u64 {
    static FILTER: [bool; 1 << 16] = {
        let mut filter = [false; _];
        let mut index = 0;
        while index < WATCHED.len() {
            filter[WATCHED[index] as usize] = true;
            index += 1;
        }
        index = 0;
        while index < buffers::CALLS.len() {
            filter[buffers::CALLS[index].number as usize] = true;
            index += 1;
        }
        filter
    };
    FILTER.as_ptr() as u64
}

/// Makes a system call, and returns what the kernel does: a result, or a negated error number.
///
/// # Safety
///
/// That of the call.
pub unsafe fn raw(number: c_long, arguments: [u64; 6]) -> u64 {
    let result;
    // SAFETY: by the caller's word.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// What becomes of a call that was filtered.
pub enum Outcome {
    /// The thread is yet to make it.
    Pending,
    Done,
    /// The thread goes to this native function instead.
    Leaves(*const ()),
}

/// The arguments of [`Client::exit`].
struct Exit(&'static dyn Client, i32, Registers);

/// Has the thread call the client outside the gate, where other threads can take signals.
fn leave_to_exit(exit: Exit, state: &mut State) -> Outcome {
    const RED_ZONE: u64 = 128;
    extern "C" fn run(Exit(client, status, registers): &Exit) -> ! {
        client.exit(*status, registers)
    }
    let place = (state.registers[RSP.number()] - RED_ZONE - size_of::<Exit>() as u64) & !15;
    // SAFETY: the stack is free below its red zone.
    unsafe { (place as *mut Exit).write(exit) };
    (state.registers[RDI.number()], state.registers[RSP.number()]) = (place, place - 8);
    Outcome::Leaves(run as *const ())
}

impl Translator {
    /// Looks at the call that the thread is about to make.
    pub fn system_call(&mut self, pc: Pc, state: &mut State) -> Outcome {
        let number = c_long::from(state.registers[RAX.number()] as u32);
        let arguments = ARGUMENTS.map(|register| state.registers[register]);
        let [first, second, third, fourth, fifth, _] = arguments;
        let span = first..first.saturating_add(second);
        let tables = &self.emitter.tables;
        let has = |argument: u64, flag: c_int| argument & flag as u64 != 0;

        let result = match number {
            libc::SYS_rt_sigaction if fourth == 8 => {
                // SAFETY: libc passes copies on its own stack, or null.
                Some(unsafe { self.client.sigaction(first as i32, second as _, third as _) } as u64)
            }
            libc::SYS_exit_group => {
                let exit = Exit(self.client, first as i32, program_registers(pc, state));
                return leave_to_exit(exit, state);
            }
            libc::SYS_fork => Some(self.fork(number, arguments, 0, state)),
            libc::SYS_clone if !has(first, libc::CLONE_VM | libc::CLONE_SETTLS) => {
                Some(self.fork(number, [first, 0, third, fourth, fifth, 0], second, state))
            }
            libc::SYS_clone3 => {
                let is_fork = |[flags, .., stack]: [u64; 6]| {
                    !has(flags, libc::CLONE_VM | libc::CLONE_SETTLS) && stack == 0
                };
                buffers::read(first)
                    .is_some_and(is_fork)
                    .then(|| self.fork(number, arguments, 0, state))
            }
            libc::SYS_mmap if !has(fourth, libc::MAP_FIXED) => None,
            libc::SYS_mmap if own_memory().iter().any(|own| overlap(own, &span)) => {
                Some(-libc::ENOMEM as u64)
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect if has(third, libc::PROT_WRITE) => {
                self.mappings.make_volatile(&span, tables);
                None
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect
                if has(third, libc::PROT_READ) && has(third, libc::PROT_EXEC) =>
            {
                None
            }
            libc::SYS_mmap
            | libc::SYS_munmap
            | libc::SYS_mremap
            | libc::SYS_mprotect
            | libc::SYS_pkey_mprotect => {
                self.mappings.forget(&span, tables);
                None
            }
            // Otherwise the kernel would fill the whole shadow with pages.
            libc::SYS_mlockall => {
                let flags = if has(first, libc::MCL_CURRENT) {
                    first | libc::MCL_ONFAULT as u64
                } else {
                    first
                };
                // SAFETY: locking changes no contents.
                Some(unsafe { raw(number, [flags, 0, 0, 0, 0, 0]) })
            }
            _ => {
                let registers = program_registers(pc, state);
                buffers::each(number, arguments, self.shadow, |name, address, size, writes| {
                    if self.shadow.first_forbidden(address, size).is_some() {
                        self.client.bad_access(
                            &Access { pc, address, size, writes, system_call: Some(name) },
                            &registers,
                        );
                    }
                });
                None
            }
        };
        let done = result.inspect(|&result| state.registers[RAX.number()] = result);
        done.map_or(Outcome::Pending, |_| Outcome::Done)
    }

    /// Forks inside the gate, so that the child's translator is whole, and its lock is its own.
    fn fork(
        &self,
        number: c_long,
        arguments: [u64; 6],
        child_stack: u64,
        state: &mut State,
    ) -> u64 {
        // SAFETY: the child gets a copy of all memory, and goes on with the same stack.
        let result = self.client.fork(&|| unsafe { raw(number, arguments) } as i64);
        if result == 0 && child_stack != 0 {
            state.registers[RSP.number()] = child_stack;
        }
        result as u64
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
