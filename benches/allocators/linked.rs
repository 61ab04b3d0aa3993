//! The patterns, with each allocator linked statically into them.

use std::fs;

use anyhow::Result;

use crate::allocator::{self, Allocator};
use crate::harness::Harness;
use crate::workload::{Workload, output_of};
use crate::{build, comparison, patterns};

/// Those that are compiled from source, so that they can be linked.
const LINKED: [&str; 4] = ["clearheap", "mimalloc", "snmalloc", "rpmalloc"];

pub fn report(harness: &Harness) -> Result<()> {
    let mut allocators = vec![Allocator::built_in("glibc")?];
    allocators.extend(LINKED.map(Allocator::linked));
    fs::create_dir_all(build::product("static"))?;
    let mut workloads = Vec::new();
    for (name, file) in patterns::selected(harness, "static", "patterns")? {
        eprintln!("linking {name}");
        let object = build::product(&name).with_extension("o");
        output_of(build::compilation(&file)?.arg("-c").arg("-o").arg(&object))?;
        let workload = Workload::built_for_each(&name, build::product(&name));
        for allocator in &allocators {
            let mut link = build::compiler("g++")?;
            link.args(["-pthread", "-Wl,--as-needed", "-umalloc"]).arg(&object);
            if allocator.library.is_none() {
                link.arg(allocator::archive(&allocator.name)?);
            }
            output_of(link.arg("-o").arg(workload.program_on(allocator)))?;
        }
        workloads.push(workload.arguments([harness.options.scale]));
    }
    comparison::report(&harness.among(allocators), "Linked statically", &workloads)
}
