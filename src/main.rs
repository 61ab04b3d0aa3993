//! The `clearheap` command.

// Rust's own entry point ignores SIGPIPE and reopens closed standard streams. The programs that
// clearheap starts must inherit both as the caller left them.
#![cfg_attr(not(test), no_main)]

mod cache;
mod commands;
mod embedded;
mod error;
mod file;
mod install;
mod launch;
mod output;
mod settings;

use std::ffi::c_int;

use clap::{CommandFactory, Parser};

use crate::error::{Result, Status};

/// A fast, lean malloc that can explain every byte
#[derive(Parser)]
#[command(name = "clearheap", version, max_term_width = 100)]
enum Cli {
    Run(commands::run::Args),
    Lib(commands::lib::Args),
    Install(commands::install::Args),
}

impl Cli {
    fn execute(self) -> Result<Status> {
        match self {
            Self::Run(args) => args.execute(),
            Self::Lib(args) => args.execute(),
            Self::Install(args) => args.execute(Self::command()),
        }
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> c_int {
    let status = Cli::parse().execute().unwrap_or_else(|error| {
        output::error(&error);
        error.status()
    });
    status.code().into()
}
