//! `clearheap install`

use std::env;
use std::path::PathBuf;

use clap::ValueHint;

use crate::error::{Result, Status};
use crate::install::Layout;
use crate::output;

/// Install the libraries, the header, pkg-config files, clearheap-valgrind, man pages and completions
///
/// Prints the path of each file. It is safe to install over a library that programs are using: they
/// keep the old one. If DESTDIR is set, the files are written below it, for packaging.
#[derive(clap::Args)]
pub struct Args {
    /// The folder to install into, such as ~/.local or /usr/local
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    prefix: PathBuf,
    /// The folder for libraries, relative to the prefix
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, default_value = "lib")]
    libdir: PathBuf,
}

impl Args {
    /// `cli` is the whole command line, for the man pages and completions to describe.
    pub fn execute(self, cli: clap::Command) -> Result<Status> {
        let destdir = env::var_os("DESTDIR").filter(|destdir| !destdir.is_empty());
        let layout = Layout::new(&self.prefix, &self.libdir)?;
        let written = layout.install(cli, destdir.map(PathBuf::from).as_deref())?;
        // Only now, or a closed pipe would leave half of the files.
        written.iter().try_for_each(|path| output::path(path))?;
        Ok(Status::Success)
    }
}
