//! Where the benchmark's files are, and compiling those in C and C++.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workload::{debian_program, output_of};

/// Without the `-fno-builtin` flags the compiler removes requests whose blocks it can do without.
const FLAGS: &str = "-O2 -Wall -Wextra -pthread -fno-builtin-malloc -fno-builtin-calloc \
                     -fno-builtin-realloc -fno-builtin-free";

/// A path under `benches/`.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches").join(path)
}

/// A path in the target folder, for what is kept from one benchmark to the next.
pub fn product(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench").join(path)
}

/// The files of a folder under `benches/`, by name.
pub fn sources(folder: &str) -> Result<Vec<PathBuf>> {
    let folder = source(folder);
    let entries = fs::read_dir(&folder).with_context(|| format!("reading {}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort_by_key(|file| file.with_extension(""));
    Ok(files)
}

pub fn compiler(name: &str) -> Result<Command> {
    Ok(Command::new(debian_program(name, name)?))
}

/// The one line that a command prints.
pub fn printed(command: &mut Command) -> Result<String> {
    Ok(output_of(command)?.trim_end().into())
}

/// Compiles one file, unless that was done since it and the shared headers last changed.
pub fn compile(file: &Path, flags: &[&str]) -> Result<PathBuf> {
    let binary = product(file.strip_prefix(source(""))?.with_extension(""));
    if is_newer(&binary, file) && sources("support")?.iter().all(|header| is_newer(&binary, header))
    {
        return Ok(binary);
    }
    fs::create_dir_all(binary.with_file_name(""))?;
    output_of(compilation(file)?.args(flags).arg("-o").arg(&binary))?;
    Ok(binary)
}

/// The start of the command that compiles a C or C++ file.
pub fn compilation(file: &Path) -> Result<Command> {
    let is_c = file.extension().is_some_and(|extension| extension == "c");
    let mut command = compiler(if is_c { "gcc" } else { "g++" })?;
    command.args(FLAGS.split_whitespace()).arg("-I").arg(source("support")).arg(file);
    Ok(command)
}

pub fn is_newer(product: &Path, source: &Path) -> bool {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    modified(product) > modified(source)
}
