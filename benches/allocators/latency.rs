//! The slowest single calls. Each file of `benches/latency` times every one that it makes.

use anyhow::Result;

use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::patterns;
use crate::statistics::Sample;
use crate::witness::Run;

/// The nanoseconds that `support/stopwatch.h` prints, in its order.
const ROWS: [&str; 4] = ["median", "p99", "p99.99", "slowest"];

pub fn report(harness: &Harness) -> Result<()> {
    let mut table = Table::new("Calls", &harness.allocators);
    for workload in patterns::workloads(harness, "latency")? {
        let results = harness.interleave(&workload.name, |allocator| {
            let output = Run::measure(&workload, allocator)?.output;
            Ok(output.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?)
        })?;
        for (index, row) in ROWS.iter().enumerate() {
            let medians = results.iter().map(|runs| Sample::of(runs, |run| run[index]).median());
            let cells = medians.map(|nanoseconds| format!("{:.2}", nanoseconds / 1e3));
            table.row(&format!("{}, {row}", workload.name), cells);
        }
    }
    let legend = format!(
        "Microseconds for one malloc or free, reading the clock included. Rounds: {}.",
        harness.options.rounds
    );
    markdown::heading("Single calls", &legend);
    table.print();
    Ok(())
}
