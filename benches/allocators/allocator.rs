//! The allocators under comparison, and where each comes from.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::build;
use crate::options::Options;
use crate::workload::output_of;

const PEERS: [&str; 4] = ["mimalloc", "snmalloc", "jemalloc", "tcmalloc"];

/// A library that defines `malloc`. glibc is preloaded like the others, which also puts it ahead
/// of an allocator that the program links.
#[derive(Clone)]
pub struct Allocator {
    pub name: String,
    /// Canonical, so that it can be compared with what the witness saw.
    pub library: PathBuf,
    pub variables: Vec<(String, String)>,
}

impl Allocator {
    /// Those that `--allocators` names, then the rest of `--library`.
    pub fn chosen(options: &Options) -> Result<Vec<Self>> {
        let added = &options.libraries;
        let named = options.allocators.iter().map(|name| {
            let replacement = added.iter().find(|allocator| allocator.name == *name);
            replacement.cloned().map_or_else(|| Self::built_in(name), Ok)
        });
        let rest = added.iter().filter(|allocator| !options.allocators.contains(&allocator.name));
        named.chain(rest.cloned().map(Ok)).collect()
    }

    /// Whether clearheap's settings and bounds apply.
    pub fn is_clearheap(&self) -> bool {
        self.name.starts_with("clearheap")
    }

    fn built_in(name: &str) -> Result<Self> {
        let library = match name {
            "glibc" => printed_path(build::compiler("gcc")?.arg("-print-file-name=libc.so.6"))?,
            "clearheap" => printed_path(Command::new(env!("CARGO_BIN_EXE_clearheap")).arg("lib"))?,
            _ if PEERS.contains(&name) => peer(name)?,
            _ => bail!("no allocator is called {name}; add it with --library {name}=PATH"),
        };
        Self::new(name, &library)
    }

    fn new(name: &str, library: &Path) -> Result<Self> {
        let library = library
            .canonicalize()
            .with_context(|| format!("{name} has no library at {}", library.display()))?;
        Ok(Self { name: name.into(), library, variables: Vec::new() })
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

fn printed_path(command: &mut Command) -> Result<PathBuf> {
    Ok(output_of(command)?.trim_end().into())
}

fn peer(name: &str) -> Result<PathBuf> {
    let folder = env::var_os("BENCH_PEERS").map_or_else(|| build::product("peers"), PathBuf::from);
    let library = folder.join(name).with_extension("so");
    if !library.exists() {
        eprintln!("getting {name} into {}", folder.display());
        output_of(Command::new(build::source("../scripts/peers.sh")).arg(&folder).arg(name))?;
    }
    Ok(library)
}
