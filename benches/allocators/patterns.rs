//! The allocation patterns: each file of `benches/patterns` is one.

use anyhow::Result;

use crate::build;
use crate::harness::Harness;
use crate::workload::Workload;

pub fn workloads(harness: &Harness) -> Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    for file in build::sources("patterns")? {
        let name = format!("patterns/{}", file.file_stem().unwrap_or_default().display());
        if harness.selects(&name) {
            let program = build::compile(&file, &[])?;
            workloads.push(Workload::new(&name, program).arguments([harness.options.scale]));
        }
    }
    Ok(workloads)
}
