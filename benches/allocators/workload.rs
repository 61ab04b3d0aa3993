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
    arguments: Vec<String>,
    variables: Vec<(&'static str, &'static str)>,
}

impl Workload {
    pub fn new(name: &str, program: PathBuf) -> Self {
        Self { name: name.into(), program, arguments: Vec::new(), variables: Vec::new() }
    }

    pub fn arguments(mut self, arguments: impl IntoIterator<Item: ToString>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.to_string()));
        self
    }

    pub fn variables(mut self, variables: &[(&'static str, &'static str)]) -> Self {
        self.variables.extend(variables);
        self
    }

    /// With nothing preloaded. The environment is not inherited, so that no setting of an
    /// allocator or a program gets into a measurement unseen.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(build::source("programs"));
        command.env_clear().env("PATH", "/usr/bin:/bin").envs(self.variables.iter().copied());
        command
    }

    pub fn command_on(&self, allocator: &Allocator) -> Command {
        let mut command = self.command();
        command.env("LD_PRELOAD", &allocator.library).envs(allocator.variables.iter().cloned());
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
