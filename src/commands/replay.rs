//! `clearheap replay`

use std::path::PathBuf;

use clap::ValueHint;
use clearheap_report::replay::{Replay, show};
use clearheap_report::trace::Trace;

use super::report::{cannot_read, spare_trace, warn_of_cut};
use crate::error::{Context, Result, Status};
use crate::output;
use crate::progress::Progress;

/// Compare placement policies on a trace of `clearheap record`
///
/// It makes the trace's calls again on a fresh heap under first fit, best fit, worst fit and the
/// default, and shows each one's peak footprint, fragmentation and search work.
#[derive(clap::Args)]
pub struct Args {
    /// The trace, recorded without --sample
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    trace: PathBuf,
    /// The process of this number in the trace [default: the one with the highest peak]
    #[arg(long, value_name = "NUMBER")]
    process: Option<u32>,
    /// Print one JSON document, instead of the table
    #[arg(long)]
    json: bool,
    /// Also write a page with the table and a chart
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
}

impl Args {
    pub fn execute(self) -> Result<Status> {
        self.html.as_deref().map(spare_trace).transpose()?;
        let trace = Trace::open(&self.trace).context(cannot_read(&self.trace))?;
        let process = trace.choose(self.process).context(cannot_read(&self.trace))?;
        let mut progress = Progress::new("replaying");
        let replay = Replay::new(&trace, process, move |done| progress.show(done));
        let replay = replay.context(format_args!("cannot replay {}", self.trace.display()))?;

        if !trace.is_complete {
            warn_of_cut(&self.trace);
        }
        if self.json {
            output::json(&show::json(&replay))?;
        } else {
            output::text(|out| show::text(out, &replay))?;
        }
        if let Some(path) = &self.html {
            output::file(path, |out| show::html(out, &replay))?;
        }
        Ok(Status::Success)
    }
}
