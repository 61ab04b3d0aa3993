//! Runs the program's signal handlers in the cache, and shows them the program's own state.
//!
//! The client gives the kernel a native handler in place of each of the program's, and that one
//! uses these functions.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{REG_EFL, REG_R11, REG_RIP, REG_RSP, c_int, siginfo_t, ucontext_t};

use crate::assembler::{Reg, SCRATCH};
use crate::cache::CacheAddress;
use crate::marks::{Mark, Place, mark_at, recovery_from};
use crate::native::call_translated;
use crate::thread::{self, State};
use crate::{Pc, gate};

/// The routine that jumps to the address in the scratch register.
static JUMP: AtomicU64 = AtomicU64::new(0);

pub fn redirect_through(jump: CacheAddress) {
    JUMP.store(jump.get(), Relaxed);
}

/// Deals with a memory fault if it is the translator's own. The handler then only has to return.
pub fn recover(context: &mut ucontext_t) -> bool {
    let registers = Gregs::of(context);
    let then = CacheAddress::new(registers.get(REG_RIP)).and_then(recovery_from);
    then.inspect(|then| registers.set(REG_RIP, then.get())).is_some()
}

/// Clears the interrupted thread's stale copies of registers, which a search for pointers would find.
///
/// # Safety
///
/// The caller is a native handler, which the kernel gave `context`.
pub unsafe fn forget_stale_spills(context: &mut ucontext_t) {
    // SAFETY: the interrupted code is the state's only other user.
    let (registers, state) = (Gregs::of(context), unsafe { &mut *thread::state() });
    registers.finish_gate(state);
    if let Some(mark) = registers.mark() {
        let spills = state.spills;
        // SAFETY: at a mark, the state's live parts are those that are put back.
        *state = State { target: state.target, ..unsafe { core::mem::zeroed() } };
        spilled(&mark).map(Reg::number).for_each(|slot| state.spills[slot] = spills[slot]);
    }
}

/// The start of a `siginfo_t` for a fault.
#[repr(C)]
struct Fault {
    number_errno_code: [c_int; 3],
    address: u64,
}

/// What a signal has interrupted.
pub struct Interruption {
    registers: Gregs,
    state: State,
    mark: Option<Mark>,
}

impl Interruption {
    /// Changes a handler's arguments to what they would be without translation.
    ///
    /// # Safety
    ///
    /// The caller is a native handler, which the kernel gave these arguments. It does not return to
    /// the interrupted code without [`Self::handle`].
    pub unsafe fn show(info: &mut siginfo_t, context: &mut ucontext_t) -> Self {
        let (signal, registers) = (info.si_signo, Gregs::of(context));
        // SAFETY: the state is not in use while this runs, and a `Fault` is plain data.
        let (state, Fault { address, .. }) =
            unsafe { (thread::state().read(), &mut *(&raw mut *info).cast::<Fault>()) };
        registers.finish_gate(&state);
        let (interrupted, mark) = (*registers, registers.mark());
        if let Some(mark) = mark {
            registers.show_program(&mark, &state);
            match signal {
                libc::SIGSEGV if mark.place == Place::Wild => *address = state.address,
                libc::SIGILL | libc::SIGFPE if *address == interrupted.get(REG_RIP) => {
                    *address = registers.get(REG_RIP);
                }
                _ => {}
            }
        } else if signal == libc::SIGSEGV
            && Pc(state.resume).is_impossible()
            && CacheAddress::new(interrupted.get(REG_RIP)).is_some()
        {
            // The jump itself faults, and it is the gate's.
            registers.set(REG_RIP, state.resume);
        }
        Self { registers: interrupted, state, mark }
    }

    /// Runs the program's handler in the cache, and makes `context` fit to return to. The handler
    /// may change it, unwind, or never return.
    ///
    /// # Safety
    ///
    /// The arguments are those of [`Self::show`], and the program gave `handler` for the signal.
    pub unsafe fn handle(self, handler: usize, info: *mut siginfo_t, context: *mut ucontext_t) {
        // SAFETY: the caller's promise. Once the handler has returned, its use of the state is over.
        let (shown, registers, state) = unsafe {
            let shown = Gregs::of(&mut *context).get(REG_RIP);
            call_translated((*info).si_signo as u64, info as u64, context as u64, handler as u64);
            (shown, Gregs::of(&mut *context), &mut *thread::state())
        };
        *state = self.state;
        let pc = registers.get(REG_RIP);
        if pc != shown && CacheAddress::new(pc).is_none() {
            state.spills[SCRATCH.number()] = registers.get(REG_R11);
            registers.set(REG_R11, pc);
            registers.set(REG_RIP, JUMP.load(Relaxed));
        } else if let Some(mark) = self.mark {
            registers.set(REG_RIP, self.registers.get(REG_RIP));
            registers.set(REG_RSP, registers.get(REG_RSP) - u64::from(mark.pushed));
            for register in spilled(&mark) {
                state.spills[register.number()] = registers.get(greg(register));
                registers.set(greg(register), self.registers.get(greg(register)));
            }
        }
    }
}

/// The general registers of a signal's context.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Gregs([u64; 23]);

impl Gregs {
    fn of(context: &mut ucontext_t) -> &mut Self {
        // SAFETY: both are 23 words.
        unsafe { &mut *(&raw mut context.uc_mcontext.gregs).cast() }
    }

    fn mark(&self) -> Option<Mark> {
        let mark = CacheAddress::new(self.get(REG_RIP)).and_then(mark_at);
        mark.filter(|mark| mark.place != Place::Unknown)
    }

    /// A signal that came during the gate is delivered just before its end. This does the rest.
    fn finish_gate(&mut self, state: &State) {
        const LOW_FLAGS: u64 = 0xd5;
        const OVERFLOW: u64 = 1 << 11;
        if self.get(REG_RIP) == gate::unblocked() {
            let (saved, others) =
                (state.arithmetic_flags, self.get(REG_EFL) & !(LOW_FLAGS | OVERFLOW));
            self.set(REG_EFL, others | saved >> 8 & LOW_FLAGS | ((saved & 1) * OVERFLOW));
            self.set(REG_RIP, state.resume);
            (0..)
                .zip(state.registers)
                .for_each(|(number, value)| self.set(greg(Reg(number)), value));
        }
    }

    fn get(&self, register: c_int) -> u64 {
        self.0[register as usize]
    }

    fn set(&mut self, register: c_int, value: u64) {
        self.0[register as usize] = value;
    }

    fn show_program(&mut self, mark: &Mark, state: &State) {
        let top = self.get(REG_RSP) + u64::from(mark.pushed);
        let pc = match mark.place {
            Place::Copied => mark.pc.0 + (self.get(REG_RIP) - mark.start.get()),
            // SAFETY: the return that is under way has yet to drop this word.
            Place::Returned => unsafe { ((top - 8) as *const u64).read_unaligned() },
            Place::Called => state.target,
            Place::Jumped => self.get(REG_R11),
            Place::Before | Place::BeforeSpill | Place::Wild | Place::Unknown => mark.pc.0,
        };
        self.set(REG_RIP, pc);
        self.set(REG_RSP, top);
        spilled(mark)
            .for_each(|register| self.set(greg(register), state.spills[register.number()]));
    }
}

/// The registers whose values are in their slots.
fn spilled(mark: &Mark) -> impl Iterator<Item = Reg> + use<> {
    mark.spilled.into_iter().chain((mark.place != Place::BeforeSpill).then_some(SCRATCH))
}

fn greg(register: Reg) -> c_int {
    use libc::{REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RSI};
    let low = [REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI];
    low.get(register.number()).copied().unwrap_or_else(|| REG_R8 + c_int::from(register.0 - 8))
}
