//! The crate `clearheap-alloc` and its peers, through the programs of `benches/crates`.

use std::process::Command;

use anyhow::Result;

use crate::allocator::Allocator;
use crate::harness::Harness;
use crate::workload::{Workload, output_of};
use crate::{build, comparison};

pub fn global(harness: &Harness) -> Result<()> {
    let names = ["glibc", "clearheap", "mimalloc", "snmalloc", "jemalloc"];
    report(harness, "global", "Rust's global allocator", &names)
}

pub fn buffer(harness: &Harness) -> Result<()> {
    report(harness, "buffer", "A heap over a buffer", &["talc", "clearheap", "rlsf"])
}

fn report(harness: &Harness, set: &str, title: &str, names: &[&str]) -> Result<()> {
    eprintln!("building benches/crates");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--target-dir"]).arg(build::product("crates"));
    output_of(cargo.current_dir(build::source("crates")))?;

    // Each program has its allocator compiled in, and leaves `malloc` to glibc.
    let glibc = Allocator::built_in("glibc")?;
    let allocators = names.iter().map(|&name| Allocator { name: name.into(), ..glibc.clone() });
    let harness = harness.among(allocators.collect());
    let prefix = build::product("crates/release").join(set);
    let listing = Workload::built_for_each(set, prefix.clone());
    let listing = output_of(&mut listing.command_on(&harness.allocators[0]))?;

    let scale = harness.options.scale.to_string();
    let workloads = listing
        .lines()
        .map(|name| {
            Workload::built_for_each(&format!("{set}/{name}"), prefix.clone())
                .arguments([name, &scale])
        })
        .filter(|workload| harness.selects(&workload.name));
    comparison::report(&harness, title, &Vec::from_iter(workloads))
}
