//! The whole verdict as one JSON document. `docs/check.md` describes its fields.

use clearheap_wire::check::{Action, Amount, Level, Occasion};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::coverage::Coverage;
use super::words;
use crate::verdict::code::{Frame, Role, Stack};
use crate::verdict::model::{Crash, Ending, Event, Fault, Leak, Outcome, Process, Scan, Verdict};

/// Raised only when a field goes, or changes its meaning.
const VERSION: u32 = 1;

/// The document. Its long arrays are made as they are written.
pub fn json(verdict: &Verdict) -> impl Serialize {
    #[derive(Serialize)]
    struct Document<E, L, P> {
        version: u32,
        verdict: &'static str,
        errors: E,
        leaks: L,
        processes: P,
        checked: Vec<&'static str>,
        not_checked: Vec<&'static str>,
        gaps: Vec<String>,
    }

    let processes = verdict.processes.iter();
    let Coverage { checked, unchecked, gaps } = Coverage::of(verdict);
    Document {
        version: VERSION,
        verdict: outcome(verdict.outcome()),
        errors: Array(processes.clone().flat_map(|of| of.faults.iter().map(|it| fault(of, it)))),
        leaks: Array(
            processes.clone().flat_map(|of| of.leaks().iter().rev().map(|it| leak(of, it))),
        ),
        processes: Array(processes.map(process)),
        checked,
        not_checked: unchecked,
        gaps,
    }
}

struct Array<I>(I);

impl<I: Iterator<Item = Value> + Clone> Serialize for Array<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

fn outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Clean => "clean",
        Outcome::Faulty => "faulty",
        Outcome::Unchecked => "unchecked",
    }
}

fn fault(process: &Process, fault: &Fault) -> Value {
    let block = fault.block.as_ref().map(|block| {
        json!({
            "address": hex(block.address),
            "size": block.size,
            "offset": fault.address.wrapping_sub(block.address) as i64,
            "allocated": event(&block.allocated),
            "freed": block.freed.as_ref().map(event),
        })
    });
    json!({
        "kind": words::fault_name(fault.kind),
        "message": words::fault(fault),
        "pid": process.pid,
        "thread": fault.event.thread,
        "count": fault.count,
        "access": words::action_name(fault.action),
        "noticed_late": fault.action == Action::EarlierWrite,
        "system_call": fault.system_call.as_ref().map(|(name, _)| name),
        "address": hex(fault.address),
        "size": fault.size,
        "stack": stack(&fault.event.stack),
        "block": block,
    })
}

fn leak(process: &Process, leak: &Leak) -> Value {
    json!({
        "kind": words::leak_name(leak.kind),
        "message": words::leak(leak),
        "pid": process.pid,
        "failing": leak.is_failing,
        "bytes": leak.direct.bytes,
        "blocks": leak.direct.blocks,
        "indirect": amount(leak.indirect),
        "stack": stack(&leak.allocated.stack),
    })
}

fn process(process: &Process) -> Value {
    json!({
        "pid": process.pid,
        "parent": process.parent,
        "command": process.arguments,
        "fork": process.is_fork,
        "level": match process.level {
            Level::Leaks => "leaks",
            Level::Contents => "contents",
            Level::Accesses => "accesses",
        },
        "ending": match process.ending {
            Ending::Running => "running",
            Ending::Finished => "finished",
            Ending::Stopped => "stopped",
            Ending::Replaced => "replaced",
            Ending::Escaped | Ending::Vanished => "vanished",
            Ending::Garbled => "garbled",
        },
        "crash": process.crash.as_ref().map(crash),
        "heap": process.scan.as_ref().map(heap),
        "suppressed_errors": process.suppressed.total().findings,
    })
}

fn crash(crash: &Crash) -> Value {
    json!({
        "signal": crash.signal_name(),
        "address": crash.address.map(hex),
        "thread": crash.event.thread,
        "stack": stack(&crash.event.stack),
    })
}

fn heap(scan: &Scan) -> Value {
    let [definite, indirect, possible, reachable] =
        scan.kinds.map(|kinds| kinds.map(amount)).unwrap_or_default();
    json!({
        "when": match scan.occasion {
            Occasion::Exit => "exit",
            Occasion::ImmediateExit => "_exit",
            Occasion::Signal => "signal",
            Occasion::Request => "request",
        },
        "allocated": amount(scan.allocated),
        "in_use": amount(scan.in_use),
        "definitely_lost": definite,
        "indirectly_lost": indirect,
        "possibly_lost": possible,
        "still_reachable": reachable,
        "suppressed": amount(scan.suppressed.total().amount),
    })
}

fn amount(amount: Amount) -> Value {
    json!({ "bytes": amount.bytes, "blocks": amount.blocks })
}

fn event(event: &Event) -> Value {
    json!({ "thread": event.thread, "stack": stack(&event.stack) })
}

fn stack(stack: &Stack) -> Value {
    stack.0.iter().map(frame).collect()
}

fn frame(Frame { code, .. }: &Frame) -> Value {
    json!({
        "function": code.function,
        "file": code.file,
        "line": code.line,
        "module": code.module.as_ref().map(|(path, _)| path.to_string_lossy()),
        "offset": code.module.as_ref().map(|&(_, offset)| hex(offset)),
        "inlined": code.role == Role::Inlined,
    })
}

/// JSON's numbers cannot hold every address.
fn hex(address: u64) -> String {
    format!("{address:#x}")
}
