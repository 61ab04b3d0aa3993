//! What `clearheap install` lays out.
//!
//! ```text
//! PREFIX/bin/clearheap-valgrind
//! PREFIX/libexec/clearheap/valgrind            a link to it
//! PREFIX/include/clearheap.h
//! PREFIX/lib/libclearheap.{so,a}
//! PREFIX/lib/pkgconfig/clearheap{,-static}.pc
//! PREFIX/share/…                               man pages and shell completions
//! ```

mod manual;
mod pkg_config;
mod valgrind;

use std::path::{self, Path, PathBuf};

use crate::error::{Context, Result};
use crate::{embedded, file, output};

/// A file to install: its absolute path, and what it holds.
type File = (PathBuf, Vec<u8>);

/// Where the files will be used from. Both paths are absolute.
pub struct Layout {
    prefix: PathBuf,
    libdir: PathBuf,
}

impl Layout {
    /// A relative `libdir` lies in `prefix`.
    pub fn new(prefix: &Path, libdir: &Path) -> Result<Self> {
        let prefix = path::absolute(prefix).context("cannot make the prefix absolute")?;
        Ok(Self { libdir: prefix.join(libdir), prefix })
    }

    /// Writes every file, below `destdir` if there is one, and returns their paths.
    pub fn install(&self, cli: clap::Command, destdir: Option<&Path>) -> Result<Vec<PathBuf>> {
        let root = path::absolute(destdir.unwrap_or(Path::new("/"))).context("bad DESTDIR")?;
        let staged =
            |path: &Path| root.join(path.strip_prefix("/").expect("the layout is absolute"));
        let write = |(path, bytes): File| {
            let path = staged(&path);
            file::replace(&path, &bytes).context(output::cannot_write(&path))?;
            Ok(path)
        };
        let mut written = self.files(cli)?.into_iter().map(write).collect::<Result<Vec<_>>>()?;
        written.extend(valgrind::install(&staged(&self.prefix))?);
        Ok(written)
    }

    fn files(&self, cli: clap::Command) -> Result<Vec<File>> {
        let header = include_bytes!("../../include/clearheap.h");
        let mut files = vec![(self.prefix.join("include/clearheap.h"), header.to_vec())];
        for library in [&embedded::SHARED, &embedded::STATIC] {
            files.push((self.libdir.join(library.name), library.bytes.to_vec()));
        }
        files.extend(pkg_config::files(self)?);
        files.extend(manual::files(cli, &self.prefix.join("share")));
        Ok(files)
    }
}
