//! `clearheap-valgrind`, its man page, and a link named `valgrind`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use clap_mangen::roff::{Roff, roman};

use crate::error::{Context, Result};
use crate::valgrind::HELP;
use crate::{file, output};

const NAME: &str = "clearheap-valgrind";

/// Copies the binary from beside this one, and returns the paths that it has written.
pub fn install(prefix: &Path) -> Result<Vec<PathBuf>> {
    let source =
        env::current_exe().context("cannot find this command's file")?.with_file_name(NAME);
    let bytes = match fs::read(&source) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            output::warning(format!("{NAME} is left out: there is no {}", source.display()));
            return Ok(Vec::new());
        }
        result => result.context(format!("cannot read {}", source.display()))?,
    };
    let binary = Path::new("bin").join(NAME);
    let write = |path: &Path, write: &dyn Fn(&Path) -> io::Result<()>| {
        let path = prefix.join(path);
        write(&path).context(output::cannot_write(&path)).map(|()| path)
    };
    Ok(vec![
        write(&binary, &|path| file::replace_with_mode(path, &bytes, 0o755))?,
        // In `bin` it would hide the real valgrind from everyone.
        write("libexec/clearheap/valgrind".as_ref(), &|path| {
            file::replace_with_link(path, &Path::new("../..").join(&binary))
        })?,
        write(format!("share/man/man1/{NAME}.1").as_ref(), &|path| {
            file::replace(path, page().as_bytes())
        })?,
    ])
}

fn page() -> String {
    Roff::new()
        .control("TH", [NAME, "1", " ", concat!("clearheap ", env!("CARGO_PKG_VERSION"))])
        .control("SH", ["NAME"])
        .text([roman(format!("{NAME} - check a program's heap in valgrind's place"))])
        .control("SH", ["DESCRIPTION"])
        .control("nf", [])
        .text([roman(HELP.trim_end())])
        .control("fi", [])
        .render()
}
