//! What `clearheap record` costs and finds, beside heaptrack.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::allocator::Allocator;
use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::programs;
use crate::statistics::Sample;
use crate::workload::{Workload, debian_program, output_of};

const CLEARHEAP: &str = env!("CARGO_BIN_EXE_clearheap");
const INTERVAL: &str = "32K";
const FINER: &str = "2K";
/// A function is a large holder if it has this share of the peak, with its callees.
const LARGE: f64 = 0.1;

/// Each recorder is compared with a plain run on the same malloc.
const WAYS: [&str; 6] = ["glibc", "heaptrack", "system", "clearheap", "record", "sample"];

pub fn report(harness: &Harness) -> Result<()> {
    let table = |titles: &[&str]| Table::new("Program", &columns(titles));
    let mut costs = table(&[
        "Alone",
        "heaptrack adds",
        "record adds",
        "--system-malloc adds",
        "--sample costs",
    ]);
    let mut findings = table(&[
        "Allocations",
        "Against heaptrack",
        "Bytes each",
        "Peak",
        "Worst estimate",
        "With a finer sample",
        "report",
        "heaptrack_print",
    ]);
    let (harness, folder) = (harness.among(columns(&WAYS)), TempDir::new()?);
    let folder = folder.path();

    for workload in programs::workloads(&harness, "record")? {
        let runs = harness.interleave(&workload.name, |way| run(&workload, &way.name, folder))?;
        // Against the same round, which has had the same weather.
        let median = |way: usize, plain: usize, compare: fn(f64, f64) -> f64| {
            let pairs: Vec<_> = runs[way].iter().zip(&runs[plain]).collect();
            Sample::of(&pairs, |(way, plain)| compare(way.0, plain.0)).median()
        };
        let [heaptrack, system, record] = [(1, 0), (2, 0), (4, 3)]
            .map(|(way, plain)| median(way, plain, |way, plain| way - plain));
        let share = |added: f64| format!("{added:.3} s ({:.2})", added / heaptrack);
        let alone = format!("{:.3} s", Sample::of(&runs[0], |run| run.0).median());
        let sample = format!("{:+.1}%", median(5, 3, |way, plain| 100.0 * (way / plain - 1.0)));
        costs.row(
            &workload.name,
            [alone, format!("{heaptrack:.3} s"), share(record), share(system), sample],
        );
        run(&workload, "finer", folder)?;
        findings.row(&workload.name, compare_traces(folder, &runs[1][0].1)?);
    }

    let options = &harness.options;
    let legend = format!(
        "Wall time, and its share of what heaptrack adds; --sample is {INTERVAL}, or finer {FINER}. Rounds: {}. Scale: {}.",
        options.rounds, options.scale
    );
    markdown::heading("Recording", &legend);
    costs.print();
    findings.print();
    Ok(())
}

fn columns(titles: &[&str]) -> Vec<Allocator> {
    titles.iter().map(|title| Allocator::linked(title)).collect()
}

/// The seconds until the trace is complete, and the standard error.
fn run(workload: &Workload, way: &str, folder: &Path) -> Result<(f64, String)> {
    let under = |tool: &Path, options: &[&str]| {
        let mut tool = Command::new(tool);
        tool.args(options);
        if way != "clearheap" {
            tool.arg("-o").arg(folder.join(way));
        }
        workload.command_under(tool)
    };
    let mut command = match way {
        "glibc" => workload.command(),
        "heaptrack" => under(&debian_program(way, way)?, &[]),
        "system" => under(CLEARHEAP.as_ref(), &["record", "--system-malloc"]),
        "clearheap" => under(CLEARHEAP.as_ref(), &["run"]),
        "record" => under(CLEARHEAP.as_ref(), &["record"]),
        "sample" => under(CLEARHEAP.as_ref(), &["record", "--sample", INTERVAL]),
        _ => under(CLEARHEAP.as_ref(), &["record", "--sample", FINER]),
    };
    let start = Instant::now();
    let output = command.env("XDG_CACHE_HOME", folder).output()?;
    let (seconds, errors) = (start.elapsed().as_secs_f64(), String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "it ended with {}\n{errors}", output.status);
    Ok((seconds, errors))
}

fn compare_traces(folder: &Path, heaptrack_s_words: &str) -> Result<[String; 8]> {
    let report = |trace: &str, options: &[&str]| {
        timed(Command::new(CLEARHEAP).arg("report").arg(folder.join(trace)).args(options))
    };
    let allocations = |trace| {
        let report: Value = serde_json::from_str(&report(trace, &["--json"])?.1)?;
        report["allocations"].as_f64().context("the report has no count")
    };
    let mut words = heaptrack_s_words.split_whitespace().skip_while(|&word| word != "allocations:");
    let theirs: f64 = words.nth(1).context("heaptrack gave no count")?.parse()?;
    let (ours, bytes) = (allocations("record")?, folder.join("record").metadata()?.len() as f64);

    let folded = report("record", &["--folded"])?.1;
    let exact = holders(&folded)?;
    let peak = exact.values().copied().fold(0.0, f64::max);
    let worst_estimate = |trace| -> Result<String> {
        let folded = report(trace, &["--folded"])?.1;
        let estimated = holders(&folded)?;
        let large = exact.iter().filter(|&(_, &bytes)| bytes >= LARGE * peak);
        let ratios = large.map(|(name, bytes)| estimated.get(name).unwrap_or(&0.0) / bytes);
        Ok(format!("{:.1}%", 100.0 * ratios.map(|ratio| (ratio - 1.0).abs()).fold(0.0, f64::max)))
    };

    let packed = ["heaptrack.zst", "heaptrack.gz"].map(|name| folder.join(name));
    let packed = packed.iter().find(|path| path.exists()).context("heaptrack left no trace")?;
    Ok([
        format!("{ours}"),
        format!("{:+.3}%", 100.0 * (ours / theirs - 1.0)),
        format!("{:.2}", bytes / ours),
        format!("{:.1} MiB", peak / f64::from(1 << 20)),
        worst_estimate("sample")?,
        worst_estimate("finer")?,
        format!("{:.3} s", report("record", &[])?.0),
        format!("{:.3} s", timed(Command::new("heaptrack_print").arg(packed))?.0),
    ])
}

/// Each function's bytes, with those of its callees.
fn holders(folded: &str) -> Result<HashMap<&str, f64>> {
    let mut holders = HashMap::new();
    for line in folded.lines() {
        let (stack, bytes) = line.rsplit_once(' ').context("a folded stack has no weight")?;
        let mut functions: Vec<_> = stack.split(';').collect();
        functions.sort_unstable();
        functions.dedup();
        for function in functions {
            *holders.entry(function).or_default() += bytes.parse::<f64>()?;
        }
    }
    Ok(holders)
}

fn timed(command: &mut Command) -> Result<(f64, String)> {
    let start = Instant::now();
    let output = output_of(command)?;
    Ok((start.elapsed().as_secs_f64(), output))
}
