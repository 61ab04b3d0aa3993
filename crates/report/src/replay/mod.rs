//! `clearheap replay`: a trace's calls, made again on the real heap under each placement policy.
//!
//! ```text
//!              ┌─ run: first fit ─┐
//! trace ───────┼─ run: best fit  ─┼─ outcomes ─ show      a run = a heap, its sandbox and its meter,
//!              └─ …              ─┘                       on a thread that reads the trace for itself
//! ```

mod meter;
mod run;
pub(crate) mod sandbox;
mod script;
pub mod show;
mod timeline;

use std::fmt::{self, Display};
use std::sync::{Mutex, mpsc};
use std::{panic, thread};

use clearheap_alloc::Fit;
use clearheap_text::Bytes;

use self::run::Outcome;
use crate::trace::{self, Process, Trace};

/// The fits, and then the default.
const POLICIES: [Option<Fit>; 4] = [Some(Fit::First), Some(Fit::Best), Some(Fit::Worst), None];

/// What came of one process's calls under each policy.
pub struct Replay<'a> {
    trace: &'a Trace,
    process: &'a Process,
    /// In the order of [`POLICIES`].
    outcomes: Vec<Outcome>,
}

/// It completes "cannot replay FILE: …".
#[derive(Debug)]
pub enum Error {
    /// The trace cannot be read.
    Trace(trace::Error),
    /// The trace lacks most calls.
    Sampled,
    /// A heap could not get a block of this size.
    NoMemory(u64),
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trace(cause) => cause.fmt(f),
            Self::Sampled => f.write_str("it is a sample of the calls; record without --sample"),
            Self::NoMemory(size) => {
                write!(f, "the system has no memory for a block of {}", Bytes(*size))
            }
        }
    }
}

impl std::error::Error for Error {}

impl<'a> Replay<'a> {
    /// Replays `process`. Now and then, `progress` gets the part that is done, from 0 to 1.
    pub fn new(
        trace: &'a Trace,
        process: &'a Process,
        mut progress: impl FnMut(f64),
    ) -> Result<Self, Error> {
        if trace.sample_interval().is_some() {
            return Err(Error::Sampled);
        }
        let (free_turn, turns) = mpsc::channel();
        (0..runs_at_once(process)).for_each(|_| _ = free_turn.send(()));
        let (turns, (report, reports)) = (Mutex::new(turns), mpsc::channel());

        let outcomes = thread::scope(|scope| {
            let runs = Vec::from_iter(POLICIES.into_iter().enumerate().map(|(number, fit)| {
                let (turns, turn, report) = (&turns, free_turn.clone(), report.clone());
                scope.spawn(move || {
                    _ = turns.lock().map(|turns| turns.recv());
                    let _turn = Turn(turn);
                    run::run(trace, process, number, fit, |done| _ = report.send((number, done)))
                })
            }));
            drop(report);
            let mut parts = [0.0; POLICIES.len()];
            for (number, done) in reports {
                parts[number] = done;
                progress(parts.iter().sum::<f64>() / parts.len() as f64);
            }
            let join = |run: thread::ScopedJoinHandle<_>| {
                run.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
            };
            runs.into_iter().map(join).collect::<Result<_, _>>()
        })?;
        Ok(Self { trace, process, outcomes })
    }
}

/// Lets the next run start when it is dropped.
struct Turn(mpsc::Sender<()>);

impl Drop for Turn {
    fn drop(&mut self) {
        _ = self.0.send(());
    }
}

/// All, as a rule. But each heap may take as much memory as the program's did, and more.
fn runs_at_once(process: &Process) -> usize {
    let system = rustix::system::sysinfo();
    let memory = system.totalram as u64 * u64::from(system.mem_unit);
    ((memory / 4 / process.peak_bytes().max(1)) as usize).clamp(1, POLICIES.len())
}
