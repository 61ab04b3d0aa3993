//! Checks that a hard case costs an allocator no more than a few times an easy one.

use anyhow::{Result, ensure};

use crate::build;
use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Run;
use crate::workload::Workload;

/// The ratio at which a check may give up.
const CUTOFF: f64 = 50.0;

struct Check {
    /// A file of `benches/scaling`. Its first comment says what it compares.
    program: &'static str,
    fit: Option<&'static str>,
    bound: f64,
}

const CHECKS: &[Check] = &[
    Check { program: "holes", fit: None, bound: 3.0 },
    Check { program: "holes", fit: Some("first"), bound: 3.0 },
    Check { program: "holes", fit: Some("best"), bound: 3.0 },
    Check { program: "holes", fit: Some("worst"), bound: 3.0 },
    Check { program: "realloc-steps", fit: None, bound: 20.0 },
    Check { program: "repeated-spike", fit: None, bound: 3.0 },
];

impl Check {
    fn name(&self) -> String {
        self.fit.map_or(self.program.into(), |fit| format!("{}-{fit}-fit", self.program))
    }

    /// Each allocator's median ratio, or `None` where it has no such policy.
    fn ratios(&self, harness: &Harness, name: &str) -> Result<Vec<Option<f64>>> {
        let program = build::compile(&build::source(&format!("scaling/{}.c", self.program)), &[])?;
        let fit = self.fit.map(|fit| ("CLEARHEAP_FIT", fit));
        let workload = Workload::new(name, program).arguments([CUTOFF]).variables(fit.as_slice());
        let results = harness.interleave(name, |allocator| {
            if fit.is_some() && !allocator.is_clearheap() {
                return Ok(None);
            }
            Ok(Some(Run::measure(&workload, allocator)?.output.trim_end().parse::<f64>()?))
        })?;
        let median = |ratios: Vec<f64>| Sample::of(&ratios, |&ratio| ratio).median();
        Ok(results.into_iter().map(|runs| Option::from_iter(runs).map(median)).collect())
    }

    fn cell(&self, ratio: Option<f64>) -> String {
        match ratio {
            None => "–".into(),
            Some(ratio) if ratio >= CUTOFF => format!("**over {CUTOFF}**"),
            Some(ratio) if ratio > self.bound => format!("**{ratio:.1}**"),
            Some(ratio) => format!("{ratio:.1}"),
        }
    }
}

/// Fails, after printing the table, if clearheap is over a bound.
pub fn report(harness: &Harness) -> Result<()> {
    let named = CHECKS.iter().map(|check| (check, format!("scaling/{}", check.name())));
    let selected: Vec<_> = named.filter(|(_, name)| harness.selects(name)).collect();
    if selected.is_empty() {
        return Ok(());
    }
    let mut table = Table::new("Check (bound)", &harness.allocators);
    let mut failures = Vec::new();
    for (check, name) in selected {
        let ratios = check.ratios(harness, &name)?;
        for (allocator, &ratio) in harness.allocators.iter().zip(&ratios) {
            if allocator.is_clearheap() && ratio > Some(check.bound) {
                failures.push(format!("{name} on {}", allocator.name));
            }
        }
        let label = format!("{} ({})", check.name(), check.bound);
        table.row(&label, ratios.into_iter().map(|ratio| check.cell(ratio)));
    }
    markdown::heading(
        "Scaling",
        "The hard case's time over the easy one's; bold is over the bound.",
    );
    table.print();
    ensure!(failures.is_empty(), "over the bound: {}", failures.join(", "));
    Ok(())
}
