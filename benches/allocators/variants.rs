//! Churn under other conditions: through C++'s operators, under each policy, on more threads.

use anyhow::Result;
use clearheap_alloc::Fit;

use crate::allocator::Allocator;
use crate::harness::Harness;
use crate::workload::Workload;
use crate::{build, comparison, patterns};

/// The arguments of `support/churn.c`.
#[derive(Clone, Copy)]
struct Churn {
    live: usize,
    sizes: [usize; 2],
    steps: usize,
    threads: usize,
    is_shared: bool,
}

const SMALL: Churn =
    Churn { live: 4000, sizes: [16, 512], steps: 2_000_000, threads: 1, is_shared: false };

pub fn operators(harness: &Harness) -> Result<()> {
    comparison::report(harness, "C++ new and delete", &patterns::workloads(harness, "operators")?)
}

pub fn fit(harness: &Harness) -> Result<()> {
    let clearheap = Allocator::built_in("clearheap")?;
    let mut allocators = vec![Allocator::built_in("glibc")?, clearheap.clone()];
    allocators.extend(Fit::ALL.map(|fit| Allocator {
        name: format!("--fit {}", fit.name()),
        variables: vec![("CLEARHEAP_FIT".into(), fit.name().into())],
        ..clearheap.clone()
    }));
    let plans = [
        ("fit/small-churn".into(), SMALL),
        ("fit/small-churn-huge".into(), Churn { live: 500_000, steps: 500_000, ..SMALL }),
        ("fit/medium-churn".into(), Churn { sizes: [1 << 10, 64 << 10], steps: 500_000, ..SMALL }),
    ];
    report(&harness.among(allocators), "Placement policies", plans)
}

pub fn threads(harness: &Harness) -> Result<()> {
    let plans = [("own", false), ("shared", true)].into_iter().flat_map(|(kind, is_shared)| {
        let steps = if is_shared { 4_000_000 } else { 16_000_000 };
        [1, 2, 8, 64].map(|threads| {
            let plan = Churn { live: 64_000, sizes: [16, 2 << 10], steps, threads, is_shared };
            (format!("threads/{kind}-{threads}"), plan)
        })
    });
    report(harness, "The same work on more threads", plans)
}

fn report(
    harness: &Harness,
    title: &str,
    plans: impl IntoIterator<Item = (String, Churn)>,
) -> Result<()> {
    let program = build::compile(&build::source("support/churn.c"), &[])?;
    let scale = usize::from(harness.options.scale);
    let workloads =
        plans.into_iter().filter(|(name, _)| harness.selects(name)).map(|(name, plan)| {
            let Churn { live, sizes: [min, max], steps, threads, is_shared } = plan;
            let arguments = [live * scale, min, max, steps * scale, threads, is_shared.into()];
            Workload::new(&name, program.clone()).arguments(arguments)
        });
    comparison::report(harness, title, &Vec::from_iter(workloads))
}
