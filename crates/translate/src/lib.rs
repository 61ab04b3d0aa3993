//! Runs x86-64 code with a check before each memory access.
//!
//! ```text
//!  program code          cache                          gate (one thread at a time)
//!  mov rax,[rdi] ──▶  quick test of the shadow ──▶ exact test ──▶ Client::bad_access
//!  jne far            mov rax,[rdi]
//!                     jne ─────────── first time only ──────────▶ translate `far`, patch the jne
//! ```
//!
//! The *shadow* has one bit for each byte of the address space, set where the program must not
//! touch it. The *cache* holds the translated code. Three rules hold throughout:
//!
//! - The program's code is never changed, and its stack holds only its own return addresses. So
//!   exceptions, `longjmp` and coroutines need no support, and a thread can leave the cache anywhere.
//! - Translated code owns `r11`. The program's `r11` lives in a thread-local slot.
//! - Nothing in the cache is ever reused, so no thread has to be stopped to change it.
//!
//! The crate is empty on other processors.
#![no_std]
#![cfg(target_arch = "x86_64")]

extern crate alloc;

mod assembler;
mod buffers;
mod cache;
mod calls;
mod check;
mod emit;
mod exact;
mod exits;
mod flags;
mod gate;
mod heap;
mod mappings;
mod marks;
mod native;
mod plan;
mod relocate;
mod shadow;
mod signal;
mod syscall;
mod tables;
mod thread;
mod trace;
mod translator;

use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::ops::Range;

pub use heap::Heap;
pub use native::natively;
pub use shadow::Shadow;
pub use signal::{Interruption, forget_stale_spills, recover};
pub use thread::forget_spills;

/// An address in the program's own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pc(pub u64);

impl Pc {
    /// Whether no memory can have it, with the usual 48 bits of an address.
    fn is_impossible(self) -> bool {
        !(-1..=0).contains(&(self.0.cast_signed() >> 47))
    }
}

/// What the translator needs from its user.
///
/// These run in the gate: natively, with signals blocked, one at a time. They must keep `errno`,
/// and must not wait for a lock that translated code may hold, nor call [`natively`].
pub trait Client: Sync {
    /// The readable and executable mapping that holds `pc`, if any.
    fn mapping(&self, pc: Pc) -> Option<Mapping>;

    /// The word at `address`, if it is aligned and can be read.
    fn word_at(&self, address: u64) -> Option<u64>;

    /// The program is about to touch forbidden bytes. It does so when this returns.
    fn bad_access(&self, access: &Access, registers: &Registers);

    /// A thread leaves the cache at `pc`. It runs unchecked until it calls [`natively`].
    fn escaped(&self, pc: Pc, why: Escape);

    /// Does the work of `rt_sigaction`, and returns what the kernel would. A handler must be called
    /// through an [`Interruption`].
    ///
    /// # Safety
    ///
    /// Each pointer is null, or to the kernel's `struct sigaction`.
    unsafe fn sigaction(&self, signal: i32, new: *const (), old: *mut ()) -> i64;

    /// Does the work of `exit_group`. Unlike the others, it runs outside the gate.
    fn exit(&self, status: i32, registers: &Registers) -> !;

    /// Calls `fork` once, which returns what the kernel does, and so 0 in the child.
    fn fork(&self, fork: &dyn Fn() -> i64) -> i64;
}

/// A stretch of executable memory.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// Its addresses.
    pub span: Range<u64>,
    /// Whether its code can change without a system call, as a JIT's does. The translation of such
    /// code compares it with the original each time it runs.
    pub volatile: bool,
    /// Whether it keeps to the calling convention, and so passes no flags through calls and returns.
    /// Those of other code are translated as jumps, which are slower.
    pub conventional: bool,
    /// Whether its accesses are checked.
    pub checked: bool,
}

/// A read or write that includes forbidden bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The instruction.
    pub pc: Pc,
    /// The first byte that it touches.
    pub address: u64,
    /// How many bytes it touches.
    pub size: u64,
    /// Whether it changes them.
    pub writes: bool,
    /// The names of the system call and of its parameter, if the kernel makes the access.
    pub system_call: Option<(&'static str, &'static str)>,
}

/// A thread's state at an access, or a few instructions before it with no branch in between.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    /// The next instruction.
    pub pc: Pc,
    /// In the order of their encodings: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub general: [u64; 16],
}

/// Why a thread left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// The client knows of no code there. Most likely the program is about to crash.
    NoCode,
    /// The instruction is unknown, or changes the code segment.
    Instruction,
    /// The cache has no more room.
    CacheFull,
}

/// Why translation cannot run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// The processor lacks BMI2 or XSAVE.
    Processor,
    /// The shadow's addresses could not be reserved.
    Shadow,
    /// The cache could not be mapped.
    Cache,
}

/// A function of the program, and the one that runs natively in its place.
#[derive(Clone, Copy, Debug)]
pub struct Substitute {
    /// Where the program's function starts.
    pub function: Pc,
    /// It gets the same arguments, which must all be in registers. It must not unwind.
    pub replacement: *const (),
}

/// The ranges that the translator has mapped for itself, after [`start`].
pub fn own_memory() -> [Range<u64>; 3] {
    [shadow::SPAN, cache::span(), heap::span()]
}

/// How many bytes of memory the instruction at the start of `code` names, after [`start`].
pub fn access_size(code: &[u8]) -> usize {
    trace::Text::new(Pc(0), code).decoder().decode().memory_size().size()
}

/// Sets the translator up. A thread runs translated once it returns from [`natively`], and so do the
/// threads that it starts.
///
/// # Safety
///
/// It is called at most once, and each replacement behaves as its function does.
pub unsafe fn start(
    client: &'static dyn Client,
    substitutes: &[Substitute],
) -> Result<Shadow, Unavailable> {
    const OSXSAVE: u32 = 1 << 27;
    const BMI2: u32 = 1 << 8;
    if __cpuid(1).ecx & OSXSAVE == 0 || __cpuid_count(7, 0).ebx & BMI2 == 0 {
        return Err(Unavailable::Processor);
    }
    let shadow = Shadow::map().map_err(|_| Unavailable::Shadow)?;
    heap::map().map_err(|_| Unavailable::Shadow)?;
    let cache = cache::Cache::map().map_err(|_| Unavailable::Cache)?;
    let translator = translator::Translator::new(client, shadow, cache, substitutes);
    let routines = translator.routines;
    // SAFETY: no thread is in the cache yet, so none is in the gate.
    unsafe { gate::install(translator) };
    native::resume_through(routines.ret);
    signal::redirect_through(routines.jump);
    Ok(shadow)
}
