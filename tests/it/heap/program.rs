//! Builds a program and puts it on the allocator under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Finished, Run, SHARED_LIBRARY, compile};

/// `-fno-builtin` keeps the compiler from folding away the calls under test, and `-w` from
/// warning about the mistakes that are made on purpose.
const FLAGS: &[&str] = &["-O1", "-g", "-w", "-fno-builtin", "-pthread", "-fPIC"];

/// How a program comes to use the allocator.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Preloaded,
    /// With `libclearheap.a`, and a shared libc.
    Linked,
    /// With `libclearheap.a` and `-static`.
    Static,
}

pub const EVERY_WAY: &[Way] = &[Way::Preloaded, Way::Linked, Way::Static];
pub const WITH_SHARED_LIBC: &[Way] = &[Way::Preloaded, Way::Linked];
pub const PRELOADED: &[Way] = &[Way::Preloaded];

/// The shared library under test; none if that is glibc's own allocator.
fn library() -> Option<PathBuf> {
    let name = env::var_os("TEST_LIBRARY").unwrap_or(SHARED_LIBRARY.into());
    (name != "glibc").then(|| Path::new(&name).canonicalize().expect("TEST_LIBRARY is no file"))
}

pub fn on_clearheap() -> bool {
    library().is_some_and(|library| library.ends_with("libclearheap.so"))
}

/// The static library beside the shared one, if there is one.
fn archive() -> Option<String> {
    let archive = library()?.with_extension("a");
    (on_clearheap() && archive.exists()).then(|| archive.display().to_string())
}

fn compile_with(source: &str, link: &[&str]) -> PathBuf {
    let extra = env::var("TEST_CFLAGS").unwrap_or_default();
    compile(source, &[FLAGS, &Vec::from_iter(extra.split_whitespace()), link].concat())
}

/// The `#ifdef PLUGIN` half of a source, as a shared object.
pub fn plugin(source: &str) -> PathBuf {
    compile_with(source, &["-DPLUGIN", "-shared"])
}

pub struct Program {
    path: PathBuf,
    way: Way,
}

impl Program {
    /// Builds `tests/programs/SOURCE` in each of `ways` that the allocator has a library for.
    pub fn build(source: &str, ways: &[Way]) -> Vec<Self> {
        let archive = archive();
        let build = |&way| {
            let link: &[&str] = match way {
                Way::Preloaded => &["-pie", "-ldl"],
                Way::Linked => &["-umalloc", archive.as_deref()?, "-pie", "-ldl"],
                Way::Static => &["-umalloc", archive.as_deref()?, "-static"],
            };
            Some(Self { path: compile_with(source, link), way })
        };
        ways.iter().filter_map(build).collect()
    }

    /// Runs it with no variables but these, so that the user's settings do not reach it.
    #[track_caller]
    pub fn run(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Finished {
        let runner = env::var("TEST_RUNNER").unwrap_or_default();
        let mut words = runner.split_whitespace().map(Path::new).chain([self.path.as_path()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(arguments).env_clear().envs(variables.iter().copied());
        if on_clearheap() {
            command.env("TEST_ON_CLEARHEAP", "1");
        }
        let emulated = runner.contains("qemu");
        match library().filter(|_| self.way == Way::Preloaded) {
            // LD_PRELOAD would apply to the emulator itself.
            Some(library) if emulated => {
                command.env("QEMU_SET_ENV", format!("LD_PRELOAD={}", library.display()))
            }
            Some(library) => command.env("LD_PRELOAD", library),
            None => &mut command,
        };
        let mut finished = command.run();
        if let Some(at) = finished.stderr.find("qemu: uncaught target signal") {
            finished.stderr.truncate(at);
        }
        finished
    }

    /// The names of the cases of a program made with `common/cases.h`.
    pub fn cases(&self) -> Vec<String> {
        let names: Vec<_> = self.run(&[], &[]).success().stdout.lines().map(Into::into).collect();
        assert!(!names.is_empty(), "{} has no cases", self.path.display());
        names
    }
}

/// Whether it exited with 0, and neither the loader nor the allocator had anything to say.
pub fn passed(run: &Finished) -> bool {
    run.status.success() && run.stderr.is_empty()
}

/// Fails the test if there are any such runs, and shows them all.
#[track_caller]
pub fn assert_none_failed(failed: impl IntoIterator<Item = Finished>) {
    let reports: Vec<_> = failed.into_iter().map(|run| run.to_string()).collect();
    assert!(reports.is_empty(), "{} failed:\n\n{}", reports.len(), reports.join("\n"));
}

/// Runs every case of a program, in each of `ways`.
#[track_caller]
pub fn assert_cases_pass(source: &str, ways: &[Way]) {
    let programs = Program::build(source, ways);
    let runs = programs
        .iter()
        .flat_map(|program| program.cases().into_iter().map(|case| program.run(&[&case], &[])));
    assert_none_failed(runs.filter(|run| !passed(run)));
}
