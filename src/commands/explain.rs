//! `clearheap explain`

use std::io::{self, Write};
use std::path::PathBuf;

use anstream::StripStream;
use clap::{ValueHint, value_parser};
use clearheap_report::explain::{Narrator, Tally};
use clearheap_text::Number;
use clearheap_wire::{Mode, Setup, Window};

use crate::error::{Context, Result, Status};
use crate::launch::{Launch, child, follow};
use crate::output;
use crate::settings::Settings;

/// Tell what malloc and free do in each call of a program, and draw its heap
///
/// Each call is told as it happens: its source line, the chunk size that the request became, where
/// the chunk came from or went to, and what split or merged. Compile with -g to see the lines.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Also write a page that steps forwards and back through the calls
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Write the text here, instead of to standard error
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// Pass over the first CALLS calls of each process
    #[arg(long, value_name = "CALLS", default_value_t = 0)]
    skip: u64,
    /// Tell at most CALLS calls of each process; it then runs on untold
    #[arg(long, value_name = "CALLS", default_value_t = 200, value_parser = value_parser!(u64).range(1..))]
    limit: u64,
    /// Tell of at most COUNT processes
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    processes: u32,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    settings: Settings,
}

const AFTER_HELP: &str = "\
The exit status is the program's, or else 2 for wrong usage, 125 if it cannot be explained, 126 if it \
cannot be executed and 127 if it is not found.";

impl Args {
    pub fn execute(self) -> Result<Status> {
        let (parent, mut command) = follow::prepare(self.launch, self.settings.variables()?)?;
        let window = Window { skip: self.skip, limit: self.limit };
        let setup = Setup { window, ..follow::setup(Mode::Explain) };

        // Both before the program runs, which may take long or not bear repeating.
        output::keep_apart(&[&self.output, &self.html])?;
        self.html.as_deref().map(output::create).transpose()?;
        let text: Box<dyn Write> = match &self.output {
            Some(path) => Box::new(StripStream::new(output::create(path)?)),
            None => Box::new(anstream::stderr()),
        };
        let mut narrator = Narrator::new(text, self.processes as usize, self.html.is_some());
        let status = follow::follow(parent, &mut command, setup, &mut narrator)?;

        let (tally, failure) = (narrator.tally(), narrator.take_failure());
        if let Some(path) = &self.html {
            let title = format!("clearheap explain: {}", command.get_program().display());
            output::file(path, |out| narrator.write_page(&title, out))?;
        }
        // A reader such as `head` has all that it wants.
        if let Some(cause) = failure.filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
            let path = self.output.unwrap_or_else(|| "to standard error".into());
            return Err(cause).context(output::cannot_write(&path));
        }
        tell(tally, window);
        Ok(if tally.reached == 0 && status.success() {
            Status::Failed
        } else {
            child::end_like(status)
        })
    }
}

fn tell(Tally { reached, told, untold, garbled }: Tally, window: Window) {
    if reached == 0 {
        output::error("nothing was explained: the program never reached clearheap's library");
    } else if told == 0 && window.skip == 0 {
        output::note("the program made no call to malloc; a compiler removes those that it can");
    } else if told == 0 {
        output::note(format!("the program made no call after #{}", window.skip));
    }
    if untold > 0 {
        let all = Number((told + untold) as u64);
        output::note(format!("{told} of {all} processes were told; see --processes"));
    }
    if garbled > 0 {
        output::warning("some of the heap's steps were lost, so its picture may be wrong");
    }
}
