//! What `clearheap report` makes of one process in a trace.
//!
//! ```text
//! events ─ count ─▶ amounts by stack, totals, ─ stacks ─▶ Profile ─ show ─▶ text, JSON, folded,
//!                   timeline, sizes, threads    (names)     └─ sites ─┘     pprof, HTML
//! ```
//!
//! The events are read once. Memory grows with the live blocks and the distinct stacks only.

mod count;
mod measure;
pub mod show;
mod sites;
mod sizes;
mod stacks;
mod threads;
mod timeline;

use std::path::PathBuf;

use self::count::Counter;
use self::measure::Amounts;
pub use self::measure::Measure;
use self::sizes::Sizes;
use self::stacks::Stacks;
use self::threads::Thread;
use self::timeline::Timeline;
use crate::symbols::Unusable;
use crate::trace::{Error, Process, Time, Trace};

/// The part of a process's life that counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// Earlier calls count only through the blocks that they leave.
    pub from: Option<Time>,
    /// Later calls do not count.
    pub to: Option<Time>,
}

/// Who allocated what in one process.
pub struct Profile<'a> {
    trace: &'a Trace,
    process: &'a Process,
    window: Window,
    totals: Amounts,
    /// The totals of the profile that has been taken from `stacks`.
    base: Option<Amounts>,
    stacks: Stacks,
    timeline: Timeline,
    sizes: Sizes,
    /// The busiest first.
    threads: Vec<Thread>,
    thread_count: u64,
}

impl<'a> Profile<'a> {
    /// Reads the process's events. `progress` gets the part that is done, from 0 to 1.
    pub fn read(
        trace: &'a Trace,
        process: &'a Process,
        window: Window,
        progress: impl FnMut(f64),
    ) -> Result<Self, Error> {
        let mut counter = Counter::new(window, process.start());
        trace.events(
            process,
            progress,
            #[inline(always)]
            |event| counter.hear(event),
        )?;
        let counts = counter.finish();
        let (threads, thread_count) = counts.threads.finish();
        Ok(Self {
            trace,
            process,
            window,
            totals: counts.by_stack.iter().map(|(_, amounts)| *amounts).sum(),
            base: None,
            stacks: Stacks::name(trace, &counts.tree, counts.by_stack),
            timeline: counts.timeline,
            sizes: counts.sizes,
            threads,
            thread_count,
        })
    }

    /// Leaves each stack with what it has more than in `base`.
    pub fn subtract(&mut self, base: &Profile) {
        self.stacks = self.stacks.less(&base.stacks);
        self.base = Some(base.totals);
    }

    /// The time of the last event that counts.
    pub fn end(&self) -> Time {
        self.timeline.end
    }

    /// The modules whose names are neither in the trace nor to be had from their files.
    pub fn nameless_modules(&self) -> impl Iterator<Item = (&PathBuf, &Unusable)> {
        self.stacks.nameless.iter()
    }

    /// Whether the profile can tell that.
    pub fn has(&self, measure: Measure) -> bool {
        match measure {
            Measure::Growth => self.window.from.is_some(),
            Measure::ShortLived => !self.is_sampled(),
            _ => true,
        }
    }

    /// What to show of a profile if there is room for only one thing.
    pub fn main_measure(&self) -> Measure {
        if self.has(Measure::Growth) { Measure::Growth } else { Measure::Peak }
    }

    fn measures(&self) -> impl Iterator<Item = Measure> {
        Measure::ALL.into_iter().filter(|&measure| self.has(measure))
    }

    fn is_sampled(&self) -> bool {
        self.trace.sample_interval().is_some()
    }
}
