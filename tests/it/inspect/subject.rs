//! A running program to inspect, and its cores.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, Run, clearheap, compile, have, preloaded, scratch, skip};

/// Whose malloc a subject runs on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Malloc {
    Glibc,
    Clearheap,
}

impl Malloc {
    /// `tests/programs/inspect/NAME` on this malloc.
    ///
    /// `scripts/inspect-versions.sh` sets `GLIBC_FLAGS`, to link C programs with another glibc.
    pub fn command(self, name: &str) -> Command {
        let other =
            env::var("GLIBC_FLAGS").ok().filter(|_| self == Self::Glibc && name.ends_with(".c"));
        let program = build(name, &Vec::from_iter(other.iter().flat_map(|flags| flags.lines())));
        if self == Self::Glibc { Command::new(program) } else { preloaded(program) }
    }

    pub fn start(self, name: &str, arguments: &[&str]) -> Subject {
        Subject::start(self.command(name).args(arguments))
    }
}

/// Compiles `tests/programs/inspect/NAME` so that each call in it really happens.
pub fn build(name: &str, flags: &[&str]) -> PathBuf {
    compile(
        &format!("inspect/{name}"),
        &[&["-g", "-O0", "-fno-builtin", "-pthread", "-ldl"], flags].concat(),
    )
}

/// It is killed when this is dropped.
pub struct Subject {
    child: Child,
    output: BufReader<ChildStdout>,
    folder: TempDir,
    pub pid: String,
    /// What it said first.
    pub facts: Value,
}

impl Subject {
    /// Returns when the program has built its heap.
    pub fn start(command: &mut Command) -> Self {
        let folder = scratch();
        let most = getrlimit(Resource::Core).maximum;
        // SAFETY: the closure makes one system call.
        unsafe {
            command.pre_exec(move || {
                Ok(setrlimit(Resource::Core, Rlimit { current: most, maximum: most })?)
            })
        };
        let mut child = command
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (pid, output) = (child.id().to_string(), BufReader::new(child.stdout.take().unwrap()));
        let mut subject = Self { child, output, folder, pid, facts: Value::Null };
        subject.facts = subject.listen();
        subject
    }

    fn listen(&mut self) -> Value {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the subject said {line:?}"))
    }

    fn poke(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b".").unwrap();
    }

    /// Lets it take its next step, and returns what it says then.
    pub fn step(&mut self) -> Value {
        self.poke();
        self.listen()
    }

    pub fn fact(&self, name: &str) -> &str {
        self.facts[name].as_str().unwrap()
    }

    /// A core of it as it runs on, unless the test is skipped.
    ///
    /// gcore gives up on the threads' stacks of a newer glibc. Then this only checks that the gap is
    /// noticed, and that the figures which do not need the stacks hold.
    pub fn gcore(&self) -> Option<PathBuf> {
        if !have("gcore") {
            return None;
        }
        let dump = Command::new("gcore").arg(&self.pid).current_dir(&self.folder).run().success();
        let core = self.folder.path().join(format!("core.{}", self.pid));
        if !dump.stderr.contains("Memory read failed for corefile section, 1048576 bytes") {
            return Some(core);
        }
        let summary = json(&inspect(core, &["--json"]).success().stderr_has("storage of thread"));
        assert!(self.facts.get("mallinfo").is_none_or(|own| *own == summary["mallinfo"]));
        None
    }

    /// Lets it abort. Returns the kernel's core, unless the test is skipped.
    pub fn crash(&mut self) -> Option<PathBuf> {
        let files = |folder: &Path| {
            Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()))
        };
        files(self.folder.path()).iter().for_each(|old| fs::remove_file(old).unwrap());
        self.poke();
        assert_eq!(self.child.wait().unwrap().signal(), Some(libc::SIGABRT));
        let core = files(self.folder.path()).pop();
        if core.is_none() {
            skip("a kernel.core_pattern that writes to the current folder");
        }
        core
    }

    /// Gives `check` the running process, a core from gcore, and one from the kernel.
    pub fn in_every_form(&mut self, check: impl Fn(&OsStr)) {
        check(self.pid.as_ref());
        self.gcore().inspect(|core| check(core.as_ref()));
        self.crash().inspect(|core| check(core.as_ref()));
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn inspect(target: impl AsRef<OsStr>, words: &[&str]) -> Finished {
    clearheap().arg("inspect").arg(target).args(words).run()
}

#[track_caller]
pub fn layout(target: impl AsRef<OsStr>, words: &[&str]) -> Finished {
    clearheap().arg("layout").arg(target).args(words).run()
}

#[track_caller]
pub fn json(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error} in {finished}"))
}

/// A view of a heap about which there is nothing to warn.
#[track_caller]
pub fn view(target: impl AsRef<OsStr>, words: &[&str]) -> Value {
    let finished = inspect(target, &[words, &["--json"]].concat()).success();
    assert_eq!(finished.stderr, "");
    json(&finished)
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    let address = || u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok();
    value.as_u64().or_else(address).unwrap_or_else(|| panic!("{value} is no number"))
}
