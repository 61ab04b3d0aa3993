//! The allocators under comparison, and where each comes from.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::options::Options;
use crate::workload::output_of;
use crate::{build, markdown};

const PEERS: [&str; 5] = ["mimalloc", "snmalloc", "jemalloc", "tcmalloc", "rpmalloc"];

/// A column of a table.
#[derive(Clone)]
pub struct Allocator {
    pub name: String,
    /// What defines `malloc`, unless the program does. glibc is preloaded like the others, which
    /// also puts it ahead of an allocator that the program links. The path is canonical, so that it
    /// can be compared with what the witness saw.
    pub library: Option<PathBuf>,
    /// The folder of a glibc other than the system's, whose own loader must start the program.
    pub glibc: Option<PathBuf>,
    pub variables: Vec<(String, String)>,
}

impl Allocator {
    /// Those that `--allocators` names, then the rest of `--library`.
    pub fn chosen(options: &Options) -> Result<Vec<Self>> {
        let (added, mut chosen) = (&options.libraries, Vec::new());
        for name in &options.allocators {
            let replacement = added.iter().find(|allocator| allocator.name == *name);
            match replacement.cloned().map_or_else(|| Self::built_in(name), Ok) {
                // Debian's suites move on, and there are builds for x86-64 only.
                Err(error) if name.starts_with("glibc-") && !chosen.is_empty() => {
                    markdown::skipped(name, &error);
                }
                allocator => chosen.push(allocator?),
            }
        }
        let rest = added.iter().filter(|allocator| !options.allocators.contains(&allocator.name));
        Ok(chosen.into_iter().chain(rest.cloned()).collect())
    }

    /// Whether clearheap's settings and bounds apply.
    pub fn is_clearheap(&self) -> bool {
        self.name.starts_with("clearheap")
    }

    pub fn built_in(name: &str) -> Result<Self> {
        if let Some(version) = name.strip_prefix("glibc-") {
            let folder = peers().join(name);
            output_of(script("get-glibc.sh").arg(version).arg(&folder))?;
            let libc = Self::new(name, &folder.join("lib/libc.so.6"))?;
            return Ok(Self { glibc: Some(folder.join("lib").canonicalize()?), ..libc });
        }
        let library = match name {
            "glibc" => {
                build::printed(build::compiler("gcc")?.arg("-print-file-name=libc.so.6"))?.into()
            }
            "clearheap" => clearheap_library(&[])?,
            _ if PEERS.contains(&name) => peer(name, "so")?,
            _ => bail!("no allocator is called {name}; add it with --library {name}=PATH"),
        };
        Self::new(name, &library)
    }

    /// One that is linked into each program.
    pub fn linked(name: &str) -> Self {
        Self { name: name.into(), library: None, glibc: None, variables: Vec::new() }
    }

    fn new(name: &str, library: &Path) -> Result<Self> {
        let library = library
            .canonicalize()
            .with_context(|| format!("{name} has no library at {}", library.display()))?;
        Ok(Self { library: Some(library), ..Self::linked(name) })
    }
}

impl FromStr for Allocator {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut pairs = text.split(',').map(|pair| pair.split_once('=').context("an = is missing"));
        let (name, library) = pairs.next().context("it is empty")??;
        let mut allocator = Self::new(name, Path::new(library))?;
        for pair in pairs {
            let (variable, value) = pair?;
            allocator.variables.push((variable.into(), value.into()));
        }
        Ok(allocator)
    }
}

/// The file that links an allocator statically.
pub fn archive(name: &str) -> Result<PathBuf> {
    if name == "clearheap" { clearheap_library(&["--static"]) } else { peer(name, "o") }
}

fn clearheap_library(flags: &[&str]) -> Result<PathBuf> {
    Ok(build::printed(Command::new(env!("CARGO_BIN_EXE_clearheap")).arg("lib").args(flags))?.into())
}

fn peer(name: &str, extension: &str) -> Result<PathBuf> {
    let file = peers().join(name).with_extension(extension);
    if !file.exists() {
        eprintln!("getting {name} into {}", peers().display());
        output_of(script("peers.sh").arg(peers()).arg(name))?;
    }
    Ok(file)
}

fn peers() -> PathBuf {
    env::var_os("BENCH_PEERS").map_or_else(|| build::product("peers"), PathBuf::from)
}

fn script(name: &str) -> Command {
    Command::new(build::source("../scripts").join(name))
}
