//! `clearheap report`

use std::path::{Path, PathBuf};

use clap::ValueHint;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clearheap_report::profile::show::{self, Extent, Seconds};
use clearheap_report::profile::{Measure, Profile, Window};
use clearheap_report::trace::{Time, Trace};
use clearheap_text::printable;

use crate::error::{Context, Error, Result, Status};
use crate::output;
use crate::progress::Progress;

/// Show who allocated what, from a trace of `clearheap record`
///
/// It ranks the sites that hold the peak, allocate most, free at once and never free. With --from it
/// also shows what grew, and with --base how each of these differs from another trace.
#[derive(clap::Args)]
pub struct Args {
    /// The trace, which may still be growing
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    trace: PathBuf,
    /// Show this measure only, or in a page or a pprof file, first
    #[arg(long, value_name = "MEASURE", value_parser = measure())]
    by: Option<Measure>,
    /// How many sites to show for each measure [default: 5, 25 in a page, 50 stacks in JSON]
    #[arg(long, value_name = "N", value_parser = count(u32::MAX))]
    top: Option<usize>,
    /// How many frames to show from each site outwards
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count(1000))]
    depth: usize,
    /// The process of this number in the trace [default: the one with the highest peak]
    #[arg(long, value_name = "NUMBER")]
    process: Option<u32>,
    /// Count from this time on, such as 90 (seconds), 250ms or 5m, and show what grew
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Time>,
    /// Count up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Time>,
    /// Show the change from this earlier trace
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    base: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Print folded stacks, for flame graph tools
    #[arg(long, conflicts_with = "json", help_heading = "Output")]
    folded: bool,
    /// Write a profile for pprof
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Output")]
    pprof: Option<PathBuf>,
    /// Write one page with a timeline, flame graphs and search
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Output")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn execute(self) -> Result<Status> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err(Error::new(Status::Usage, "--from must be earlier than --to"));
        }
        output::keep_apart(&[&self.pprof, &self.html])?;
        self.pprof.iter().chain(&self.html).try_for_each(|path| spare_trace(path))?;
        let trace = Trace::open(&self.trace).context(cannot_read(&self.trace))?;
        let mut profile = self.profile(&trace, &self.trace)?;
        if let Some(path) = &self.base {
            let base = Trace::open(path).context(cannot_read(path))?;
            profile.subtract(&self.profile(&base, path)?);
            if !base.is_complete {
                warn_of_cut(path);
            }
        }
        for (module, cause) in profile.nameless_modules() {
            let module = printable(module.as_os_str().as_encoded_bytes());
            output::warning(format!("no names for {module}: {cause}"));
        }
        self.show(&profile, trace.is_complete)?;
        Ok(Status::Success)
    }

    fn profile<'a>(&self, trace: &'a Trace, path: &Path) -> Result<Profile<'a>> {
        let process = trace.choose(self.process).context(cannot_read(path))?;
        let (window, mut progress) =
            (Window { from: self.from, to: self.to }, Progress::new("reading"));
        let profile = Profile::read(trace, process, window, |done| progress.show(done));
        let profile = profile.context(cannot_read(path))?;

        let (start, end) = (process.start(), profile.end());
        let complaint = match self.by {
            _ if self.from.is_some_and(|from| from > end) => {
                format!("--from is too late: the process ends at {}", Seconds(end))
            }
            _ if self.to.is_some_and(|to| to < start) => {
                format!("--to is too early: the process starts at {}", Seconds(start))
            }
            Some(Measure::Growth) if self.from.is_none() => "--by growth needs --from".into(),
            Some(by) if !profile.has(by) => format!("a sample cannot tell what is {}", by.name()),
            _ => return Ok(profile),
        };
        Err(Error::new(Status::Usage, format!("{}: {complaint}", path.display())))
    }

    fn show(&self, profile: &Profile, is_complete: bool) -> Result<()> {
        let first = self.by.unwrap_or(profile.main_measure());
        let extent = |top| Extent { top: self.top.unwrap_or(top), depth: self.depth };
        if !(self.json || self.folded || self.pprof.is_some() || self.html.is_some()) {
            return output::text(|out| show::text(out, profile, self.by, extent(5)));
        }
        if !is_complete {
            warn_of_cut(&self.trace);
        }
        if let Some(path) = &self.pprof {
            output::file(path, |out| show::pprof(out, profile, first))?;
        }
        if let Some(path) = &self.html {
            output::file(path, |out| show::html(out, profile, first, extent(25)))?;
        }
        if self.json {
            output::json(&show::json(profile, self.by, self.top.unwrap_or(50)))?;
        } else if self.folded {
            output::text(|out| show::folded(out, profile, first))?;
        }
        Ok(())
    }
}

/// Refuses to write over a trace, which one slip of the arguments would do.
pub(super) fn spare_trace(output: &Path) -> Result<()> {
    let complaint = format!("{} is a trace, and would be overwritten", output.display());
    if Trace::open(output).is_ok() { Err(Error::new(Status::Usage, complaint)) } else { Ok(()) }
}

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub(super) fn warn_of_cut(path: &Path) {
    let path = path.display();
    output::warning(format!(
        "{path} is cut off, or still being written; all that is whole is shown"
    ));
}

fn measure() -> impl TypedValueParser<Value = Measure> {
    let named = |name: String| Measure::ALL.into_iter().find(|measure| measure.name() == name);
    PossibleValuesParser::new(Measure::ALL.map(Measure::name))
        .map(move |name| named(name).expect("it is one of the names"))
}

fn count(most: u32) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most.into())
}

fn time(text: &str) -> Result<Time, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let microseconds = match &text[number.len()..] {
        "ms" => 1e3,
        "" | "s" => 1e6,
        "m" | "min" => 60e6,
        "h" => 3600e6,
        _ => f64::NAN,
    };
    match number.trim().parse().map(|number: f64| number * microseconds) {
        Ok(time @ 0.0..) => Ok(Time(time.round() as u64)),
        _ => Err("expected a time since the recording began, such as 90, 1.5s, 250ms, 5m or 2h"),
    }
}
