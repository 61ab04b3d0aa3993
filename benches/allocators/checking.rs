//! What `clearheap check` costs, beside valgrind.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};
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
    let [report, output, errors] = ["report", "output", "errors"].map(|name| folder.join(name));
    // The witness would itself be checked.
    let mut timer = Command::new(build::compile(&build::source("support/timer.c"), &[])?);
    timer.arg(&report);
    match way {
        "native" => &mut timer,
        "valgrind" => {
            timer.arg(debian_program(way, way)?).args(["--leak-check=full", "--trace-children=yes"])
        }
        "check" => timer.args([CLEARHEAP, "check"]),
        _ => timer.args([CLEARHEAP, "check", "--leaks-only"]),
    };
    let timed = workload
        .command_under(timer)
        .env("XDG_CACHE_HOME", folder)
        .stdout(File::create(&output)?)
        .stderr(File::create(&errors)?)
        .status()?;
    ensure!(timed.success(), "the timer ended with {timed}");
    let report = fs::read_to_string(report)?;
    let [status, seconds, peak_kib] = report.split(' ').collect::<Vec<_>>()[..] else {
        bail!("the timer's report is damaged")
    };
    let (seconds, peak_mib) = (seconds.parse()?, peak_kib.parse::<f64>()? / 1024.0);

    let errors = fs::read_to_string(errors)?;
    let is_fault = |line: &str| {
        let kind = line.strip_prefix("clearheap: ").and_then(|rest| rest.split_once(": "));
        kind.is_some_and(|(kind, _)| kind.starts_with("heap-") || kind.ends_with("-free"))
    };
    ensure!(
        [0, 23 << 8].contains(&status.parse()?) && !errors.lines().any(is_fault),
        "it failed:\n{errors}"
    );
    Ok(Run { seconds, peak_mib, output: fs::read_to_string(output)? })
}
