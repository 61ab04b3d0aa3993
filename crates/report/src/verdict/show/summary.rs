//! The last lines: the verdict, its totals, and what it covers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};
use clearheap_text::{DIM, Number, count, printable};
use clearheap_wire::check::{Amount, LeakKind};

use super::coverage::Coverage;
use super::terminal::{RED, YELLOW};
use super::words;
use crate::verdict::code::{Frame, Stack};
use crate::verdict::kinds;
use crate::verdict::model::{Fault, Gap, Outcome, Process, Scan, Verdict, sum};

const GREEN: Style = AnsiColor::Green.on_default().bold();

/// The most faults whose repetitions are told one by one.
const MAX_REPEATED: usize = 10;

const NO_LINES: &str = "build with -g (cargo: debug = true), and do not strip, to see the source";

/// Whether it would say no more than that a thorough check found nothing.
pub fn is_dull(verdict: &Verdict) -> bool {
    verdict.outcome() == Outcome::Clean && Coverage::of(verdict).gaps.is_empty()
}

pub fn write(out: &mut String, verdict: &Verdict) -> fmt::Result {
    let coverage = Coverage::of(verdict);
    let faults = Vec::from_iter(verdict.processes.iter().flat_map(|process| &process.faults));
    let kinds = kinds::ALL
        .map(|kind| sum(verdict.scans().filter_map(|scan| Some(scan.kinds?[kind as usize]))));
    let (style, headline) = headline(verdict, &faults, kinds);
    writeln!(out, "clearheap: {style}{headline}{style:#}")?;

    let mut row = |title: &str, text: &str| match text {
        "" => Ok(()),
        text => writeln!(out, "  {DIM}{title:<12}{DIM:#} {text}"),
    };
    let mut repeated = Vec::from_iter(faults.iter().filter(|fault| fault.count > 1));
    repeated.sort_by_key(|fault| Reverse(fault.count));
    for fault in repeated.iter().take(MAX_REPEATED) {
        row("repeated:", &repetition(fault))?;
    }
    row("in use:", &amounts(kinds, &kinds::ALL[2..]).join("; "))?;
    row("suppressed:", &suppressed(verdict))?;
    if !coverage.checked.is_empty() {
        row("checked:", &format!("{} ({})", coverage.checked.join(", "), extent(verdict)))?;
        row("not checked:", &coverage.unchecked.join(", "))?;
    }
    coverage.gaps.iter().try_for_each(|gap| row("gap:", gap))?;
    row("no lines:", if lacks_lines(verdict) { NO_LINES } else { "" })
}

/// Whether debug information would tell more: the findings have the program's frames, but no source.
fn lacks_lines(verdict: &Verdict) -> bool {
    let stacks = Vec::from_iter(verdict.processes.iter().flat_map(|process| {
        let faults = process.faults.iter().map(|fault| &fault.event.stack);
        let crash = process.crash.iter().filter(|it| it.is_failure()).map(|it| &it.event.stack);
        faults.chain(crash).chain(process.leaks().iter().map(|leak| &leak.allocated.stack))
    }));
    let is_bare = |Frame { code, .. }: &Frame| code.module.is_some() && !code.is_runtime();
    !stacks.iter().copied().any(Stack::has_own_file)
        && stacks.iter().any(|stack| stack.0.iter().any(is_bare))
}

/// The line that ends a scan on demand.
pub fn write_scan(out: &mut String, process: &Process, scan: &Scan) -> fmt::Result {
    let found = match scan.kinds.map(|kinds| amounts(kinds, &kinds::ALL)) {
        Some(found) if found.is_empty() => "no blocks in use".into(),
        Some(found) => found.join("; "),
        None => format!("{} in use, not scanned", words::bytes(scan.in_use.bytes)),
    };
    writeln!(out, "clearheap: scanned process {}: {found}\n", process.pid)
}

fn headline(verdict: &Verdict, faults: &[&Fault], kinds: [Amount; 4]) -> (Style, String) {
    let mut by_kind = BTreeMap::<_, u64>::new();
    faults.iter().for_each(|fault| *by_kind.entry(fault.kind).or_default() += 1);
    let by_kind =
        by_kind.into_iter().map(|(kind, n)| format!("{} {}", Number(n), words::fault_name(kind)));
    let mut found = Vec::new();
    if !faults.is_empty() {
        let by_kind = Vec::from_iter(by_kind).join(", ");
        found.push(format!("{} ({by_kind})", count(faults.len() as u64, "fault")));
    }
    let leaks = || verdict.scans().flat_map(|scan| &scan.leaks);
    let is_grave = |&kind: &LeakKind| {
        kind <= LeakKind::IndirectlyLost || leaks().any(|leak| leak.kind == kind && leak.is_failing)
    };
    found.extend(amounts(kinds, &Vec::from_iter(kinds::ALL.into_iter().filter(is_grave))));

    let crashed = verdict
        .processes
        .iter()
        .filter(|process| process.crash.as_ref().is_some_and(|crash| crash.is_failure()));
    match crashed.count() {
        0 => {}
        number => found.push(format!("{} crashed", words::processes(number))),
    }
    let program = verdict.processes.iter().rfind(|process| process.is_program);
    let is_reached = program.is_some_and(|program| !program.gaps.iter().any(Gap::hides_blocks));
    match verdict.outcome() {
        Outcome::Faulty => (RED, found.join("; ")),
        Outcome::Unchecked if is_reached => {
            (RED, "no verdict: the program was not checked to its end".into())
        }
        Outcome::Unchecked if program.is_some() => {
            (RED, "no verdict: the program's heap was not checked".into())
        }
        Outcome::Unchecked => (RED, "no verdict: the checker never started in the program".into()),
        Outcome::Clean if !found.is_empty() => {
            (YELLOW, format!("no heap faults; {}", found.join("; ")))
        }
        Outcome::Clean if !verdict.is_whole() => {
            (YELLOW, "nothing found, but not every process could be checked".into())
        }
        Outcome::Clean if verdict.scans().all(|scan| scan.kinds.is_none()) => {
            (GREEN, "no faults".into())
        }
        Outcome::Clean if kinds[LeakKind::PossiblyLost as usize].blocks > 0 => {
            (GREEN, "no faults and no certain leaks".into())
        }
        Outcome::Clean => (GREEN, "no faults and no leaks".into()),
    }
}

fn amounts(kinds: [Amount; 4], wanted: &[LeakKind]) -> Vec<String> {
    let present = wanted.iter().filter(|&&kind| kinds[kind as usize].blocks > 0);
    present.map(|&kind| words::lost(kind, kinds[kind as usize])).collect()
}

fn repetition(fault: &Fault) -> String {
    let (stack, callers) = (&fault.event.stack, fault.event.stack.callers());
    let own = callers.iter().position(stack.own_frames()).unwrap_or(0);
    let place = callers[own..].iter().find_map(|Frame { code, .. }| {
        match (code.own_file().and(code.file_name()), code.line) {
            (Some(file), Some(line)) => Some(format!(" at {file}:{line}")),
            _ => code.bare_name().map(|function| format!(" in {function}")),
        }
    });
    let (name, place) = (words::fault_name(fault.kind), place.unwrap_or_default());
    printable(format!("the {name}{place}, {} times", Number(fault.count)).as_bytes())
}

fn suppressed(verdict: &Verdict) -> String {
    let faults = verdict.processes.iter().map(|process| process.suppressed.total().findings).sum();
    let leaked = sum(verdict.scans().map(|scan| scan.suppressed.total().amount));
    let faults = (faults > 0).then(|| count(faults, "fault"));
    let leaked = (leaked.blocks > 0)
        .then(|| format!("{} in {}", words::bytes(leaked.bytes), count(leaked.blocks, "block")));
    Vec::from_iter(faults.into_iter().chain(leaked)).join("; ")
}

fn extent(verdict: &Verdict) -> String {
    let processes = words::processes(verdict.processes.len());
    // A fork's figure includes its parent's, so the figures of several cannot be added up.
    match Vec::from_iter(verdict.scans().map(|scan| scan.allocated.blocks))[..] {
        [0] if verdict.processes.len() == 1 => format!("{processes}; malloc was never called"),
        [blocks] if verdict.processes.len() == 1 => {
            format!("{processes}, {}", count(blocks, "allocation"))
        }
        _ => processes,
    }
}
