//! The one way from translated code to Rust. It saves the registers, blocks signals, takes the
//! translator's lock and moves to a stack of its own, so it writes nothing to the program's.

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::AtomicU32;

use crate::assembler::{Memory, Operand, RAX, RBX, Reg};
use crate::cache::{Area, CacheAddress};
use crate::thread::{self, State, slot, slot_at};
use crate::translator::Translator;

/// The client reports from here, so this has room for a stack unwinder.
const STACK_SIZE: usize = 256 << 10;
/// What `xsave` keeps: the x87, SSE, AVX and AVX-512 registers, which take 2,688 bytes.
const VECTOR_STATE: u32 = 0b1110_0111;

/// What the lock guards.
#[repr(C, align(64))]
struct Guarded {
    stack: [u8; STACK_SIZE],
    vectors: [u8; 4096],
    translator: MaybeUninit<Translator>,
}

struct Shared(UnsafeCell<Guarded>);

// SAFETY: only the holder of `LOCK` touches the contents.
unsafe impl Sync for Shared {}

// SAFETY: all zeros are valid for bytes and for `MaybeUninit`.
static SHARED: Shared = unsafe { core::mem::zeroed() };
/// A futex: 0 when free, 1 when held, 2 when a thread may be waiting.
static LOCK: AtomicU32 = AtomicU32::new(0);
static ALL_SIGNALS: u64 = u64::MAX;

/// # Safety
///
/// No thread is in the gate.
pub unsafe fn install(translator: Translator) {
    // SAFETY: by the caller's word.
    unsafe { (*SHARED.0.get()).translator.write(translator) };
}

/// Emits the gate's two ends, which need the state's offset as a constant, and returns its address.
pub fn emit(code: &mut Area) -> CacheAddress {
    const WAY_BACK: Reg = Reg(15);
    let registers = (0..16).map(|number| {
        (Reg(number), slot_at(offset_of!(State, registers) + 8 * usize::from(number)))
    });

    let way_back = code.here();
    registers.clone().for_each(|(register, slot)| code.load(register, slot));
    code.jump_through(slot!(resume));

    let gate = code.here();
    registers.for_each(|(register, slot)| code.store(slot, register));
    code.load(RBX, Operand::Thread(0));
    code.lea(RBX, Memory::at(RBX, thread::offset()));
    code.set(WAY_BACK, way_back.get());
    code.set(RAX, pass as *const () as u64);
    code.jump_through(RAX);
    gate
}

/// The middle of the gate. It gets the thread's state in `rbx`, and leaves through `r15`.
#[unsafe(naked)]
unsafe extern "C" fn pass() {
    naked_asm!(
        "lahf", "seto al", "mov [rbx + {flags}], rax",
        "mov eax, {sigprocmask}", "mov edi, {setmask}", "lea rsi, [rip + {all_signals}]",
        "lea rdx, [rbx + {signal_mask}]", "mov r10d, 8", "syscall",

        "lea r14, [rip + {lock}]",
        "xor eax, eax", "mov edx, 1", "lock cmpxchg [r14], edx", "jz 3f",
        "2:",
        "mov edx, 2", "mov eax, edx", "xchg [r14], eax", "test eax, eax", "jz 3f",
        "mov eax, {futex}", "mov rdi, r14", "mov esi, {wait}", "xor r10d, r10d", "syscall",
        "jmp 2b",
        "3:",

        "mov r13, rsp",
        "lea rbp, [rip + {shared} + {stack_size}]", "lea rsp, [rbp - 8]",
        // This clears the direction flag, and the one that checks alignment.
        "pushfq", "push 0", "popfq",
        "mov eax, {vector_state}", "xor edx, edx", "xsave64 [rbp]",
        "mov rdi, rbx", "mov rsi, [rsp]", "call {serve}",
        "mov eax, {vector_state}", "xor edx, edx", "xrstor64 [rbp]",
        "popfq",
        "mov rsp, r13",

        "xor eax, eax", "xchg [r14], eax", "cmp eax, 2", "jne 4f",
        "mov eax, {futex}", "mov rdi, r14", "mov esi, {wake}", "mov edx, 1", "syscall",
        "4:",

        "mov eax, {sigprocmask}", "mov edi, {setmask}", "lea rsi, [rbx + {signal_mask}]",
        "xor edx, edx", "mov r10d, 8", "mov r12, [rbx + {flags}]", "jmp {unblock}",
        flags = const offset_of!(State, arithmetic_flags),
        unblock = sym unblock,
        sigprocmask = const libc::SYS_rt_sigprocmask,
        setmask = const libc::SIG_SETMASK,
        futex = const libc::SYS_futex,
        wait = const libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG,
        wake = const libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG,
        signal_mask = const offset_of!(State, signal_mask),
        stack_size = const offset_of!(Guarded, vectors),
        vector_state = const VECTOR_STATE,
        all_signals = sym ALL_SIGNALS,
        lock = sym LOCK,
        shared = sym SHARED,
        serve = sym serve,
    )
}

/// The end of [`pass`].
#[unsafe(naked)]
unsafe extern "C" fn unblock() {
    naked_asm!("syscall", "mov eax, r12d", "add al, 127", "sahf", "jmp r15")
}

/// Where a thread is when it takes signals again.
pub fn unblocked() -> u64 {
    unblock as *const () as u64 + 2
}

extern "C" fn serve(state: &mut State, flags: u64) {
    const DIRECTION: u64 = 1 << 10;
    // SAFETY: this thread holds the lock, and `install` ran before any thread entered the cache.
    let translator = unsafe { (*SHARED.0.get()).translator.assume_init_mut() };
    state.resume = translator.serve(state, flags & DIRECTION != 0);
}
