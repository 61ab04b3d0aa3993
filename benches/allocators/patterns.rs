//! Sets in which each C or C++ file of a folder is a workload.

use std::path::PathBuf;

use anyhow::Result;

use crate::build;
use crate::harness::Harness;
use crate::workload::Workload;

pub fn workloads(harness: &Harness, folder: &str) -> Result<Vec<Workload>> {
    let workload = |(name, file): (String, PathBuf)| {
        Ok(Workload::new(&name, build::compile(&file, &[])?).arguments([harness.options.scale]))
    };
    selected(harness, folder, folder)?.into_iter().map(workload).collect()
}

/// The files of `folder` that the filters let run as members of `set`, with their names there.
pub fn selected(harness: &Harness, set: &str, folder: &str) -> Result<Vec<(String, PathBuf)>> {
    let named =
        |file: PathBuf| (format!("{set}/{}", file.file_stem().unwrap_or_default().display()), file);
    let files = build::sources(folder)?.into_iter().map(named);
    Ok(files.filter(|(name, _)| harness.selects(name)).collect())
}
