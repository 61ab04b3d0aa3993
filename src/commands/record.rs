//! `clearheap record`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use clap::ValueHint;
use clearheap_alloc::setting::Values;
use clearheap_report::record::{Recorder, Summary};
use clearheap_text::{Bytes, Number, count};
use clearheap_wire::{Mode, Setup};

use crate::error::{Context, Error, Result, Status};
use crate::launch::{Launch, child, follow};
use crate::output;
use crate::settings::Settings;

/// Record a program's allocations, with their stacks, for `clearheap report`
///
/// The trace has every allocation and free of the program and of its children, and their resident
/// memory over time. It can be read while it grows, and after the program's files have moved.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Write the trace here [default: PROGRAM.PID.trace]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// Record one allocation for each BYTES allocated, such as 64K, or up to 16 times as many while
    /// the heap is small; the report then estimates
    #[arg(long, value_name = "BYTES", value_parser = interval)]
    sample: Option<NonZeroUsize>,
    /// Leave the program on its own malloc, instead of clearheap's
    #[arg(long)]
    system_malloc: bool,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    settings: Settings,
}

const AFTER_HELP: &str = "\
The exit status is the program's, or else 2 for wrong usage, 125 if it cannot be recorded, 126 if it \
cannot be executed and 127 if it is not found.";

impl Args {
    pub fn execute(self) -> Result<Status> {
        let variables = self.settings.variables()?;
        if self.system_malloc && !variables.is_empty() {
            return Err(Error::new(
                Status::Usage,
                "clearheap's settings mean nothing with --system-malloc",
            ));
        }
        let (parent, mut command) = follow::prepare(self.launch, variables)?;
        let Self { sample, system_malloc, .. } = self;
        let setup = Setup { sample, system_malloc, ..follow::setup(Mode::Record) };

        let path = self.output.unwrap_or_else(|| default_path(&command));
        let cannot_write = output::cannot_write(&path);
        let file = output::create(&path)?;
        let on_failure = move |cause| {
            output::error(format!(
                "{cannot_write}: {cause}; the recording ends here, and the program runs on"
            ));
        };
        let mut recorder =
            Recorder::new(file, &setup, on_failure).context("cannot start recording")?;

        let status = follow::follow(parent, &mut command, setup, &mut recorder);
        let summary = recorder.finish();
        let status = status?;
        if summary.processes == 0 && summary.file_bytes.is_some() {
            output::error("nothing was recorded: the program never reached clearheap's library");
            if status.success() {
                return Ok(Status::Failed);
            }
        } else {
            tell(summary, &path, sample.is_some());
        }
        Ok(child::end_like(status))
    }
}

fn interval(text: &str) -> Result<NonZeroUsize, &'static str> {
    let bytes = Values::UpTo(1 << 40).parse(text.as_bytes());
    bytes.and_then(NonZeroUsize::new).ok_or("expected a number of bytes, such as 65536 or 64K")
}

fn default_path(command: &Command) -> PathBuf {
    let mut name = Path::new(command.get_program()).file_name().unwrap_or_default().to_owned();
    name.push(format!(".{}.trace", process::id()));
    name.into()
}

fn tell(summary: Summary, path: &Path, is_sampled: bool) {
    let Summary { processes, allocations, missed_calls, garbled, file_bytes } = summary;
    if missed_calls > 0 {
        output::warning(format!("{} could not be recorded", count(missed_calls, "call")));
    }
    if garbled > 0 {
        output::warning("a process wrote over clearheap's memory, and was recorded no further");
    }
    if let Some(bytes) = file_bytes {
        let about = if is_sampled { "a sample of about " } else { "" };
        let whose = if processes > 1 {
            format!(" of {} processes", Number(processes.into()))
        } else {
            String::new()
        };
        let (allocations, bytes) = (count(allocations, "allocation"), Bytes(bytes));
        let path = shell_words::quote(&path.to_string_lossy()).into_owned();
        output::note(format!(
            "recorded {about}{allocations}{whose} in {bytes}. Next: clearheap report {path}"
        ));
    }
}
