//! Hears the checker's findings, applies the user's policy, and keeps the verdict.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU8;
use std::rc::Rc;

use clearheap_text::printable;
use clearheap_wire::check::{self, Action, FaultKind, Finding, LeakKind, Listing, Occasion};
use clearheap_wire::{Message, Timestamp};

use super::LeakKinds;
use super::children::Children;
use super::code::{Frame, Loaded, Namer, Stack};
use super::leaks::Scans;
use super::model::{
    Block, Crash, Ending, Event, Fault, Gap, Outcome, Process, Scan, Unreached, Verdict,
};
use super::suppress::{Origin, Suppressions, glob};
use crate::collect::{End, Identity, Listener, RingId};

/// What the user wants told, and what counts against a program.
#[derive(Default)]
pub struct Policy {
    /// What is never told.
    pub suppressions: Suppressions,
    /// The leaks that are told one by one.
    pub listed: LeakKinds,
    /// The leaks that count.
    pub failing: LeakKinds,
    /// Whether indirectly lost blocks are suppressed once all the blocks that hold them are.
    pub forgives_held: bool,
    /// Whether a mismatched free passes.
    pub allows_mismatches: bool,
    /// Faults of one kind are the same if this many of their innermost frames are.
    pub fault_context: usize,
    /// Likewise for leaks.
    pub leak_context: usize,
    /// Whether a fault's context starts outside the runtime. One call of `fgetc` on a closed file
    /// makes a dozen bad reads, and is one mistake.
    pub joins_calls: bool,
    /// Whether stacks go on below `main`.
    pub shows_start: bool,
    /// Whether to go without glibc's lines and inlined calls. Where its debug package is installed,
    /// they take five times as long to read as a small program takes to check.
    pub skims_glibc: bool,
    /// The programs to say nothing about.
    pub skip: Skip,
    /// The status with which a process is ended at its first fault.
    pub stop_status: Option<NonZeroU8>,
    /// The status that replaces a faulty process's own.
    pub faulty_status: Option<NonZeroU8>,
    /// The status that replaces the program's own if it could not be checked.
    pub unchecked_status: Option<NonZeroU8>,
}

/// Patterns for descendants that are left out, each with its own descendants.
#[derive(Default)]
pub struct Skip {
    /// For the path of the program.
    pub paths: Vec<String>,
    /// For each argument.
    pub arguments: Vec<String>,
}

impl Policy {
    /// The records that a scan must send.
    pub fn listing(&self) -> Listing {
        let kind = LeakKind::StillReachable;
        if (self.listed | self.failing).has(kind) || self.suppressions.cover(kind) {
            Listing::All
        } else {
            Listing::Lost
        }
    }

    /// The frames that tell a fault from others of its kind.
    fn context(&self, stack: &Stack) -> Vec<Frame> {
        let stack = if self.joins_calls { &stack.outside_runtime() } else { stack };
        stack.innermost(self.fault_context).into()
    }
}

/// Tells findings as they come. Each is already part of its process.
pub trait Reporter {
    /// The checker runs in a new process.
    fn start(&mut self, _process: &Process) {}
    /// A new fault. Its thread waits meanwhile.
    fn fault(&mut self, process: &Process, fault: &Fault);
    /// Something goes unchecked.
    fn gap(&mut self, _process: &Process, _gap: &Gap) {}
    /// A signal is about to kill the process.
    fn crash(&mut self, process: &Process, crash: &Crash);
    /// A scan is complete.
    fn scan(&mut self, process: &Process, scan: &Scan);
    /// The process has no more to tell. Unless it has vanished, it waits meanwhile.
    fn end(&mut self, _process: &Process) {}
}

/// The listener of a check.
pub struct Judge<R> {
    policy: Policy,
    reporter: R,
    namer: Namer,
    verdict: Verdict,
    /// The parent of the program that the user named.
    launcher: u32,
    program: Option<u32>,
    skipped: HashSet<u32>,
    children: Children,
    /// The processes that have executed a program which is yet to start.
    replaced: HashSet<u32>,
}

/// What the judge keeps for a process while it runs.
pub struct Hearing {
    identity: Identity,
    /// Its place in the verdict, once the checker has started and unless it is skipped.
    index: Option<usize>,
    /// Its id, as it sees it.
    own_pid: u32,
    /// The program that is about to take its place.
    successor: Option<Unreached>,
    loaded: Loaded,
    /// By the checker's number: what became of the fault, and how often it has been counted.
    faults: HashMap<u32, (Ruling, u64)>,
    distinct: HashMap<(FaultKind, Action, Vec<Frame>), usize>,
    scans: Scans,
}

enum Ruling {
    /// It is this one of the process's faults.
    Told(usize),
    Suppressed(Rc<Origin>),
}

impl<R: Reporter> Judge<R> {
    /// `launcher` is the process whose child is the program.
    pub fn new(policy: Policy, reporter: R, launcher: u32) -> Self {
        Self {
            namer: Namer::new(policy.shows_start, policy.skims_glibc),
            policy,
            reporter,
            verdict: Verdict::default(),
            launcher,
            program: None,
            skipped: HashSet::new(),
            children: Children::default(),
            replaced: HashSet::new(),
        }
    }

    /// The verdict, and the reporter for its last words.
    pub fn finish(mut self) -> (Verdict, R) {
        for (parent, child) in self.children.unheard() {
            add_gap(&mut self.reporter, &mut self.verdict.processes[parent], Gap::Unreached(child));
        }
        (self.verdict, self.reporter)
    }

    /// The reporter.
    pub fn reporter(&mut self) -> &mut R {
        &mut self.reporter
    }

    fn begin(&mut self, hearing: &mut Hearing, started: check::Started) {
        let Identity { pid, parent, ref arguments, .. } = hearing.identity;
        hearing.own_pid = started.pid;
        if !self.replaced.remove(&pid) && !started.is_fork {
            self.children.hear(started.pid);
        }
        let is_first = self.verdict.processes.is_empty();
        if is_first && parent == self.launcher {
            self.program = Some(pid);
        }
        let executable = hearing.loaded.executable().map(Into::into);
        let mut process = Process {
            pid,
            parent,
            is_program: self.program == Some(pid),
            is_fork: started.is_fork,
            arguments: arguments.clone(),
            executable,
            level: started.level,
            obstacle: started.obstacle,
            gaps: Vec::new(),
            faults: Vec::new(),
            crash: None,
            scan: None,
            suppressed: Default::default(),
            ending: Ending::Running,
        };
        let inherits = self.skipped.contains(&parent) || self.skipped.contains(&pid);
        if !is_first && (inherits || !started.is_fork && self.policy.skip.covers(&process)) {
            self.skipped.insert(pid);
            return;
        }
        self.reporter.start(&process);
        if hearing.loaded.bypasses_malloc() {
            add_gap(&mut self.reporter, &mut process, Gap::GlobalAllocator);
        }
        hearing.index = Some(self.verdict.processes.len());
        self.verdict.processes.push(process);
    }

    fn judge(&mut self, hearing: &mut Hearing, index: usize, finding: Finding) {
        let Self { policy, reporter, namer, verdict, children, .. } = self;
        let process = &mut verdict.processes[index];
        match finding {
            Finding::Started(_) => {}
            Finding::Fault(fault)
                if fault.kind == FaultKind::MismatchedFree && policy.allows_mismatches => {}
            Finding::Fault(seen) => {
                let mut fault = name_fault(namer, &hearing.loaded, &seen);
                let ruling = if let Some(origin) = policy.suppressions.find(fault.subject()) {
                    process.suppressed.by(origin).findings += 1;
                    Ruling::Suppressed(origin.clone())
                } else {
                    let key = (seen.kind, seen.action, policy.context(&fault.event.stack));
                    let place = *hearing.distinct.entry(key).or_insert(process.faults.len());
                    if place == process.faults.len() {
                        fault.block =
                            seen.block.map(|seen| name_block(namer, &hearing.loaded, &seen));
                        process.faults.push(fault);
                        reporter.fault(process, &process.faults[place]);
                    }
                    Ruling::Told(place)
                };
                let stops = policy.stop_status.is_some() && matches!(ruling, Ruling::Told(_));
                hearing.faults.insert(seen.number, (ruling, 0));
                hearing.count(process, seen.number, 1);
                if stops {
                    process.ending = Ending::Stopped;
                    reporter.end(process);
                }
            }
            Finding::Repeated(again) => hearing.count(process, again.number, again.count),
            Finding::Gap(gap) => {
                let code = gap.frame.and_then(|frame| namer.frames(&hearing.loaded, frame).pop());
                add_gap(reporter, process, Gap::Seen(gap.kind, code));
            }
            Finding::Exec(check::Exec { pid, program }) => {
                let program = Unreached { pid, program: printable(program) };
                match pid == hearing.own_pid {
                    true => hearing.successor = Some(program),
                    false => children.announce(index, program),
                }
            }
            Finding::ExecFailed(exec) if exec.pid == hearing.own_pid => hearing.successor = None,
            Finding::ExecFailed(exec) => children.retract(exec.pid),
            Finding::Crash(crash) => {
                process.crash = Some(Crash {
                    signal: crash.signal as i32,
                    address: crash.address.map(|address| address.0 as u64),
                    is_fault: crash.is_fault,
                    is_jump: crash.is_jump,
                    is_in_frame: crash.is_in_frame,
                    writes: crash.writes,
                    size: Some(crash.size as u64).filter(|&size| size > 0),
                    event: name_event(namer, &hearing.loaded, "", crash.event),
                });
                process.crash.iter().for_each(|crash| reporter.crash(process, crash));
            }
            Finding::Leak(leak) => hearing.scans.add(&leak),
            Finding::Totals(totals) => {
                process.scan = Some(hearing.scans.finish(&totals, policy, namer, &hearing.loaded));
                process.scan.iter().for_each(|scan| reporter.scan(process, scan));
                if totals.occasion != Occasion::Request {
                    process.ending = Ending::Finished;
                    reporter.end(process);
                }
            }
        }
    }
}

impl<R: Reporter> Listener for Judge<R> {
    type Process = Hearing;

    fn start(&mut self, identity: Identity) -> Hearing {
        Hearing {
            identity,
            index: None,
            own_pid: 0,
            successor: None,
            loaded: Loaded::default(),
            faults: HashMap::new(),
            distinct: HashMap::new(),
            scans: Scans::default(),
        }
    }

    fn hear(&mut self, hearing: &mut Hearing, _: RingId, _: Timestamp, message: Message) {
        if let Message::Module(module) = &message {
            return self.namer.load(&mut hearing.loaded, module);
        }
        match (Finding::from_message(&message), hearing.index) {
            (Some(Finding::Started(started)), None) => self.begin(hearing, started),
            (Some(finding), Some(index)) if self.verdict.processes[index].is_running() => {
                self.judge(hearing, index, finding);
            }
            _ => {}
        }
    }

    fn exit_status(&self, hearing: &Hearing) -> Option<NonZeroU8> {
        let process = &self.verdict.processes[hearing.index?];
        match process.ending {
            Ending::Stopped => self.policy.stop_status,
            Ending::Finished => match process.outcome() {
                Outcome::Faulty => self.policy.faulty_status,
                Outcome::Unchecked if process.is_program => self.policy.unchecked_status,
                Outcome::Unchecked | Outcome::Clean => None,
            },
            _ => None,
        }
    }

    fn end(&mut self, hearing: Hearing, end: End) {
        if end == End::Executed {
            self.replaced.insert(hearing.identity.pid);
        } else {
            // Its id may be used again.
            self.skipped.remove(&hearing.identity.pid);
        }
        let process = hearing.index.map(|index| &mut self.verdict.processes[index]);
        if let Some(process) = process.filter(|process| process.is_running()) {
            process.ending = match end {
                End::Exited => Ending::Vanished,
                End::Executed => Ending::Replaced,
                End::Abandoned => Ending::Running,
                End::Garbled => Ending::Garbled,
            };
            if let Some(program) = hearing.successor.filter(|_| end != End::Executed) {
                process.ending = Ending::Escaped;
                add_gap(&mut self.reporter, process, Gap::Unreached(program));
            }
            self.reporter.end(process);
        }
    }
}

impl Hearing {
    /// Notes that the checker's fault `number` has happened `count` times in all.
    fn count(&mut self, process: &mut Process, number: u32, count: u64) {
        let Some((ruling, counted)) = self.faults.get_mut(&number) else { return };
        let more = count.saturating_sub(*counted);
        *counted += more;
        match ruling {
            Ruling::Told(place) => process.faults[*place].count += more,
            Ruling::Suppressed(origin) => process.suppressed.by(origin).times += more,
        }
    }
}

impl Skip {
    fn covers(&self, process: &Process) -> bool {
        let any = |patterns: &[String], text: &str| patterns.iter().any(|one| glob(one, text));
        let path = process.executable.as_ref().map(|path| path.to_string_lossy());
        let (name, arguments) = process.arguments.split_at(process.arguments.len().min(1));
        path.is_some_and(|path| any(&self.paths, &path))
            || name.iter().any(|name| any(&self.paths, name))
            || arguments.iter().any(|argument| any(&self.arguments, argument))
    }
}

fn add_gap(reporter: &mut impl Reporter, process: &mut Process, gap: Gap) {
    reporter.gap(process, &gap);
    process.gaps.push(gap);
}

/// All but its block, which a suppressed fault does not need.
fn name_fault(namer: &mut Namer, loaded: &Loaded, fault: &check::Fault) -> Fault {
    let is_system_call = matches!(fault.action, Action::KernelRead | Action::KernelWrite);
    // libc's wrapper of a system call is in the stack already.
    let entry = if is_system_call { "" } else { fault.function };
    Fault {
        kind: fault.kind,
        action: fault.action,
        address: fault.address.0 as u64,
        size: fault.size as u64,
        offending: fault.offending.0 as u64,
        region: fault.region,
        system_call: is_system_call.then(|| (fault.function.into(), fault.parameter.into())),
        event: name_event(namer, loaded, entry, fault.event),
        block: None,
        count: 0,
    }
}

fn name_block(namer: &mut Namer, loaded: &Loaded, block: &check::Block) -> Block {
    let mut name = |call: check::Call| name_event(namer, loaded, call.function, call.event);
    Block {
        address: block.address.0 as u64,
        size: block.size as u64,
        allocated: name(block.allocated),
        freed: block.freed.map(name),
    }
}

fn name_event(namer: &mut Namer, loaded: &Loaded, entry: &str, event: check::Event) -> Event {
    Event { thread: event.thread, stack: namer.stack(loaded, entry, event.stack) }
}
