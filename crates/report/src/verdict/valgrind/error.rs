//! A finding in valgrind's words, which CTest and others match letter for letter.

use clearheap_text::Number;
use clearheap_wire::check::{Action, Amount, FaultKind, LeakKind, Region};

use crate::verdict::code::Stack;
use crate::verdict::kinds;
use crate::verdict::model::{Block, Crash, Fault, Leak};
use crate::verdict::suppress::{Subject, SubjectKind};

/// What valgrind calls an error. The log and the XML have the same parts.
pub struct Error<'a> {
    /// As the XML names it.
    pub kind: &'static str,
    pub thread: u32,
    pub what: String,
    /// For a leak: its bytes with those that it holds, and its own blocks.
    pub leaked: Option<Amount>,
    pub subject: Subject<'a>,
    /// Further lines, each perhaps with a stack.
    pub more: Vec<(String, Option<&'a Stack>)>,
}

impl<'a> Error<'a> {
    pub fn fault(fault: &'a Fault) -> Self {
        let (kind, what) = match (&fault.system_call, fault.action) {
            (Some((name, parameter)), _) => (
                "SyscallParam",
                format!("Syscall param {name}({parameter}) points to unaddressable byte(s)"),
            ),
            _ if fault.kind == FaultKind::MismatchedFree => {
                ("MismatchedFree", "Mismatched free() / delete / delete []".into())
            }
            (_, Action::Free) => {
                ("InvalidFree", "Invalid free() / delete / delete[] / realloc()".into())
            }
            (_, action) => access(action != Action::Read, fault.size),
        };
        // For a whole buffer valgrind gives the first bad byte.
        let is_buffer = fault.system_call.is_some() || fault.event.stack.entry().is_some();
        let address = if is_buffer { fault.offending } else { fault.address };
        let mut more = match (&fault.block, fault.region) {
            (Some(block), _) => history(address, block),
            (None, Region::Stack) => {
                let thread = fault.event.thread;
                vec![(format!("Address {address:#x} is on thread {thread}'s stack"), None)]
            }
            (None, Region::Module) => {
                vec![(format!("Address {address:#x} is in a segment of a mapped file"), None)]
            }
            (None, Region::Heap | Region::Unknown) => vec![(nowhere(address), None)],
        };
        if fault.action == Action::EarlierWrite {
            more.push((
                "The write came earlier: the first stack is where it was noticed".into(),
                None,
            ));
        }
        let (thread, subject) = (fault.event.thread, fault.subject());
        Self { kind, thread, what, leaked: None, subject, more }
    }

    /// `None` unless the processor refused an address.
    pub fn crash(crash: &'a Crash) -> Option<Self> {
        let subject = crash.subject()?;
        let (kind, what) = match subject.kind {
            SubjectKind::Jump => {
                ("InvalidJump", "Jump to the invalid address stated on the next line".into())
            }
            _ => access(crash.writes == Some(true), crash.size.unwrap_or(0)),
        };
        let more = Vec::from_iter(crash.address.map(|address| (nowhere(address), None)));
        Some(Self { kind, thread: crash.event.thread, what, leaked: None, subject, more })
    }

    pub fn leak(leak: &'a Leak, records: usize) -> Self {
        let leaked = Amount { bytes: leak.direct.bytes + leak.indirect.bytes, ..leak.direct };
        let parts = match leak.indirect.bytes {
            0 => String::new(),
            held => format!(" ({} direct, {} indirect)", Number(leak.direct.bytes), Number(held)),
        };
        let what = format!(
            "{}{parts} bytes in {} blocks are {} in loss record {} of {}",
            Number(leaked.bytes),
            Number(leaked.blocks),
            kinds::phrase(leak.kind),
            Number(leak.rank as u64),
            Number(records as u64),
        );
        let kind = match leak.kind {
            LeakKind::DefinitelyLost => "Leak_DefinitelyLost",
            LeakKind::IndirectlyLost => "Leak_IndirectlyLost",
            LeakKind::PossiblyLost => "Leak_PossiblyLost",
            LeakKind::StillReachable => "Leak_StillReachable",
        };
        let (thread, subject) = (1, leak.subject());
        Self { kind, thread, what, leaked: Some(leaked), subject, more: Vec::new() }
    }
}

fn access(writes: bool, size: u64) -> (&'static str, String) {
    match writes {
        true => ("InvalidWrite", format!("Invalid write of size {size}")),
        false => ("InvalidRead", format!("Invalid read of size {size}")),
    }
}

fn nowhere(address: u64) -> String {
    format!("Address {address:#x} is not stack'd, malloc'd or (recently) free'd")
}

fn history(address: u64, block: &Block) -> Vec<(String, Option<&Stack>)> {
    let end = block.address + block.size;
    let (distance, relation) = match address {
        _ if address < block.address => (block.address - address, "before"),
        _ if address >= end => (address - end, "after"),
        _ => (address - block.address, "inside"),
    };
    let (distance, size) = (Number(distance), Number(block.size));
    let place =
        format!("Address {address:#x} is {distance} bytes {relation} a block of size {size}");
    let allocated = Some(&block.allocated.stack);
    match &block.freed {
        Some(freed) => vec![
            (format!("{place} free'd"), Some(&freed.stack)),
            ("Block was alloc'd at".into(), allocated),
        ],
        None => vec![(format!("{place} alloc'd"), allocated)],
    }
}

/// What the processor objected to, if it raised the signal.
pub fn crash_event(crash: &Crash) -> Option<&'static str> {
    crash.is_fault.then_some(match crash.signal {
        libc::SIGSEGV if crash.address.is_none() => "General Protection Fault",
        libc::SIGSEGV => "Access not within mapped region",
        libc::SIGBUS => "Non-existent physical address",
        libc::SIGFPE => "Arithmetic exception",
        _ => "Illegal opcode",
    })
}
