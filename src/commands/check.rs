//! `clearheap check`

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::process;

use anstream::AutoStream;
use clap::ValueHint;
use clearheap_alloc::setting::Values;
use clearheap_report::verdict::show::{self, Detail, Terminal};
use clearheap_report::verdict::suppress::Suppressions;
use clearheap_report::verdict::{Judge, LeakKinds, Outcome, Policy};
use clearheap_wire::check::{Level, Listing, Options, SCAN_SIGNAL};
use clearheap_wire::{MAX_DEPTH, Mode, Setup};
use serde::Serialize;

use crate::error::{Context, Error, Result, Status};
use crate::launch::child::{self, Parent};
use crate::launch::{Launch, addresses, follow, proc};
use crate::{embedded, output};

/// Find leaks, uses of freed blocks, overflows and bad frees, without recompiling
///
/// Every read and write of the heap is checked, in the program and in its children, and leaks are
/// sought when each exits. Build with -g to see source lines.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, mut_arg("words", |words| words.required(false)))]
#[command(override_usage = USAGE)]
#[command(group(clap::ArgGroup::new("subject").args(["words", "scan"]).required(true)))]
pub struct Args {
    /// End a process at its first fault
    #[arg(long)]
    stop: bool,
    /// Check only leaks and frees, at nearly full speed
    #[arg(long, conflicts_with_all = ["no_translate", "no_leaks"])]
    leaks_only: bool,
    /// Run the program's code as it is: reads go unchecked, and writes are noticed late
    #[arg(long)]
    no_translate: bool,
    /// Do not look for leaks
    #[arg(long, conflicts_with_all = ["fail_on", "show_leaks"])]
    no_leaks: bool,
    /// The kinds of leak that make the exit status 23
    #[arg(long, value_name = "KINDS", default_value = "definite,indirect")]
    fail_on: LeakKinds,
    /// The kinds of leak to list besides those
    #[arg(long, value_name = "KINDS", default_value = "definite,indirect,possible")]
    #[arg(default_value_if("quiet", "true", "none"))]
    show_leaks: LeakKinds,
    /// Exit with 125 unless every descendant too was checked to its end
    #[arg(long, conflicts_with = "no_children")]
    strict: bool,
    /// Keep this many bytes of freed blocks from being used again
    #[arg(long, value_name = "BYTES", default_value = "64M", value_parser = kib)]
    quarantine: u32,
    /// The most frames of a stack
    #[arg(long, value_name = "N", default_value_t = Options::default().depth)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_DEPTH as i64))]
    depth: u16,
    /// Hide the findings that this file, in valgrind's format, describes; may be repeated
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    suppressions: Vec<PathBuf>,
    /// Follow each finding with a suppression for it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    #[arg(value_parser = ["all"], value_name = "all", hide_possible_values = true)]
    gen_suppressions: Option<String>,
    /// Show every leak and every frame, and each bad access inside a library
    #[arg(long)]
    full: bool,
    /// Tell only what fails, and what went unchecked
    #[arg(short, long)]
    quiet: bool,
    /// Write the report here instead of to standard error
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// Also write the verdict on all processes as one JSON document
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    json: Option<PathBuf>,
    /// Also write it as SARIF, for code scanning
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    sarif: Option<PathBuf>,
    /// Have a process that is being checked report its leaks now, and go on
    #[arg(long, value_name = "PID", exclusive = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    scan: Option<u32>,
    #[command(flatten)]
    launch: Launch,
}

const USAGE: &str =
    "clearheap check [OPTIONS] [--] <PROGRAM>...\n       clearheap check --scan <PID>";

const AFTER_HELP: &str = "\
KINDS is all, none, or a list of definite, indirect, possible and reachable.

The exit status is 23 for a fault or a leak, and otherwise the program's; or else 2 for wrong usage, \
125 if it could not be checked, 126 if it cannot be executed and 127 if it is not found.";

/// Faults are the same if so many of their frames are, which gets past any container's own code but
/// does not tell each depth of a recursion apart.
const FAULT_CONTEXT: usize = 16;

impl Args {
    pub fn execute(self) -> Result<Status> {
        if let Some(pid) = self.scan {
            return request_scan(pid);
        }
        let parent = Parent::new()?;
        let policy = self.policy()?;
        let setup = Setup { check: self.options(&policy), ..follow::setup(Mode::Check) };
        let proposes = self.gen_suppressions.is_some();
        let detail = Detail { is_full: self.full, proposes, is_quiet: self.quiet };
        let mut command = self.launch.command(&embedded::PROBE)?;

        // Before the program runs, so that a bad name costs no run and no old verdict outlives it.
        output::keep_apart(&[&self.output, &self.json, &self.sarif])?;
        let create = |path: Option<PathBuf>| path.map(Document::create).transpose();
        let (report, json, sarif) = (create(self.output)?, create(self.json)?, create(self.sarif)?);
        let out: Box<dyn Write> = match &report {
            Some(report) => Box::new(Plain(&report.file)),
            None if AutoStream::choice(&io::stderr()) == anstream::ColorChoice::Never => {
                Box::new(Plain(io::stderr()))
            }
            None => Box::new(io::stderr()),
        };

        // With only leaks checked it may be a server in service, which needs that defence.
        if !self.leaks_only {
            addresses::fix();
        }
        let mut judge = Judge::new(policy, Terminal::new(out, detail), process::id());
        let status = follow::follow(parent, &mut command, setup, &mut judge)?;
        let (verdict, terminal) = judge.finish();
        // A failure of standard error has nowhere to be reported.
        let told = terminal.finish(&verdict);
        let written = [
            report.map_or(Ok(()), |report| told.context(report.failure)),
            json.map_or(Ok(()), |json| json.write(&show::json(&verdict))),
            sarif.map_or(Ok(()), |sarif| sarif.write(&show::sarif(&verdict))),
        ];
        written.into_iter().collect::<Result<()>>()?;

        Ok(match verdict.outcome() {
            Outcome::Faulty => Status::Fault,
            Outcome::Unchecked if status.code().is_some() => Status::Failed,
            Outcome::Clean if self.strict && !verdict.is_whole() => Status::Failed,
            Outcome::Unchecked | Outcome::Clean => child::end_like(status),
        })
    }

    fn policy(&self) -> Result<Policy> {
        let suppressions = Suppressions::read(&self.suppressions).map(Suppressions::and_runtimes);
        Ok(Policy {
            suppressions: suppressions.map_err(|error| Error::new(Status::Usage, error))?,
            listed: self.show_leaks | self.fail_on,
            failing: self.fail_on,
            forgives_held: true,
            fault_context: FAULT_CONTEXT,
            leak_context: usize::MAX,
            // Each access needs a suppression of its own.
            joins_calls: !self.full && self.gen_suppressions.is_none(),
            // Suppressions may name inlined calls.
            skims_glibc: !self.full
                && self.suppressions.is_empty()
                && self.gen_suppressions.is_none(),
            stop_status: NonZeroU8::new(Status::Fault.code()).filter(|_| self.stop),
            ..Policy::default()
        })
    }

    fn options(&self, policy: &Policy) -> Options {
        Options {
            level: match (self.leaks_only, self.no_translate) {
                (true, _) => Level::Leaks,
                (_, true) => Level::Contents,
                _ => Level::Accesses,
            },
            listing: if self.no_leaks { Listing::Nothing } else { policy.listing() },
            depth: self.depth,
            quarantine_kib: self.quarantine,
        }
    }
}

fn kib(text: &str) -> Result<u32, &'static str> {
    let bytes = Values::UpTo(1 << 40).parse(text.as_bytes());
    let kib = bytes.map(|bytes| bytes.div_ceil(1 << 10) as u32);
    kib.ok_or("expected a number of bytes up to 1024G, such as 256M")
}

fn request_scan(pid: u32) -> Result<Status> {
    let cannot = format!("cannot scan process {pid}");
    if !proc::is_alive(pid) {
        return Err(Error::failed(format!("{cannot}: there is no such process")));
    }
    // The signal would kill any other process.
    let is_checked =
        proc::has_probe(pid).and_then(|has| Ok(has && proc::catches(pid, SCAN_SIGNAL)?));
    if !is_checked.context(&cannot)? {
        return Err(Error::failed(format!(
            "{cannot}: it is not a program that `clearheap check` runs; for any other, there is \
             `clearheap inspect {pid} leaks`"
        )));
    }
    // SAFETY: it takes only numbers.
    if unsafe { libc::kill(pid as i32, SCAN_SIGNAL) } != 0 {
        return Err(io::Error::last_os_error()).context(cannot);
    }
    output::note(format!("process {pid} will add its leaks to the report of its check"));
    Ok(Status::Success)
}

/// A file that the user has named.
struct Document {
    file: File,
    failure: String,
}

impl Document {
    fn create(path: PathBuf) -> Result<Self> {
        Ok(Self { file: output::create(&path)?, failure: output::cannot_write(&path) })
    }

    fn write(self, document: &impl Serialize) -> Result<()> {
        let mut out = BufWriter::new(self.file);
        serde_json::to_writer_pretty(&mut out, document).context(&self.failure)?;
        writeln!(out).and_then(|()| out.flush()).context(self.failure)
    }
}

/// Drops styles. Unlike `anstream`'s streams it keeps a text in one write, so that the program's
/// output cannot land inside it.
struct Plain<W>(W);

impl<W: Write> Write for Plain<W> {
    fn write(&mut self, styled: &[u8]) -> io::Result<usize> {
        self.0.write_all(&anstream::adapter::strip_bytes(styled).into_vec())?;
        Ok(styled.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
