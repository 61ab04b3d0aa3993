//! The commands that `src/bin` starts. It is a library only so that they can share it, and no
//! interface for other crates.

mod cache;
mod commands;
mod embedded;
mod error;
mod file;
mod install;
mod launch;
mod output;
mod progress;
mod settings;
mod target;
mod valgrind;

use std::ffi::c_int;

use clap::{CommandFactory, Parser};

use crate::error::{Result, Status};

/// A fast, lean malloc that can explain every byte
#[derive(Parser)]
#[command(name = "clearheap", version, max_term_width = 100)]
enum Cli {
    Run(commands::run::Args),
    Check(commands::check::Args),
    Explain(commands::explain::Args),
    Record(commands::record::Args),
    Report(commands::report::Args),
    Replay(commands::replay::Args),
    Inspect(commands::inspect::Args),
    Layout(commands::layout::Args),
    Gdb(commands::gdb::Args),
    Lib(commands::lib::Args),
    Install(commands::install::Args),
}

impl Cli {
    fn execute(self) -> Result<Status> {
        match self {
            Self::Run(args) => args.execute(),
            Self::Check(args) => args.execute(),
            Self::Explain(args) => args.execute(),
            Self::Record(args) => args.execute(),
            Self::Report(args) => args.execute(),
            Self::Replay(args) => args.execute(),
            Self::Inspect(args) => args.execute(),
            Self::Layout(args) => args.execute(),
            Self::Gdb(args) => args.execute(),
            Self::Lib(args) => args.execute(),
            Self::Install(args) => args.execute(Self::command()),
        }
    }
}

/// Runs `clearheap`, and returns its exit status.
pub fn clearheap() -> c_int {
    exit_code(Cli::parse().execute())
}

/// Runs `clearheap-valgrind`. It returns only if no program is started.
pub fn clearheap_valgrind() -> c_int {
    exit_code(valgrind::execute())
}

fn exit_code(result: Result<Status>) -> c_int {
    let status = result.unwrap_or_else(|error| {
        output::error(&error);
        error.status()
    });
    status.code().into()
}
