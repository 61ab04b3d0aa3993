//! Time and peak RSS against the baseline, for a set of workloads.

use anyhow::Result;

use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Run;
use crate::workload::Workload;

/// One allocator's result on one workload, or its ratio to the baseline's.
#[derive(Clone, Copy)]
struct Score {
    time: f64,
    peak: f64,
    spread: f64,
}

impl Score {
    fn of(runs: &[Run]) -> Self {
        let time = Sample::of(runs, |run| run.seconds);
        let peak = Sample::of(runs, |run| run.peak_mib);
        Self { time: time.median(), peak: peak.median(), spread: time.spread() }
    }

    fn against(self, baseline: Self) -> Self {
        Self { time: self.time / baseline.time, peak: self.peak / baseline.peak, ..self }
    }
}

pub fn report(harness: &Harness, title: &str, workloads: &[Workload]) -> Result<()> {
    if workloads.is_empty() {
        return Ok(());
    }
    let mut table = Table::new("Workload", &harness.allocators);
    let mut ratios = vec![Vec::new(); harness.allocators.len()];
    for workload in workloads {
        let name = &workload.name;
        let runs = harness.interleave(name, |allocator| Run::measure(workload, allocator))?;
        harness.check_agreement(name, &runs, |run| &run.output)?;

        let baseline @ Score { time, peak, spread } = Score::of(&runs[0]);
        let mut cells = vec![format!("{time:.3} s / {peak:.1} MiB ({spread:.0}%)")];
        for (index, runs) in runs.iter().enumerate() {
            let ratio @ Score { time, peak, spread } = Score::of(runs).against(baseline);
            ratios[index].push(ratio);
            if index > 0 {
                cells.push(format!("{time:.2} / {peak:.2} ({spread:.0}%)"));
            }
        }
        table.row(name, cells);
    }

    let legend = format!(
        "Time / peak RSS (spread of the time), against {}; lower is better. Rounds: {}. Scale: {}.",
        harness.allocators[0].name, harness.options.rounds, harness.options.scale
    );
    markdown::heading(title, &legend);
    table.print();
    summary(harness, &ratios).print();
    Ok(())
}

fn summary(harness: &Harness, ratios: &[Vec<Score>]) -> Table {
    let mut table = Table::new(&format!("Over all {}", ratios[0].len()), &harness.allocators);
    let means = |quantity: fn(&Score) -> f64| {
        let mean = move |scores: &Vec<Score>| Sample::of(scores, quantity).geometric_mean();
        ratios.iter().map(move |scores| format!("{:.3}", mean(scores)))
    };
    table.row("Time, geometric mean", means(|score| score.time));
    table.row("Peak RSS, geometric mean", means(|score| score.peak));
    table.row("Cost (time × peak RSS)", means(|score| score.time * score.peak));
    let spreads = ratios.iter().map(|scores| Sample::of(scores, |score| score.spread).median());
    table.row("Spread, median", spreads.map(|spread| format!("{spread:.1}%")));
    table
}
