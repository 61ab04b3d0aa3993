//! What `clearheap check` costs, beside valgrind.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::allocator::Allocator;
use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Run;
use crate::workload::{Workload, debian_program};
use crate::{build, programs};

const CLEARHEAP: &str = env!("CARGO_BIN_EXE_clearheap");
const WAYS: [&str; 4] = ["native", "valgrind", "check", "leaks-only"];
/// Numeric loops, programs with threads, and one that ends at once.
const OTHERS: [&str; 5] = [
    "loops/matrix",
    "loops/stencil",
    "patterns/producer-consumer",
    "patterns/server",
    "support/trivial",
];

pub fn report(harness: &Harness) -> Result<()> {
    let harness = harness.among(WAYS.map(Allocator::linked).into());
    let legend = format!(
        "Time / peak RSS, against native. Rounds: {}. Scale: {}.",
        harness.options.rounds, harness.options.scale
    );
    let mut others = Vec::new();
    for path in OTHERS {
        let name = format!("check/{path}");
        if harness.selects(&name) {
            let program = build::compile(&build::source(&format!("{path}.c")), &["-O3"])?;
            others.push(Workload::new(&name, program).arguments([harness.options.scale]));
        }
    }
    let real = programs::workloads(&harness, "check")?;
    markdown::heading("Checking", &legend);
    compare(&harness, &real, true)?;
    compare(&harness, &others, false)
}

fn compare(harness: &Harness, workloads: &[Workload], has_mean: bool) -> Result<()> {
    let titles = [&WAYS[..], &["valgrind / check"]].concat();
    let mut table =
        Table::new("Program", &titles.into_iter().map(Allocator::linked).collect::<Vec<_>>());
    let (folder, mut rows) = (TempDir::new()?, Vec::new());
    for workload in workloads {
        let runs =
            harness.interleave(&workload.name, |way| run(workload, &way.name, folder.path()))?;
        harness.check_agreement(&workload.name, &runs, |run| &run.output)?;
        let medians = |way: usize| {
            let median = |quantity| Sample::of(&runs[way], quantity).median();
            [median((|run| run.seconds) as fn(&Run) -> f64), median(|run| run.peak_mib)]
        };
        let [seconds, mib] = medians(0);
        let ratios = [1, 2, 3].map(medians).map(|[time, peak]| [time / seconds, peak / mib]);
        table.row(&workload.name, cells(format!("{seconds:.4} s / {mib:.0} MiB"), ratios));
        rows.push(ratios);
    }
    if has_mean && !rows.is_empty() {
        let mean =
            |way: usize, part: usize| Sample::of(&rows, |row| row[way][part]).geometric_mean();
        table.row(
            "Geometric mean",
            cells(String::new(), [0, 1, 2].map(|way| [mean(way, 0), mean(way, 1)])),
        );
    }
    if !rows.is_empty() {
        table.print();
    }
    Ok(())
}

fn cells(native: String, ratios: [[f64; 2]; 3]) -> impl Iterator<Item = String> {
    let speedup = format!("{:.1}", ratios[0][0] / ratios[1][0]);
    let ratios = ratios.map(|[time, peak]| format!("{time:.2} / {peak:.2}"));
    [native].into_iter().chain(ratios).chain([speedup])
}

/// Fails if a checker finds a fault. Several of the programs do leak.
fn run(workload: &Workload, way: &str, folder: &Path) -> Result<Run> {
    let under = |tool: &Path, options: &[&str]| {
        let mut tool = Command::new(tool);
        tool.args(options);
        workload.command_under(tool)
    };
    let mut command = match way {
        "native" => workload.command(),
        "valgrind" => {
            under(&debian_program(way, way)?, &["--leak-check=full", "--trace-children=yes"])
        }
        "check" => under(CLEARHEAP.as_ref(), &["check"]),
        _ => under(CLEARHEAP.as_ref(), &["check", "--leaks-only"]),
    };
    let [output, errors] = ["output", "errors"].map(|name| folder.join(name));
    command
        .env("XDG_CACHE_HOME", folder)
        .stdout(File::create(&output)?)
        .stderr(File::create(&errors)?);

    let start = Instant::now();
    let (status, peak_mib) = wait_for(command.spawn()?.id())?;
    let seconds = start.elapsed().as_secs_f64();

    let errors = fs::read_to_string(errors)?;
    let is_fault = |line: &str| {
        let kind = line.strip_prefix("clearheap: ").and_then(|rest| rest.split_once(": "));
        kind.is_some_and(|(kind, _)| kind.starts_with("heap-") || kind.ends_with("-free"))
    };
    ensure!(
        [0, 23 << 8].contains(&status) && !errors.lines().any(is_fault),
        "it failed:\n{errors}"
    );
    Ok(Run { seconds, peak_mib, output: fs::read_to_string(output)? })
}

/// A child's status, and the largest RSS in MiB of it and its descendants. The witness would itself
/// be checked, so this is `ru_maxrss`, which is never below the harness's own peak.
fn wait_for(child: u32) -> io::Result<(i32, f64)> {
    let mut status = 0;
    // SAFETY: zeroes are a valid `rusage`, and the call writes only to it and to `status`.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(child as i32, &raw mut status, 0, &raw mut usage) != -1).then_some(usage)
    };
    Ok((status, usage.ok_or_else(io::Error::last_os_error)?.ru_maxrss as f64 / 1024.0))
}
