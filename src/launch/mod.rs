//! Starting a program with a library preloaded.
//!
//! ```text
//! name ─ search ─► file ─ script ─► interpreter … ─► ELF file ─ elf, privilege ─► Command
//! ```
//!
//! The loader ignores `LD_PRELOAD` for some programs, or only warns. Those are refused here, so
//! that no program seems to have run on clearheap when it did not.

pub mod addresses;
pub mod child;
mod elf;
pub mod follow;
mod privilege;
pub mod proc;
mod program;
mod script;
mod search;

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, io, mem, ptr};

use clap::ValueHint;

use self::program::Program;
use crate::cache;
use crate::embedded::Library;
use crate::error::{Error, Result, Status};

// The part of the command line that all subcommands that start a program share.
#[derive(clap::Args)]
pub struct Launch {
    /// Leave the programs that it executes on their own malloc
    #[arg(long)]
    no_children: bool,
    /// The program, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

impl Launch {
    /// `words` is not empty.
    pub fn new(words: Vec<OsString>, no_children: bool) -> Self {
        Self { no_children, words }
    }

    /// A command that is known to load `library`, ready to spawn or [`exec`].
    pub fn command(self, library: &Library) -> Result<Command> {
        let mut command = Program::resolve(self.words, library)?.into_command();
        command.env("LD_PRELOAD", preload_list(&cache::path(library)?));
        if self.no_children {
            // The library answers by taking this, and itself, out of the environment.
            command.env("CLEARHEAP_NO_CHILDREN", "1");
        }
        inherit_sigpipe(&mut command);
        Ok(command)
    }
}

/// Replaces this process with `command`. Returns only if that fails.
pub fn exec(command: &mut Command) -> Error {
    let cause = command.exec();
    start_error(Path::new(command.get_program()).display(), &cause)
}

/// `library`, then all that was preloaded already except other copies of it.
fn preload_list(library: &Path) -> OsString {
    let mut list = library.as_os_str().to_owned();
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    for entry in inherited.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes) {
        if !entry.is_empty() && Path::new(entry).file_name() != library.file_name() {
            list.push(":");
            list.push(entry);
        }
    }
    list
}

/// Undoes `Command`'s reset of SIGPIPE to its default, which callers that ignore it do not expect.
fn inherit_sigpipe(command: &mut Command) {
    // SAFETY: zeroes are a valid `sigaction`, and a null new action only reads the current one.
    let action = unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action
    };
    // SAFETY: `sigaction` is async-signal-safe, and `action` came from it.
    unsafe {
        command.pre_exec(move || {
            libc::sigaction(libc::SIGPIPE, &action, ptr::null_mut());
            Ok(())
        });
    }
}

/// The error of a program that does not start, with the status that a shell would give.
fn start_error(program: impl Display, cause: &io::Error) -> Error {
    let status = match cause.kind() {
        io::ErrorKind::NotFound => Status::NotFound,
        _ => Status::NotExecutable,
    };
    Error::new(status, format!("cannot run {program}: {cause}"))
}
