//! Compares allocators. `docs/benchmarks.md` gives the method.
//!
//! A *workload* is a command. A *run* is one workload on one allocator, and a *round* is one run on
//! each allocator. A *set* is a group of workloads with a table of its own. The first allocator is
//! the *baseline*, to which times and sizes are relative.

mod allocator;
mod build;
mod checking;
mod comparison;
mod crates;
mod harness;
mod inspect;
mod latency;
mod linked;
mod markdown;
mod options;
mod patterns;
mod programs;
mod recording;
mod redis;
mod scaling;
mod startup;
mod statistics;
mod tenfold;
mod variants;
mod witness;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use harness::Harness;
use options::Options;

type Report = fn(&Harness) -> Result<()>;

/// The sets that run only when a filter names them.
const ON_REQUEST: &[(&str, Report)] = &[
    ("static", linked::report),
    ("operators", variants::operators),
    ("global", crates::global),
    ("buffer", crates::buffer),
    ("fit", variants::fit),
    ("threads", variants::threads),
    ("latency", latency::report),
    ("record", recording::report),
    ("check", checking::report),
    ("tenfold", tenfold::report),
    ("inspect", inspect::report),
];

fn main() -> ExitCode {
    // `cargo test --all-targets` starts benchmarks too, in the test profile.
    if cfg!(debug_assertions) {
        eprintln!("a debug build measures nothing: run `cargo bench`");
        return ExitCode::SUCCESS;
    }
    if let Err(error) = run_sets(Options::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run_sets(options: Options) -> Result<()> {
    let harness = Harness::new(options)?;
    comparison::report(
        &harness,
        "Allocation patterns",
        &patterns::workloads(&harness, "patterns")?,
    )?;
    comparison::report(&harness, "Real programs", &programs::workloads(&harness, "programs")?)?;
    startup::report(&harness)?;
    redis::report(&harness)?;
    scaling::report(&harness)?;
    for (set, report) in ON_REQUEST {
        if harness.asks_for(set) {
            report(&harness)?;
        }
    }
    harness.finish()
}
