//! What preloading an allocator adds to the life of a trivial program.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::build;
use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Run;
use crate::workload::Workload;

const NAME: &str = "startup";
const SPAWNS: usize = 200;

pub fn report(harness: &Harness) -> Result<()> {
    if !harness.selects(NAME) {
        return Ok(());
    }
    let workload = Workload::new(NAME, build::compile(&build::source("support/trivial.c"), &[])?);
    let results = harness.interleave(NAME, |allocator| {
        // The witness takes about as long as what is measured here, so it gets a run of its own.
        let peak_mib = Run::measure(&workload, allocator)?.peak_mib;
        let (mut plain, mut preloaded) = (workload.command(), workload.command_on(allocator));
        let added = (0..SPAWNS)
            .map(|_| Ok(microseconds(&mut preloaded)? - microseconds(&mut plain)?))
            .collect::<Result<Vec<f64>>>()?;
        Ok((Sample::of(&added, |&time| time).median(), peak_mib))
    })?;

    let mut table = Table::new("", &harness.allocators);
    let medians = |quantity: fn(&(f64, f64)) -> f64| {
        results.iter().map(move |runs| Sample::of(runs, quantity).median())
    };
    table.row("Time added", medians(|run| run.0).map(|time| format!("{time:.0} µs")));
    table.row("Peak RSS", medians(|run| run.1).map(|peak| format!("{peak:.1} MiB")));
    let legend = format!(
        "A program that makes one request, against no preload. Pairs of spawns: {}.",
        SPAWNS * usize::from(harness.options.rounds)
    );
    markdown::heading("Start-up", &legend);
    table.print();
    Ok(())
}

fn microseconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let status = command.status()?;
    ensure!(status.success(), "the program ended with {status}");
    Ok(start.elapsed().as_secs_f64() * 1e6)
}
