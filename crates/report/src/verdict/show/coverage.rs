//! What was checked, and what was not.

use std::collections::HashMap;
use std::ptr;

use clearheap_text::printable;
use clearheap_wire::check::{GapKind, Level, Obstacle};

use super::words::processes;
use crate::verdict::code::Frame;
use crate::verdict::model::{Ending, Gap, Process, Unreached, Verdict};

/// Both lists hold phrases, for a person to read.
#[derive(Default)]
pub struct Coverage {
    pub checked: Vec<&'static str>,
    /// What this kind of check cannot see.
    pub unchecked: Vec<&'static str>,
    /// What went unchecked in some of the processes.
    pub gaps: Vec<String>,
}

impl Coverage {
    pub fn of(verdict: &Verdict) -> Self {
        let mut coverage = Self { gaps: gaps(verdict), ..Self::default() };
        let reached = || {
            let is_reached = |process: &&Process| !process.gaps.iter().any(Gap::hides_blocks);
            verdict.processes.iter().filter(is_reached)
        };
        let Some(level) = reached().map(|process| process.level).min() else {
            coverage.unchecked.push("anything");
            return coverage;
        };
        let (checked, unchecked): (&[_], &[_]) = match level {
            Level::Accesses => (&["every read and write of the heap", "frees"], &[]),
            Level::Contents => {
                (&["writes next to blocks and to freed ones (noticed late)", "frees"], &["reads"])
            }
            Level::Leaks => {
                (&["frees"], &["reads and writes", "a second free of a reused address"])
            }
        };
        coverage.checked.extend(checked);
        coverage.unchecked.extend(unchecked);
        match verdict.scans().any(|scan| scan.kinds.is_some()) {
            true => coverage.checked.push("leaks"),
            false => coverage.unchecked.push("leaks"),
        }
        coverage.unchecked.extend(["uninitialised values", "stack and global arrays"]);
        coverage
    }
}

/// Each reason once, with the processes that it holds for.
fn gaps(verdict: &Verdict) -> Vec<String> {
    let (mut reasons, mut places) = (Vec::<(String, Vec<&Process>)>::new(), HashMap::new());
    for process in &verdict.processes {
        let obstacle = process.obstacle.map(obstacle_text);
        let ending = ending_text(process).map(String::from);
        for reason in obstacle.into_iter().chain(process.gaps.iter().map(gap_text)).chain(ending) {
            let place = *places.entry(reason).or_insert_with_key(|reason| {
                reasons.push((reason.clone(), Vec::new()));
                reasons.len() - 1
            });
            let (_, whose) = &mut reasons[place];
            if whose.last().is_none_or(|&last| !ptr::eq(last, process)) {
                whose.push(process);
            }
        }
    }
    let sentence = |(reason, whose): (String, Vec<&Process>)| {
        let first = format!("{} (process {})", printable(whose[0].name().as_bytes()), whose[0].pid);
        match whose.len() {
            1 => format!("{first}: {reason}"),
            number => format!("{first} and others, {} in all: {reason}", processes(number)),
        }
    };
    reasons.into_iter().map(sentence).collect()
}

fn ending_text(process: &Process) -> Option<&'static str> {
    match process.ending {
        Ending::Finished | Ending::Replaced | Ending::Escaped => None,
        Ending::Running => Some("it still runs, and is checked no further"),
        Ending::Stopped => Some("it was ended at its first fault, so there was no final scan"),
        Ending::Vanished => Some(
            "it was killed outright, or executed a program that is not checked, so there was no \
             final scan",
        ),
        Ending::Garbled => Some("it wrote over the checker's memory, and was checked no further"),
    }
}

pub fn obstacle_text(obstacle: Obstacle) -> String {
    let cause = match obstacle {
        Obstacle::Architecture => "this is no x86-64 processor",
        Obstacle::Processor => "the processor lacks BMI2 or XSAVE",
        Obstacle::AddressSpace => "its address space is limited (ulimit -v?)",
        Obstacle::ExecutableMemory => "it may not map memory that is writable and executable",
    };
    format!("reads go unchecked and writes are noticed late, because {cause}")
}

pub fn gap_text(gap: &Gap) -> String {
    match gap {
        Gap::Seen(kind, frame) => seen_text(*kind, frame.as_ref()),
        Gap::GlobalAllocator => {
            "its blocks go unchecked, because its #[global_allocator] does not call malloc; build \
             it without that"
                .into()
        }
        Gap::Unreached(Unreached { program, .. }) => {
            let guess = "static, setuid, or another user's?";
            format!("{program} was run, but the checker never started in it ({guess})")
        }
    }
}

fn seen_text(kind: GapKind, frame: Option<&Frame>) -> String {
    let text = match kind {
        GapKind::OwnMalloc => {
            "its blocks go unchecked, because it has a malloc of its own; build it without that"
        }
        GapKind::OwnOperators => {
            "mismatched frees go unchecked, because it has its own new or delete"
        }
        GapKind::UnknownInstruction => {
            "a thread ran unchecked for a while, from an unknown instruction"
        }
        GapKind::CacheFull => "it has more code than can be translated, and the rest ran unchecked",
        GapKind::RunningThread => {
            "a thread could not be stopped for a scan, so a leak may be false"
        }
        GapKind::NoScan => "a scan for leaks could not run",
    };
    let place = frame.and_then(|frame| {
        let module = || Some(frame.code.module.as_ref()?.0.to_string_lossy().into_owned());
        frame.code.function.clone().or_else(module)
    });
    place.map_or(text.into(), |place| format!("{text} (in {})", printable(place.as_bytes())))
}
