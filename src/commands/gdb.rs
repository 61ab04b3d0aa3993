//! `clearheap gdb`

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::error::{Context, Result, Status};
use crate::{launch, output};

/// Start GDB with a `heap` command
///
/// At a breakpoint or on a core, `heap`, `heap bins`, `heap chunks` and the other views of
/// `clearheap inspect` show the heap, and `heap where EXPR` says what a pointer points to.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, override_usage = USAGE)]
pub struct Args {
    /// Print the script that defines the command, for GDB to execute
    #[arg(long, exclusive = true)]
    script: bool,
    /// Options for GDB itself, then `--`, the program and its arguments
    #[arg(value_name = "WORDS", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

const USAGE: &str = "clearheap gdb [GDB OPTIONS] [-- PROGRAM [ARGUMENTS]]";

const AFTER_HELP: &str = r#"Examples:
  clearheap gdb -- ./server --port 8080
  clearheap gdb -c core -- ./server
  clearheap gdb -p 4242

To have the command in every GDB, put these lines in ~/.gdbinit:
  python import subprocess
  python exec(subprocess.check_output(["clearheap", "gdb", "--script"]), {})"#;

impl Args {
    pub fn execute(self) -> Result<Status> {
        let clearheap = env::current_exe().context("cannot find clearheap's own file")?;
        // Rust's escapes are Python's too.
        let literal = format!("b\"{}\"", clearheap.as_os_str().as_bytes().escape_ascii());
        if self.script {
            let script = include_str!("heap_command.py").replacen("b\"clearheap\"", &literal, 1);
            output::text(|out| out.write_all(script.as_bytes()))?;
            return Ok(Status::Success);
        }

        let load = format!(
            "python import subprocess; exec(subprocess.check_output([{literal}, 'gdb', '--script']), {{}})"
        );
        let mut gdb = Command::new("gdb");
        gdb.args(["-quiet", "-ex", &load]);
        let has_options = self.words.first().is_some_and(|word| word.as_bytes().starts_with(b"-"));
        let mut words = self.words.iter();
        if has_options {
            gdb.args(words.by_ref().take_while(|&word| word != "--"));
        }
        if !words.as_slice().is_empty() {
            gdb.arg("--args").args(words);
        }
        Err(launch::exec(&mut gdb))
    }
}
