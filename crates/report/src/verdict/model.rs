//! What a check found, with its code named and its suppressions applied.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use clearheap_wire::check::{
    Action, Amount, FaultKind, GapKind, LeakKind, Level, Obstacle, Occasion, Region,
};

use super::code::{Frame, Stack};
use super::suppress::Origin;

/// The findings of a program and of all its descendants.
#[derive(Default)]
pub struct Verdict {
    /// In the order in which they started.
    pub processes: Vec<Process>,
}

/// The verdict in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing was found that counts.
    Clean,
    /// There is a fault, or a leak that counts.
    Faulty,
    /// Nothing was found, but the program was not checked to its end.
    Unchecked,
}

/// One process, from its `fork` or `exec` to its end or its next `exec`.
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its parent's id.
    pub parent: u32,
    /// Whether it has the id of the program that the user named.
    pub is_program: bool,
    pub(super) is_fork: bool,
    pub(super) arguments: Vec<String>,
    pub(super) executable: Option<PathBuf>,
    pub(super) level: Level,
    pub(super) obstacle: Option<Obstacle>,
    pub(super) gaps: Vec<Gap>,
    pub(super) faults: Vec<Fault>,
    pub(super) crash: Option<Crash>,
    /// The latest.
    pub(super) scan: Option<Scan>,
    /// What each suppression hid of the faults.
    pub(super) suppressed: Suppressed,
    pub(super) ending: Ending,
}

/// How far a process has been followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It has not ended, as far as is known.
    Running,
    /// To its exit, or to a signal that the checker could catch.
    Finished,
    /// To its first fault, where the user wanted it ended.
    Stopped,
    /// To an `exec` of a program that is checked in its turn.
    Replaced,
    /// To an `exec` of a program in which the checker never started.
    Escaped,
    /// It was killed outright, or executed a program without announcing it.
    Vanished,
    /// It wrote over the checker's messages.
    Garbled,
}

/// Something that went unchecked in a process.
#[derive(Clone)]
pub enum Gap {
    /// As the checker saw it, with the code that is to blame.
    Seen(GapKind, Option<Frame>),
    /// It is a Rust program whose global allocator does not call malloc.
    GlobalAllocator,
    /// It executed or spawned a program in which the checker never started.
    Unreached(Unreached),
}

/// A program that was executed.
#[derive(Clone)]
pub struct Unreached {
    /// As the process sees it, or 0 if it is not known.
    pub pid: u32,
    pub program: String,
}

/// A misuse of the heap, however often it happened.
pub struct Fault {
    pub kind: FaultKind,
    pub action: Action,
    pub address: u64,
    pub size: u64,
    /// The first forbidden byte.
    pub offending: u64,
    pub region: Region,
    /// For a system call, its name and that of the parameter.
    pub system_call: Option<(String, String)>,
    pub event: Event,
    pub block: Option<Block>,
    pub count: u64,
}

/// Who did something, and where.
pub struct Event {
    /// From 1, in its process.
    pub thread: u32,
    pub stack: Stack,
}

pub struct Block {
    pub address: u64,
    pub size: u64,
    pub allocated: Event,
    pub freed: Option<Event>,
}

/// A fatal signal.
pub struct Crash {
    pub signal: i32,
    /// Whether the processor raised it.
    pub is_fault: bool,
    pub is_jump: bool,
    /// Whether the address lies in the newest frame of the stack.
    pub is_in_frame: bool,
    /// The address that the processor refused. It names none that no memory can have.
    pub address: Option<u64>,
    pub writes: Option<bool>,
    pub size: Option<u64>,
    pub event: Event,
}

/// The blocks in use at one moment.
pub struct Scan {
    pub occasion: Occasion,
    pub allocated: Amount,
    pub frees: u64,
    pub in_use: Amount,
    /// By [`LeakKind`], less what is suppressed. `None` if the blocks were only counted.
    pub kinds: Option<[Amount; 4]>,
    /// Those that the policy lists, the smallest first.
    pub leaks: Vec<Leak>,
    /// How many leaks there are, listed or not.
    pub records: usize,
    /// How many of them count against the program.
    pub failing: usize,
    pub suppressed: Suppressed,
}

/// The blocks of one kind from one stack.
pub struct Leak {
    pub kind: LeakKind,
    /// Its place among all [`Scan::records`], from 1.
    pub rank: usize,
    pub is_failing: bool,
    pub direct: Amount,
    /// The lost blocks that these hold.
    pub indirect: Amount,
    /// The direct bytes at the process's previous scan, if there was one.
    pub bytes_before: Option<u64>,
    pub allocated: Event,
}

/// What each suppression has hidden.
#[derive(Default)]
pub struct Suppressed(pub BTreeMap<Rc<Origin>, Hidden>);

#[derive(Clone, Copy, Default)]
pub struct Hidden {
    /// Distinct faults or leaks.
    pub findings: u64,
    /// With each repetition of a fault.
    pub times: u64,
    /// The blocks of the leaks.
    pub amount: Amount,
}

impl Suppressed {
    pub fn by(&mut self, origin: &Rc<Origin>) -> &mut Hidden {
        self.0.entry(origin.clone()).or_default()
    }

    pub fn total(&self) -> Hidden {
        self.0.values().fold(Hidden::default(), |total, hidden| Hidden {
            findings: total.findings + hidden.findings,
            times: total.times + hidden.times,
            amount: sum([total.amount, hidden.amount]),
        })
    }
}

pub fn sum(amounts: impl IntoIterator<Item = Amount>) -> Amount {
    amounts.into_iter().fold(Amount::default(), |total, amount| Amount {
        bytes: total.bytes + amount.bytes,
        blocks: total.blocks + amount.blocks,
    })
}

impl Crash {
    /// Whether the program failed by itself, and was not just told to end.
    pub fn is_failure(&self) -> bool {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
        matches!(self.signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGABRT | SIGTRAP)
    }

    pub fn is_refused_access(&self) -> bool {
        self.signal == libc::SIGSEGV && self.is_fault
    }

    /// `SIGSEGV`, or the like.
    pub fn signal_name(&self) -> String {
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
            STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
        match NAMES.split(' ').nth((self.signal as usize).wrapping_sub(1)) {
            Some(name) => format!("SIG{name}"),
            None => format!("SIG{}", self.signal),
        }
    }
}

impl Gap {
    /// Whether the program's blocks do not come to the checker at all.
    pub fn hides_blocks(&self) -> bool {
        matches!(self, Self::Seen(GapKind::OwnMalloc, _) | Self::GlobalAllocator)
    }
}

impl Process {
    /// The verdict on this process alone, as it stands.
    pub fn outcome(&self) -> Outcome {
        let is_fatal =
            |gap: &Gap| gap.hides_blocks() || matches!(gap, Gap::Seen(GapKind::NoScan, _));
        if !self.faults.is_empty() || self.scan.as_ref().is_some_and(|scan| scan.failing > 0) {
            Outcome::Faulty
        } else if self.ending == Ending::Finished && !self.gaps.iter().any(is_fatal) {
            Outcome::Clean
        } else {
            Outcome::Unchecked
        }
    }

    /// Whether it may still have something to tell.
    pub fn is_running(&self) -> bool {
        self.ending == Ending::Running
    }

    /// The last part of its program's name.
    pub(super) fn name(&self) -> &str {
        self.arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub(super) fn used_suppressions(&self) -> impl Iterator<Item = (&Rc<Origin>, &Hidden)> {
        self.suppressed.0.iter().chain(self.scan.iter().flat_map(|scan| &scan.suppressed.0))
    }

    pub(super) fn leaks(&self) -> &[Leak] {
        self.scan.as_ref().map_or(&[], |scan| &scan.leaks)
    }
}

impl Verdict {
    /// A fault anywhere makes it faulty. To be clean, the program itself must have been checked to
    /// its end; a descendant that was not is only named.
    pub fn outcome(&self) -> Outcome {
        if self.processes.iter().any(|process| process.outcome() == Outcome::Faulty) {
            return Outcome::Faulty;
        }
        let program = self.processes.iter().rfind(|process| process.is_program);
        program.map_or(Outcome::Unchecked, Process::outcome)
    }

    /// Whether every descendant too was checked to its end.
    pub fn is_whole(&self) -> bool {
        self.processes.iter().all(|process| {
            let is_checked =
                process.outcome() != Outcome::Unchecked || process.ending == Ending::Replaced;
            is_checked && !process.gaps.iter().any(|gap| matches!(gap, Gap::Unreached(_)))
        })
    }

    pub(super) fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.processes.iter().filter_map(|process| process.scan.as_ref())
    }
}
