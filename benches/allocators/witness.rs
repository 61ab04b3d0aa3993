//! Proof of which `malloc` a run used, and its peak RSS, both from inside its own processes.
//! `support/witness.c` is the other half.

use std::iter::once;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::allocator::Allocator;
use crate::build;
use crate::workload::{Workload, output_of};

/// What one run did.
pub struct Run {
    pub seconds: f64,
    pub peak_mib: f64,
    pub output: String,
}

impl Run {
    /// Runs a workload to its end, and fails unless it used the allocator.
    pub fn measure(workload: &Workload, allocator: &Allocator) -> Result<Self> {
        let (mut command, witness) = Witness::attend(workload, allocator)?;
        let start = Instant::now();
        let output = output_of(&mut command)?;
        let seconds = start.elapsed().as_secs_f64();
        Ok(Self { seconds, peak_mib: witness.verify()?, output })
    }
}

pub struct Witness {
    report: NamedTempFile,
    expected: PathBuf,
}

impl Witness {
    /// The command that runs a workload on an allocator, and the witness to that run.
    pub fn attend(workload: &Workload, allocator: &Allocator) -> Result<(Command, Self)> {
        let library = build::compile(&build::source("support/witness.c"), &["-shared", "-fPIC"])?;
        let report = NamedTempFile::new()?;
        let mut command = workload.command_on(allocator);
        command.env("LD_PRELOAD", env::join_paths(once(&library).chain(&allocator.library))?);
        command.env("WITNESS_REPORT", report.path());
        let program = || workload.program_on(allocator).canonicalize();
        Ok((
            command,
            Self { report, expected: allocator.library.clone().map_or_else(program, Ok)? },
        ))
    }

    /// Once the run has ended: checks that each of its processes used the allocator, and returns
    /// the highest of their peaks in MiB.
    pub fn verify(self) -> Result<f64> {
        let mut peak_kib = None;
        for line in fs::read_to_string(&self.report)?.lines() {
            let (kib, owner) = line.split_once(' ').context("the witness's report is damaged")?;
            ensure!(
                Path::new(owner).canonicalize().is_ok_and(|owner| owner == self.expected),
                "malloc came from {owner}, not from {}",
                self.expected.display()
            );
            peak_kib = peak_kib.max(Some(kib.parse::<u32>()?));
        }
        Ok(f64::from(peak_kib.context("the witness did not see the program exit")?) / 1024.0)
    }
}
