//! Tells a person each finding as it comes.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::rc::Rc;

use anstyle::{AnsiColor, Style};
use clearheap_text::{BOLD, DIM, count, printable};
use clearheap_wire::check::{LeakKind, Occasion};

use super::source::Sources;
use super::{stack, summary, words};
use crate::verdict::code::{Code, Role, Stack};
use crate::verdict::model::{Crash, Event, Fault, Leak, Process, Scan, Verdict, sum};
use crate::verdict::suppress::{Proposal, Subject};
use crate::verdict::{Reporter, kinds};

pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

/// The frames of a proposed suppression. valgrind looks at no more by default.
const PROPOSED_FRAMES: usize = 12;

/// How much to tell.
#[derive(Clone, Copy)]
pub struct Detail {
    /// Every leak and every frame, instead of the largest and the user's own.
    pub is_full: bool,
    /// A suppression after each finding.
    pub proposes: bool,
    /// Nothing at the end, if there is nothing to tell but that all is well.
    pub is_quiet: bool,
}

/// A reporter of styled text.
pub struct Terminal<W> {
    out: W,
    detail: Detail,
    sources: Sources,
    /// The first process to have each finding. A test suite may have it in every one.
    told: HashMap<(String, Vec<Rc<Code>>), u32>,
    failure: Option<io::Error>,
}

impl<W: Write> Terminal<W> {
    /// Each finding is one write to `out`.
    pub fn new(out: W, detail: Detail) -> Self {
        Self { out, detail, sources: Sources::new(), told: HashMap::new(), failure: None }
    }

    /// Writes the last lines, and fails if any line has been lost.
    pub fn finish(mut self, verdict: &Verdict) -> io::Result<()> {
        if !(self.detail.is_quiet && summary::is_dull(verdict)) {
            self.tell(|_, text| summary::write(text, verdict));
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn tell(&mut self, write: impl FnOnce(&mut Self, &mut String) -> fmt::Result) {
        let mut text = String::new();
        write(self, &mut text).expect("writing to memory succeeds");
        let result = self.out.write_all(text.as_bytes());
        self.failure = self.failure.take().or(result.err());
    }

    fn finding(&mut self, text: &mut String, process: &Process, finding: Told) -> fmt::Result {
        let Told { style, label, sentence, events, subject } = finding;
        write!(text, "clearheap: {style}{label}:{style:#} {BOLD}{sentence}{BOLD:#}")?;
        writeln!(text, "{}", whose(process))?;

        let identity = (label.into(), events[0].1.stack.identity());
        let first = *self.told.entry(identity).or_insert(process.pid);
        if first != process.pid && !self.detail.is_full {
            return writeln!(text, "  {DIM}at the same place as in process {first}{DIM:#}\n");
        }
        for (caption, event) in events {
            writeln!(text, "  {caption}")?;
            stack::write(text, &event.stack, &mut self.sources, self.detail.is_full)?;
        }
        if let Some(subject) = subject.filter(|_| self.detail.proposes) {
            write!(text, "{}", Proposal::new(subject, proposed_depth(subject.stack)))?;
        }
        writeln!(text)
    }

    /// The largest leaks of one kind, and a line for the rest.
    fn leaks(&mut self, text: &mut String, process: &Process, leaks: &[&Leak]) -> fmt::Result {
        let Some(first) = leaks.first() else { return Ok(()) };
        let limit = match first.kind {
            _ if self.detail.is_full || self.detail.proposes => leaks.len(),
            LeakKind::IndirectlyLost => 5,
            LeakKind::PossiblyLost if !first.is_failing => 3,
            _ => 20,
        };
        let (largest, rest) = leaks.split_at(limit.min(leaks.len()));
        for leak in largest {
            let finding = Told {
                style: if leak.is_failing { RED } else { YELLOW },
                label: if leak.kind == LeakKind::StillReachable { "in use" } else { "leak" },
                sentence: words::leak(leak),
                events: vec![(
                    words::caption("allocated", &leak.allocated, false),
                    &leak.allocated,
                )],
                subject: Some(leak.subject()),
            };
            self.finding(text, process, finding)?;
        }
        if !rest.is_empty() {
            let lost = words::lost(first.kind, sum(rest.iter().map(|leak| leak.direct)));
            let stacks = count(rest.len() as u64, "more stack");
            writeln!(text, "clearheap: and {lost} from {stacks}; --full lists them\n")?;
        }
        Ok(())
    }
}

/// A fault, a leak or a crash, in words.
struct Told<'a> {
    style: Style,
    label: &'static str,
    sentence: String,
    /// Each with its caption. There is at least one.
    events: Vec<(String, &'a Event)>,
    subject: Option<Subject<'a>>,
}

/// Deep enough to get to the user's own code, or it would hide every use of the same container.
fn proposed_depth(stack: &Stack) -> usize {
    let library = stack.0.iter().position(stack.own_frames()).unwrap_or(0);
    let calls = stack.0[..library].iter().filter(|frame| frame.code.role != Role::Inlined);
    PROPOSED_FRAMES.max(calls.count() + 1)
}

/// Nothing for the program that the user named.
fn whose(process: &Process) -> String {
    match process.is_program {
        true => String::new(),
        false => format!(" [{}, process {}]", printable(process.name().as_bytes()), process.pid),
    }
}

impl<W: Write> Reporter for Terminal<W> {
    fn fault(&mut self, process: &Process, fault: &Fault) {
        let finding = Told {
            style: RED,
            label: words::fault_name(fault.kind),
            sentence: words::fault(fault),
            events: words::events(fault),
            subject: Some(fault.subject()),
        };
        self.tell(|this, text| this.finding(text, process, finding));
    }

    fn crash(&mut self, process: &Process, crash: &Crash) {
        if crash.is_failure() {
            let event = &crash.event;
            let events = vec![(words::caption("raised", event, event.thread != 1), event)];
            let sentence = words::crash(crash);
            let finding = Told { style: RED, label: "crash", sentence, events, subject: None };
            self.tell(|this, text| this.finding(text, process, finding));
        }
    }

    fn scan(&mut self, process: &Process, scan: &Scan) {
        self.tell(|this, text| {
            for kind in kinds::ALL {
                let leaks =
                    Vec::from_iter(scan.leaks.iter().rev().filter(|leak| leak.kind == kind));
                this.leaks(text, process, &leaks)?;
            }
            match scan.occasion {
                Occasion::Request => summary::write_scan(text, process, scan),
                _ => Ok(()),
            }
        });
    }
}
