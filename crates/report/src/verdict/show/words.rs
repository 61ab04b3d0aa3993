//! What a finding is called, and the sentence that tells it. Every report uses these.

use std::fmt::Write;

use clearheap_text::count;
use clearheap_wire::check::{Action, Amount, FaultKind, LeakKind, Region};

use crate::verdict::kinds;
use crate::verdict::model::{Block, Crash, Event, Fault, Leak};

pub fn fault_name(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::UseAfterFree => "use-after-free",
        FaultKind::HeapOverflow => "heap-overflow",
        FaultKind::HeapUnderflow => "heap-underflow",
        FaultKind::DoubleFree => "double-free",
        FaultKind::InvalidFree => "invalid-free",
        FaultKind::MismatchedFree => "mismatched-free",
    }
}

pub fn leak_name(kind: LeakKind) -> String {
    kinds::phrase(kind).replace(' ', "-")
}

pub fn action_name(action: Action) -> &'static str {
    match action {
        Action::Read | Action::KernelRead => "read",
        Action::Write | Action::KernelWrite | Action::EarlierWrite => "write",
        Action::Free => "free",
    }
}

/// The function that the program called, as its source spells it: `malloc`, `new[]`.
pub fn entry(event: &Event) -> Option<&str> {
    let function = event.stack.entry()?.function.as_deref()?;
    Some(function.trim_start_matches("operator ").split('(').next().unwrap_or(function))
}

pub fn fault(fault: &Fault) -> String {
    let function = entry(&fault.event).unwrap_or("free");
    let what = match (fault.kind, &fault.block) {
        (FaultKind::DoubleFree, Some(block)) => {
            return format!("{function} of a block of {} that is already freed", bytes(block.size));
        }
        (FaultKind::MismatchedFree, Some(block)) => {
            let from = entry(&block.allocated).unwrap_or("malloc");
            return format!("{function} of a block of {} that came from {from}", bytes(block.size));
        }
        _ if fault.action == Action::Free => format!("{function} of an address"),
        _ if fault.action == Action::EarlierWrite => "an earlier write".into(),
        _ => {
            let by = match (&fault.system_call, entry(&fault.event)) {
                (Some((name, _)), _) => format!(" by the system call {name}"),
                (None, Some(name)) => format!(" by {name}"),
                (None, None) => String::new(),
            };
            format!("{} of {}{by},", action_name(fault.action), bytes(fault.size))
        }
    };
    let place = match (&fault.block, fault.region) {
        (Some(block), _) => place(fault, block),
        (None, Region::Stack) => "on the stack".into(),
        (None, Region::Module) => "in a global variable or a constant".into(),
        (None, Region::Heap) => format!("at {:#x}, where the heap has no block", fault.address),
        (None, Region::Unknown) => format!("outside the heap, at {:#x}", fault.address),
    };
    format!("{what} {place}")
}

fn place(fault: &Fault, block: &Block) -> String {
    let state = if block.freed.is_some() { "freed " } else { "" };
    let it = format!("a {state}block of {}", bytes(block.size));
    let (start, end) = (block.address, block.address + block.size);
    let beyond = fault.address.saturating_add(fault.size).saturating_sub(end);
    match fault.address {
        at if at < start => format!("{} before {it}", bytes(start - at)),
        at if at == end => format!("just past the end of {it}"),
        at if at > end => format!("{} past the end of {it}", bytes(at - end)),
        _ if beyond > 0 && block.freed.is_none() => {
            format!("running {} past the end of {it}", bytes(beyond))
        }
        at if at == start => format!("at the start of {it}"),
        at => format!("{} into {it}", bytes(at - start)),
    }
}

/// Each event of a fault, latest first, with what happened there.
pub fn events(fault: &Fault) -> Vec<(String, &Event)> {
    let verb = match (fault.kind, fault.action) {
        (FaultKind::DoubleFree, _) => "freed again",
        (_, Action::Free) => "freed",
        (_, Action::Read | Action::KernelRead) => "read",
        (_, Action::Write | Action::KernelWrite) => "written",
        (_, Action::EarlierWrite) => "noticed",
    };
    let mut events = vec![(verb, &fault.event)];
    if let Some(block) = &fault.block {
        events.extend(block.freed.iter().map(|freed| ("freed", freed)));
        events.push(("allocated", &block.allocated));
    }
    let has_threads = events.iter().any(|(_, event)| event.thread != 1);
    events.into_iter().map(|(verb, event)| (caption(verb, event, has_threads), event)).collect()
}

/// "allocated by malloc in thread 2".
pub fn caption(verb: &str, event: &Event, names_thread: bool) -> String {
    let by = entry(event).map(|function| format!(" by {function}")).unwrap_or_default();
    let thread = if names_thread { format!(" in thread {}", event.thread) } else { String::new() };
    format!("{verb}{by}{thread}")
}

pub fn leak(leak: &Leak) -> String {
    let mut text = lost(leak.kind, leak.direct);
    if let Amount { bytes: held, blocks: blocks @ 1.. } = leak.indirect {
        let _ = write!(text, ", holding {} more in {}", bytes(held), count(blocks, "block"));
    }
    let _ = match leak.bytes_before {
        Some(0) => write!(text, " (new since the last scan)"),
        Some(before) if before < leak.direct.bytes => {
            write!(text, " ({} more than at the last scan)", bytes(leak.direct.bytes - before))
        }
        _ => Ok(()),
    };
    text
}

/// "4 bytes definitely lost in 1 block".
pub fn lost(kind: LeakKind, amount: Amount) -> String {
    format!("{} {} in {}", bytes(amount.bytes), kinds::phrase(kind), count(amount.blocks, "block"))
}

pub fn crash(crash: &Crash) -> String {
    let signal = crash.signal_name();
    let access = match crash.writes {
        _ if crash.is_jump => "a jump to",
        Some(true) => "a write at",
        Some(false) => "a read at",
        None => "an access at",
    };
    match crash.address {
        _ if !crash.is_refused_access() => signal,
        Some(address) if crash.is_jump && crash.event.stack.0.is_empty() => {
            format!("{signal}, from {access} {address:#x} (an overwritten return address?)")
        }
        Some(address) if crash.is_in_frame && !crash.is_jump => {
            format!("{signal}, from {access} {address:#x} (a stack overflow?)")
        }
        Some(address @ ..0x1000) => {
            format!("{signal}, from {access} {address:#x} (a null pointer?)")
        }
        Some(address) => format!("{signal}, from {access} {address:#x}"),
        None => format!("{signal}, from an impossible or misaligned address (a wild pointer?)"),
    }
}

pub fn bytes(number: u64) -> String {
    count(number, "byte")
}

/// "1 process", "2 processes".
pub fn processes(number: usize) -> String {
    count(number as u64, "process").replace("processs", "processes")
}
