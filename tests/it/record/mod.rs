//! `clearheap record` and `clearheap report`.

mod bad_input;
mod format;
mod outputs;
mod recording;
mod report;
mod stacks;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, Run, clearheap, compile, scratch};

/// A trace's place, in a folder of its own.
struct Recording {
    folder: TempDir,
    path: PathBuf,
}

impl Recording {
    fn new() -> Self {
        let folder = scratch();
        Self { path: folder.path().join("test.trace"), folder }
    }

    /// Of one case of `known.c`, with its arguments.
    #[track_caller]
    fn of_case(case: &[&str]) -> Self {
        Self::of(&[], known(), case)
    }

    #[track_caller]
    fn of(options: &[&str], program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        let recording = Self::new();
        recording.record(options).arg(program).args(arguments).run().success();
        recording
    }

    /// The command, up to the program's name. It runs in the folder.
    fn record(&self, options: &[&str]) -> Command {
        let mut command = clearheap();
        command.current_dir(&self.folder).args(["record", "-o", "test.trace"]).args(options);
        command
    }

    #[track_caller]
    fn report(&self, options: &[&str]) -> Finished {
        clearheap().current_dir(&self.folder).args(["report", "test.trace"]).args(options).run()
    }

    #[track_caller]
    fn json(&self, options: &[&str]) -> Value {
        json_of(&self.path, options)
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

#[track_caller]
fn json_of(trace: &Path, options: &[&str]) -> Value {
    let report = clearheap().args(["report", "--json"]).arg(trace).args(options).run().success();
    serde_json::from_str(&report.stdout).unwrap()
}

fn known() -> PathBuf {
    compile("record/known.c", &["-g", "-w", "-fno-builtin", "-pthread"])
}

fn names() -> PathBuf {
    compile("record/names.cpp", &["-g", "-O2"])
}

/// The named functions of one of a report's stacks, innermost first.
fn functions(stack: &Value) -> Vec<&str> {
    stack["frames"].as_array().unwrap().iter().filter_map(|f| f["function"].as_str()).collect()
}

/// The blocks and the bytes of a measure's stacks that go through `function`.
fn through(report: &Value, measure: &str, function: &str) -> [i64; 2] {
    let stacks = report["stacks"][measure].as_array().unwrap().iter();
    let stacks = stacks.filter(|stack| functions(stack).contains(&function));
    ["blocks", "bytes"].map(|unit| stacks.clone().map(|stack| stack[unit].as_i64().unwrap()).sum())
}

fn totals(report: &Value) -> [u64; 3] {
    ["allocations", "peak_bytes", "unfreed_bytes"].map(|name| report[name].as_u64().unwrap())
}
