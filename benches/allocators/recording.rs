//! What `clearheap record` costs and finds, beside heaptrack.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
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
const INTERVALS: [&str; 2] = ["32K", "4K"];
/// Only a program with a lower peak than this is sampled at the second interval too.
const SMALL_HEAP: f64 = (8 << 20) as f64;
/// A function is a large holder if it has this share of the peak, with its callees.
const LARGE: f64 = 0.1;
/// A sample's cost is smaller than one run's noise, so it gets this many times the rounds.
const MORE_ROUNDS: u16 = 10;

/// One run, with a folder of its own for what it writes.
struct Run {
    /// Until the trace is complete.
    seconds: f64,
    errors: String,
    folder: TempDir,
}

pub fn report(harness: &Harness) -> Result<()> {
    let table = |titles: &[&str]| Table::new("Program", &columns(titles));
    let mut costs = table(&["Alone", "heaptrack adds", "record adds", "--system-malloc adds"]);
    let mut traces =
        table(&["Allocations", "Against heaptrack", "Bytes each", "report", "heaptrack_print"]);
    let mut samples = table(&[
        "--sample",
        "Cost",
        "Peak",
        "Error, median run",
        "Worst run",
        "Another full recording",
    ]);

    // Each recorder is compared with a plain run on the same malloc.
    let whole = harness.among(columns(&["glibc", "heaptrack", "system", "clearheap", "record"]));
    let sample_rounds = harness.options.rounds.saturating_mul(MORE_ROUNDS);
    let cache = TempDir::new()?;
    for warming in [&["run", "true"][..], &["record", "-o", "/dev/null", "true"]] {
        output_of(Command::new(CLEARHEAP).args(warming).env("XDG_CACHE_HOME", cache.path()))?;
    }

    for workload in programs::workloads(harness, "record")? {
        let (name, run) =
            (&workload.name, |way: &Allocator| run(&workload, &way.name, cache.path()));
        let [glibc, heaptrack, system, clearheap, record] = &whole.interleave(name, run)?[..]
        else {
            unreachable!("there is a list for each way");
        };
        let added = |runs, plain| paired(runs, plain, |run, plain| run - plain).median();
        let theirs = added(heaptrack, glibc);
        let share = |added: f64| format!("{added:.3} s ({:.2})", added / theirs);
        let [alone, all] = [Sample::of(glibc, |run| run.seconds).median(), theirs]
            .map(|seconds| format!("{seconds:.3} s"));
        costs.row(name, [alone, all, share(added(record, clearheap)), share(added(system, glibc))]);
        traces.row(name, compare_traces(&record[0], &heaptrack[0])?);

        let is_small = peak_of(&record[0].holders()?) < SMALL_HEAP;
        let intervals = &INTERVALS[..if is_small { 2 } else { 1 }];
        let mut sampled = harness.among(columns(&[&["clearheap"], intervals].concat()));
        sampled.options.rounds = sample_rounds;
        let runs = sampled.interleave(name, run)?;
        for (interval, samples_at) in intervals.iter().zip(&runs[1..]) {
            let cost = paired(samples_at, &runs[0], |run, plain| 100.0 * (run / plain - 1.0));
            let cost = format!("{:+.1}% ± {:.1}", cost.median(), cost.error_of_median());
            let errors = compare_holders(record, samples_at)?;
            samples.row(name, [interval.to_string(), cost].into_iter().chain(errors));
        }
    }

    let (rounds, scale) = (harness.options.rounds, harness.options.scale);
    let legend = format!(
        "Wall time, and its share of what heaptrack adds. Rounds: {rounds}. Scale: {scale}."
    );
    markdown::heading("Recording", &legend);
    costs.print();
    traces.print();
    let legend = format!("The median cost with its standard error. Rounds: {sample_rounds}.");
    markdown::heading("Sampling", &legend);
    samples.print();
    Ok(())
}

fn columns(titles: &[&str]) -> Vec<Allocator> {
    titles.iter().map(|title| Allocator::linked(title)).collect()
}

/// Compares each run's time with that of the same round, which has had the same weather.
fn paired(runs: &[Run], plain: &[Run], compare: fn(f64, f64) -> f64) -> Sample {
    let pairs: Vec<_> = runs.iter().zip(plain).collect();
    Sample::of(&pairs, |(run, plain)| compare(run.seconds, plain.seconds))
}

fn run(workload: &Workload, way: &str, cache: &Path) -> Result<Run> {
    let folder = TempDir::new()?;
    let under = |tool: &Path, options: &[&str]| {
        let mut tool = Command::new(tool);
        tool.args(options);
        if way != "clearheap" {
            tool.arg("-o").arg(folder.path().join("trace"));
        }
        workload.command_under(tool)
    };
    let mut command = match way {
        "glibc" => workload.command(),
        "heaptrack" => under(&debian_program(way, way)?, &[]),
        "system" => under(CLEARHEAP.as_ref(), &["record", "--system-malloc"]),
        "clearheap" => under(CLEARHEAP.as_ref(), &["run"]),
        "record" => under(CLEARHEAP.as_ref(), &["record"]),
        interval => under(CLEARHEAP.as_ref(), &["record", "--sample", interval]),
    };
    let start = Instant::now();
    let output = command.env("XDG_CACHE_HOME", cache).output()?;
    let (seconds, errors) = (start.elapsed().as_secs_f64(), String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "it ended with {}\n{errors}", output.status);
    Ok(Run { seconds, errors, folder })
}

impl Run {
    /// heaptrack chooses the end of its file's name.
    fn trace(&self) -> Result<PathBuf> {
        Ok(fs::read_dir(&self.folder)?.next().context("the run left no trace")??.path())
    }

    /// The seconds that it takes, and its output.
    fn report(&self, options: &[&str]) -> Result<(f64, String)> {
        timed(Command::new(CLEARHEAP).arg("report").arg(self.trace()?).args(options))
    }

    /// Each function's bytes at the peak, with those of its callees. glibc's are left out, for a
    /// sample knows them by other names.
    fn holders(&self) -> Result<HashMap<String, f64>> {
        let report = self.report(&["--json", "--by", "peak", "--top", &u32::MAX.to_string()])?.1;
        let report: Value = serde_json::from_str(&report)?;
        let is_glibc = |frame: &Value| {
            frame["module"]
                .as_str()
                .is_some_and(|it| it.contains("/libc.so") || it.contains("/ld-"))
        };
        let name = |frame: &Value| format!("{}{}", frame["function"], frame["address"]);
        let mut holders = HashMap::new();
        for stack in report["stacks"]["peak"].as_array().context("the report has no stacks")? {
            let frames = stack["frames"].as_array().context("a stack has no frames")?;
            let bytes = stack["bytes"].as_f64().context("a stack has no bytes")?;
            let functions: HashSet<_> =
                frames.iter().filter(|it| !is_glibc(it)).map(name).collect();
            functions.into_iter().for_each(|name| *holders.entry(name).or_default() += bytes);
        }
        Ok(holders)
    }
}

fn compare_traces(record: &Run, heaptrack: &Run) -> Result<[String; 5]> {
    let report: Value = serde_json::from_str(&record.report(&["--json"])?.1)?;
    let ours = report["allocations"].as_f64().context("the report has no count")?;
    let mut words = heaptrack.errors.split_whitespace().skip_while(|&word| word != "allocations:");
    let theirs: f64 = words.nth(1).context("heaptrack gave no count")?.parse()?;
    Ok([
        format!("{ours}"),
        format!("{:+.3}%", 100.0 * (ours / theirs - 1.0)),
        format!("{:.2}", record.trace()?.metadata()?.len() as f64 / ours),
        format!("{:.3} s", record.report(&[])?.0),
        format!("{:.3} s", timed(Command::new("heaptrack_print").arg(heaptrack.trace()?))?.0),
    ])
}

/// A run's error is its worst for any large holder of the first full recording. That of the other
/// full recordings is how much the program itself differs from run to run.
fn compare_holders(full: &[Run], sampled: &[Run]) -> Result<[String; 4]> {
    let exact = full[0].holders()?;
    let peak = peak_of(&exact);
    let error = |run: &Run| {
        let found = run.holders()?;
        let large = exact.iter().filter(|&(_, &bytes)| bytes >= LARGE * peak);
        let ratios = large.map(|(name, bytes)| found.get(name).unwrap_or(&0.0) / bytes);
        Ok(100.0 * ratios.map(|ratio| (ratio - 1.0).abs()).fold(0.0, f64::max))
    };
    let errors = |runs: &[Run]| runs.iter().map(error).collect::<Result<Vec<f64>>>();
    let percent = |error: f64| format!("{error:.1}%");
    let worst = |errors: Vec<f64>| errors.into_iter().reduce(f64::max).map_or("-".into(), percent);
    let (sampled, others) = (errors(sampled)?, errors(&full[1..])?);
    Ok([
        format!("{:.1} MiB", peak / f64::from(1 << 20)),
        percent(Sample::of(&sampled, |&error| error).median()),
        worst(sampled),
        worst(others),
    ])
}

/// The outermost function holds it all.
fn peak_of(holders: &HashMap<String, f64>) -> f64 {
    holders.values().copied().fold(0.0, f64::max)
}

fn timed(command: &mut Command) -> Result<(f64, String)> {
    let start = Instant::now();
    let output = output_of(command)?;
    Ok((start.elapsed().as_secs_f64(), output))
}
