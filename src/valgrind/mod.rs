//! `clearheap-valgrind`: the checker behind valgrind's command line.
//!
//! ```text
//! words ─► flags ─► Settings ─┬─► this process executes the program, and so has its id and status
//!                             └─► watcher, a detached process, writes the log
//! ```

mod flags;
mod settings;
mod watcher;
mod words;

use std::fmt::Display;
use std::num::NonZeroU8;
use std::os::unix::process::parent_id;
use std::{env, mem, process};

use clearheap_report::verdict::suppress::Suppressions;
use clearheap_report::verdict::valgrind::{LeakCheck, Memcheck, VERSION};
use clearheap_report::verdict::{Judge, LeakKinds, Policy};
use clearheap_wire::check::{Listing, Options};
use clearheap_wire::{Mode, Setup};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::settings::{Request, Settings};
use crate::error::{Context, Error, Result, Status};
use crate::launch::{self, Launch, addresses, follow};
use crate::{embedded, output};

/// What `--help` prints.
pub const HELP: &str = include_str!("help.txt");

/// valgrind takes faults for the same if this many of their frames are.
const FAULT_CONTEXT: usize = 4;

pub fn execute() -> Result<Status> {
    let (flags, program) = words::gather()?;
    let mut settings = Settings::default();
    for flag in &flags {
        flags::apply(&mut settings, &flag.text).map_err(|cause| usage(flag.blame(&cause)))?;
    }
    if let Some(tool) = &settings.other_tool {
        return Err(usage(format!("--tool={tool}: clearheap-valgrind has only memcheck")));
    }
    match settings.request {
        Request::Check if program.is_empty() => {
            return Err(usage("no program is named; see --help"));
        }
        Request::Check => settings.settle().map_err(usage)?,
        Request::Help => return print(HELP),
        Request::Version => {
            let ours = env!("CARGO_PKG_VERSION");
            return print(&format!("valgrind-{VERSION} (compatible; clearheap-valgrind {ours})\n"));
        }
    }

    let name = env::args_os().take(1);
    let invocation = name.chain(flags.into_iter().map(|flag| flag.text));
    settings.format.invocation = invocation.map(|word| word.to_string_lossy().into()).collect();
    let launch = Launch::new(program, !settings.traces_children);
    Err(check(settings, launch)?)
}

/// Returns only with the reason why the program could not be executed.
fn check(mut settings: Settings, launch: Launch) -> Result<Error> {
    let policy = policy(&mut settings)?;
    let Settings { format, log, xml, stack_bytes, quarantine_kib, .. } = settings;
    let listing =
        if format.leak_check == LeakCheck::No { Listing::Nothing } else { policy.listing() };
    let check =
        Options { listing, depth: format.callers as u16, quarantine_kib, ..Options::default() };
    let setup = Setup { check, ..follow::setup(Mode::Check) };

    // First, while every descriptor that is open is one that the user may name.
    let (log, xml) =
        (log.open().map_err(usage)?, xml.map(|xml| xml.open()).transpose().map_err(usage)?);
    let mut command = launch.command(&embedded::PROBE)?;
    let reporter = Memcheck::new(format, log, xml, process::id()).map_err(usage)?;
    if let Some(bytes) = stack_bytes {
        let limit = Rlimit { current: Some(bytes), ..getrlimit(Resource::Stack) };
        setrlimit(Resource::Stack, limit).context("cannot honour --main-stacksize")?;
    }
    addresses::fix();
    watcher::start(setup, Judge::new(policy, reporter, parent_id()))?;
    Ok(launch::exec(follow::hand_over(&mut command, setup)))
}

fn policy(settings: &mut Settings) -> Result<Policy> {
    let is_full = settings.format.leak_check == LeakCheck::Full;
    let if_full = |kinds| if is_full { kinds } else { LeakKinds::NONE };
    let faulty_status = NonZeroU8::new(settings.error_status);
    Ok(Policy {
        suppressions: Suppressions::read(&settings.suppressions).map_err(usage)?,
        listed: if_full(settings.shown),
        failing: if_full(settings.failing),
        forgives_held: false,
        allows_mismatches: !settings.shows_mismatches,
        fault_context: FAULT_CONTEXT.min(settings.format.callers),
        leak_context: settings.leak_context.min(settings.format.callers),
        joins_calls: false,
        shows_start: settings.shows_start,
        skims_glibc: false,
        skip: mem::take(&mut settings.skip),
        stop_status: faulty_status.filter(|_| settings.stops),
        faulty_status,
        unchecked_status: NonZeroU8::new(Status::Failed.code()),
    })
}

fn print(text: &str) -> Result<Status> {
    output::text(|out| out.write_all(text.as_bytes())).map(|()| Status::Success)
}

fn usage(message: impl Display) -> Error {
    Error::new(Status::ValgrindUsage, message)
}
