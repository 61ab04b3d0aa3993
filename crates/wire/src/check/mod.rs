//! What the checker tells the command. Each [`Finding`] travels in a [`Message::Other`].
//!
//! ```text
//! Started  (Fault | Repeated | Gap | Exec ExecFailed? | scan)*  Crash?  scan?
//! scan = Leak* Totals
//! ```
//!
//! The child of a `fork` sends `Started` again. A process has finished properly only if its last
//! `Totals` has an occasion other than [`Occasion::Request`].
//!
//! After a [`Fault`] or a [`Crash`] the thread waits until the listener has heard it. So the report
//! can appear in order with the program's output, and the listener can end the program there.

mod encoding;
mod options;

use clearheap_alloc::address::Address;

use self::encoding::{choices, records};
pub use self::options::{Level, Listing, Options};
use crate::CodeAddress;
#[cfg(doc)]
use crate::{Message, Module};

/// Sent to a checked process, this signal has it scan for leaks and go on. It is `SIGRTMAX`.
pub const SCAN_SIGNAL: i32 = 64;

/// One thing that the checker has to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding<'a> {
    /// The checker runs.
    Started(Started),
    /// The first fault of its kind with its stack.
    Fault(Fault<'a>),
    /// A fault has happened again. It is sent at each power of two, and before each `Totals`.
    Repeated(Repeated),
    /// Something goes unchecked. Each kind is sent once.
    Gap(Gap),
    /// The process or a child of its own is about to execute a program, or has been spawned.
    Exec(Exec<'a>),
    /// That has failed.
    ExecFailed(ExecFailed),
    /// A signal is about to kill the process.
    Crash(Crash<'a>),
    /// Part of a scan, in no order.
    Leak(Leak<'a>),
    /// The end of a scan.
    Totals(Totals),
}

/// A place in the code that stays meaningful after its module is unloaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Frame(usize);

/// Innermost first, from the program's own call or access on. It is empty if it is unknown.
pub type Stack<'a> = &'a [Frame];

impl Frame {
    const IN_MODULE: usize = 1 << 63;
    const OFFSET_BITS: u32 = 36;

    /// Code in the [`Module`] of that number, at `offset` from its bias.
    pub fn in_module(number: u32, offset: usize) -> Option<Self> {
        let fits = offset >> Self::OFFSET_BITS == 0 && number >> (63 - Self::OFFSET_BITS) == 0;
        fits.then_some(Self(Self::IN_MODULE | (number as usize) << Self::OFFSET_BITS | offset))
    }

    /// Code outside all modules, such as a JIT's.
    pub fn loose(address: CodeAddress) -> Self {
        Self(address.0 & !Self::IN_MODULE)
    }

    /// Its module's number and its offset from the module's bias, or else its address. The process
    /// has announced the module before, in one of its rings.
    pub fn place(self) -> Result<(u32, usize), CodeAddress> {
        match self.0.checked_sub(Self::IN_MODULE) {
            Some(bits) => Ok(((bits >> Self::OFFSET_BITS) as u32, bits % (1 << Self::OFFSET_BITS))),
            None => Err(CodeAddress(self.0)),
        }
    }
}

impl Exec<'_> {
    /// The most bytes of a [`program`](Self::program).
    pub const MAX_PROGRAM: usize = 256;
}

records! {
    /// How this process is checked.
    pub struct Started {
        /// Its id, as it sees it.
        pub pid: u32,
        /// It is lower than the command asked for if there is an obstacle.
        pub level: Level,
        /// Why translation cannot run.
        pub obstacle: Option<Obstacle>,
        /// Whether it is the child of a `fork`, and has executed nothing since.
        pub is_fork: bool,
    }

    /// A misuse of the heap.
    pub struct Fault<'a> {
        /// Its place among the process's faults, from 0.
        pub number: u32,
        /// What is wrong.
        pub kind: FaultKind,
        /// What the program did.
        pub action: Action,
        /// The first byte of the access, or the pointer that was freed.
        pub address: Address,
        /// The bytes of the access. It is 0 for a free.
        pub size: usize,
        /// The first byte of the access that is forbidden, or the pointer that was freed.
        pub offending: Address,
        /// The function that made the access for the program: `memcpy`, `free`, `read`. It is the
        /// frame inside `stack`, by its linker name. It is empty for the program's own instruction.
        pub function: &'a str,
        /// For a system call, the parameter by its name in the manual: `buf`.
        pub parameter: &'a str,
        /// Who did it, and where. For [`Action::EarlierWrite`], where it was noticed.
        pub event: Event<'a>,
        /// The block that `offending` lies in or next to.
        pub block: Option<Block<'a>>,
        /// Where `offending` lies.
        pub region: Region,
    }

    /// Who did something, and where.
    pub struct Event<'a> {
        /// From 1 for the main thread, in the order in which threads first came to the checker.
        pub thread: u32,
        /// Where.
        pub stack: Stack<'a>,
    }

    /// A call that allocated or freed a block.
    pub struct Call<'a> {
        /// The frame inside the event's stack, by its linker name: `malloc`, `_Znwm`, `_ZdaPv`.
        pub function: &'a str,
        /// Who called, and from where.
        pub event: Event<'a>,
    }

    /// A block, and its history.
    pub struct Block<'a> {
        /// Its first byte.
        pub address: Address,
        /// The bytes asked for.
        pub size: usize,
        /// Where it came from.
        pub allocated: Call<'a>,
        /// Where it was freed, if it was before the fault.
        pub freed: Option<Call<'a>>,
    }

    /// How often a fault has happened.
    pub struct Repeated {
        /// Its [`Fault::number`].
        pub number: u32,
        /// In all, so far.
        pub count: u64,
    }

    /// Something that is not checked, whatever the level.
    pub struct Gap {
        /// What.
        pub kind: GapKind,
        /// The code that is to blame, if it is known.
        pub frame: Option<Frame>,
    }

    /// A program in which the checker should start.
    pub struct Exec<'a> {
        /// Its [`Started::pid`], or 0 if that is not known.
        pub pid: u32,
        /// The end of its path or name.
        pub program: &'a [u8],
    }

    /// The latest [`Exec`] of a process has come to nothing.
    pub struct ExecFailed {
        /// Its [`Exec::pid`].
        pub pid: u32,
    }

    /// A fatal signal.
    pub struct Crash<'a> {
        /// Its number.
        pub signal: u32,
        /// Whether the processor raised it.
        pub is_fault: bool,
        /// Whether the program jumped to `address`. The stack is then the caller's, or empty if
        /// it was no call.
        pub is_jump: bool,
        /// Whether `address` lies in the newest frame of the thread's stack.
        pub is_in_frame: bool,
        /// The address that the processor refused, if it was the processor that raised the signal.
        pub address: Option<Address>,
        /// Whether the refused access was a write, if that is known.
        pub writes: Option<bool>,
        /// The bytes of the refused access, or 0 if that is not known.
        pub size: usize,
        /// The thread that took it, and where it was.
        pub event: Event<'a>,
    }

    /// The blocks of one kind that came from one stack.
    pub struct Leak<'a> {
        /// How they can be reached.
        pub kind: LeakKind,
        /// The blocks themselves.
        pub direct: Amount,
        /// The indirectly lost blocks that these own. They have records of their own too.
        pub indirect: Amount,
        /// Where they came from. The thread is that of one of them.
        pub allocated: Call<'a>,
    }

    /// Some blocks.
    #[derive(Default)]
    pub struct Amount {
        /// The bytes asked for.
        pub bytes: u64,
        /// How many.
        pub blocks: u64,
    }

    /// The heap's figures. A forked child's include its parent's up to the fork.
    pub struct Totals {
        /// Why they were taken.
        pub occasion: Occasion,
        /// Every allocation so far.
        pub allocated: Amount,
        /// How many of them were freed.
        pub frees: u64,
        /// The rest.
        pub in_use: Amount,
        /// Whether there was a scan. Without one, the four amounts are zero.
        pub scanned: bool,
        /// See [`LeakKind`].
        pub definitely_lost: Amount,
        /// See [`LeakKind`].
        pub indirectly_lost: Amount,
        /// See [`LeakKind`].
        pub possibly_lost: Amount,
        /// See [`LeakKind`].
        pub still_reachable: Amount,
    }
}

choices! {
    /// Why translation cannot run.
    pub enum Obstacle {
        /// The processor is no x86-64.
        Architecture,
        /// It lacks BMI2 or XSAVE.
        Processor,
        /// The shadow's 16 TiB of addresses could not be reserved, as under `ulimit -v`.
        AddressSpace,
        /// Memory that is both writable and executable could not be mapped.
        ExecutableMemory,
    }

    /// What is wrong.
    pub enum FaultKind {
        /// An access to a freed block.
        UseAfterFree,
        /// An access past a block's end.
        HeapOverflow,
        /// An access before a block's start.
        HeapUnderflow,
        /// A free of a freed block.
        DoubleFree,
        /// A free of an address at which no block starts.
        InvalidFree,
        /// A free by a function that does not belong to the allocating one.
        MismatchedFree,
    }

    /// What the program did.
    pub enum Action {
        /// A load, or a read by a function of libc.
        Read,
        /// A store, or a write by a function of libc.
        Write,
        /// It gave a system call a buffer to read.
        KernelRead,
        /// It gave a system call a buffer to fill.
        KernelWrite,
        /// It changed forbidden bytes at some earlier time. Only [`Level::Contents`] finds these.
        EarlierWrite,
        /// It called `free`, `realloc` or a `delete`.
        Free,
    }

    /// Where an address lies.
    pub enum Region {
        /// In the heap.
        Heap,
        /// In the stack of the thread at fault.
        Stack,
        /// In a module's code or data.
        Module,
        /// Anywhere else.
        Unknown,
    }

    /// What goes unchecked.
    pub enum GapKind {
        /// The program has a malloc of its own, so its blocks never come to the checker.
        OwnMalloc,
        /// The program has its own `operator new` or `delete`, so mismatches are not looked for.
        OwnOperators,
        /// A thread ran untranslated for a while, from an instruction that is not understood.
        UnknownInstruction,
        /// The translated code has filled its room, and new code runs unchecked.
        CacheFull,
        /// A thread could not be stopped for a scan, so pointers in its registers were not seen.
        RunningThread,
        /// A scan lacked memory or `/proc`, and did not run.
        NoScan,
    }

    /// How blocks can be reached, as valgrind sorts them.
    pub enum LeakKind {
        /// By no pointer.
        DefinitelyLost,
        /// Only from lost blocks.
        IndirectlyLost,
        /// Only through a pointer into a block's middle.
        PossiblyLost,
        /// By pointers to each block's start.
        StillReachable,
    }

    /// Why totals were taken.
    pub enum Occasion {
        /// `exit`, or a return from `main`. libc and libstdc++ have freed their own blocks.
        Exit,
        /// `_exit`, `_Exit` or `quick_exit`.
        ImmediateExit,
        /// A fatal signal.
        Signal,
        /// [`SCAN_SIGNAL`]. The process goes on.
        Request,
    }
}
