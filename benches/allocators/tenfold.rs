//! Whether time and memory grow in step with the work: each pattern, and ten times as much of it.

use anyhow::Result;

use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Run;
use crate::workload::Workload;
use crate::{build, patterns};

pub fn report(harness: &Harness) -> Result<()> {
    let scale = u32::from(harness.options.scale);
    let mut table = Table::new("Workload", &harness.allocators);
    for (name, file) in patterns::selected(harness, "tenfold", "patterns")? {
        let program = build::compile(&file, &[])?;
        let [usual, tenfold] = [scale, 10 * scale]
            .map(|scale| Workload::new(&name, program.clone()).arguments([scale]));
        let results = harness.interleave(&name, |allocator| {
            Ok([Run::measure(&usual, allocator)?, Run::measure(&tenfold, allocator)?])
        })?;
        harness.check_agreement(&name, &results, |[_, tenfold]| &tenfold.output)?;
        let cells = results.iter().map(|pairs| {
            let growth = |quantity: fn(&Run) -> f64| {
                Sample::of(pairs, |[usual, tenfold]| quantity(tenfold) / quantity(usual)).median()
            };
            let seconds = Sample::of(pairs, |[_, tenfold]| tenfold.seconds).median();
            let (time, peak) = (growth(|run| run.seconds), growth(|run| run.peak_mib));
            format!("{time:.1} / {peak:.1} ({seconds:.1} s)")
        });
        table.row(&name, cells);
    }
    let legend = format!(
        "How many times time / peak RSS grow (and the time that it then takes). Rounds: {}.",
        harness.options.rounds
    );
    markdown::heading("Ten times the work", &legend);
    table.print();
    Ok(())
}
