//! Workloads, and starting commands.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use crate::allocator::Allocator;
use crate::build;

/// A command to measure.
pub struct Workload {
    pub name: String,
    program: PathBuf,
    is_built_for_each: bool,
    arguments: Vec<String>,
    variables: Vec<(&'static str, &'static str)>,
}

impl Workload {
    pub fn new(name: &str, program: PathBuf) -> Self {
        let (arguments, variables) = (Vec::new(), Vec::new());
        Self { name: name.into(), program, is_built_for_each: false, arguments, variables }
    }

    /// One with a program for each allocator: `prefix`, a dash, and the allocator's name.
    pub fn built_for_each(name: &str, prefix: PathBuf) -> Self {
        Self { is_built_for_each: true, ..Self::new(name, prefix) }
    }

    pub fn program_on(&self, allocator: &Allocator) -> PathBuf {
        if self.is_built_for_each {
            format!("{}-{}", self.program.display(), allocator.name).into()
        } else {
            self.program.clone()
        }
    }

    pub fn arguments(mut self, arguments: impl IntoIterator<Item: ToString>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.to_string()));
        self
    }

    pub fn variables(mut self, variables: &[(&'static str, &'static str)]) -> Self {
        self.variables.extend(variables);
        self
    }

    /// With nothing preloaded.
    pub fn command(&self) -> Command {
        self.complete(Command::new(&self.program))
    }

    /// As the last arguments of `tool`.
    pub fn command_under(&self, mut tool: Command) -> Command {
        tool.arg(&self.program);
        self.complete(tool)
    }

    pub fn command_on(&self, allocator: &Allocator) -> Command {
        let program = self.program_on(allocator);
        let mut command = self.complete(match &allocator.glibc {
            None => Command::new(program),
            Some(glibc) => {
                let mut loader = Command::new(glibc.join("ld-linux-x86-64.so.2"));
                loader.arg("--library-path").arg(glibc).arg(program);
                loader
            }
        });
        command.envs(allocator.library.iter().map(|library| ("LD_PRELOAD", library)));
        command.envs(allocator.variables.iter().cloned());
        command
    }

    /// The environment is not inherited, so that no setting of an allocator or a program gets into
    /// a measurement unseen.
    fn complete(&self, mut command: Command) -> Command {
        command.args(&self.arguments).current_dir(build::source("programs"));
        command.env_clear().env("PATH", "/usr/bin:/bin").envs(self.variables.iter().copied());
        command
    }
}

/// The distribution's build of a program, not whichever comes first in `PATH`.
pub fn debian_program(name: &str, package: &str) -> Result<PathBuf> {
    let path = Path::new("/usr/bin").join(name);
    ensure!(path.exists(), "{} is missing: install the Debian package {package}", path.display());
    Ok(path)
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let Output { status, stdout, stderr } =
        command.output().with_context(|| format!("starting {}", program.display()))?;
    let complaint = String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "{} ended with {status}\n{complaint}", program.display());
    Ok(String::from_utf8(stdout)?)
}
