//! `clearheap check` and `clearheap-valgrind` as their users meet them: reports, statuses and flags.

// Elsewhere reads go unchecked, and most of these reports would differ.
#![cfg(target_arch = "x86_64")]

mod children;
mod documents;
mod flags;
mod harnesses;
mod memcheck;
mod reports;
mod suppressions;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Finished, Run, clearheap, compile, source};

/// The built `clearheap-valgrind`.
const CLEARHEAP_VALGRIND: &str = env!("CARGO_BIN_EXE_clearheap-valgrind");

fn build(name: &str, optimisation: &str) -> PathBuf {
    compile(name, &["-g", optimisation, "-w", "-std=c++17", "-pthread"])
}

fn mistakes() -> PathBuf {
    build("verdict/mistakes.cpp", "-O0")
}

/// `clearheap check FLAGS mistakes CASES`, both split at spaces.
#[track_caller]
fn check(flags: &str, cases: &str) -> Finished {
    on_mistakes(clearheap().arg("check"), flags, cases)
}

/// `clearheap-valgrind FLAGS mistakes CASES`.
#[track_caller]
fn memcheck(flags: &str, cases: &str) -> Finished {
    on_mistakes(&mut isolated(CLEARHEAP_VALGRIND), flags, cases)
}

#[track_caller]
fn on_mistakes(command: &mut Command, flags: &str, cases: &str) -> Finished {
    command.args(flags.split_whitespace()).arg(mistakes()).args(cases.split(' ')).run()
}

/// `program`, with the tests' cache and without the user's own flags for valgrind.
fn isolated(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.envs(clearheap().get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env_remove("VALGRIND_OPTS").env("HOME", "/nonexistent");
    command
}

/// The number of the line of `mistakes.cpp` that ends in `// comment`, and its text.
fn marked(comment: &str) -> (usize, String) {
    let text = fs::read_to_string(source("verdict/mistakes.cpp")).unwrap();
    let found = (1..).zip(text.lines()).find(|(_, line)| line.ends_with(&format!("// {comment}")));
    found.map(|(number, line)| (number, line.trim().into())).unwrap()
}

impl Finished {
    /// Asserts that its standard error does not contain `text`.
    #[track_caller]
    fn stderr_lacks(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text), "{text:?} is in the standard error of {self}");
        self
    }
}
