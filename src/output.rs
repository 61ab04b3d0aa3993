//! Everything that the command prints.
//!
//! Text may hold [`anstyle`] styles freely: they reach only a terminal, and only without `NO_COLOR`.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use object::elf::ELFMAG;
use serde::Serialize;

use crate::error::{Context, Error, Result, Status};

/// Lets `write` print styled text to standard output.
pub fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    // Without a buffer beneath the stream that strips styles, each line would be a system call.
    let buffer: Box<dyn Write> = Box::new(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
    print(AutoStream::new(buffer, AutoStream::choice(&io::stdout())), write)
}

/// Prints one JSON document.
pub fn json(document: &impl Serialize) -> Result<()> {
    print(io::stdout().lock(), |out| {
        serde_json::to_writer_pretty(&mut *out, document)?;
        writeln!(out)
    })
}

/// Lets `write` fill the file that the user has named.
pub fn file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(create(path)?);
    write(&mut out).and_then(|()| out.flush()).context(cannot_write(path))
}

/// Opens the file that the user has named for output. It refuses to empty a program, a script or a
/// core, as an option that has lost its value would have it do.
pub fn create(path: &Path) -> Result<File> {
    let mut magic = [0; ELFMAG.len()];
    if path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && (magic == ELFMAG || magic.starts_with(b"#!"))
    {
        let complaint =
            format!("{} is a program or a core, and would be overwritten", path.display());
        return Err(Error::new(Status::Usage, complaint));
    }
    File::create(path).context(cannot_write(path))
}

/// Refuses to write two outputs to one file, where neither would be whole. A device can take several.
pub fn keep_apart(paths: &[&Option<PathBuf>]) -> Result<()> {
    let mut seen = HashSet::new();
    let files = paths.iter().copied().flatten().filter(|path| path.is_file() || !path.exists());
    for path in files {
        if !seen.insert(path::absolute(path).context(cannot_write(path))?) {
            let complaint = format!("{} is named for two outputs", path.display());
            return Err(Error::new(Status::Usage, complaint));
        }
    }
    Ok(())
}

/// How an error about such a file begins.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Prints a path byte for byte, for a shell to substitute.
pub fn path(path: &Path) -> Result<()> {
    print(io::stdout().lock(), |out| {
        out.write_all(path.as_os_str().as_bytes())?;
        writeln!(out)
    })
}

/// Says on standard error why the command ends.
pub fn error(message: impl Display) {
    diagnostic("error", AnsiColor::Red, message);
}

/// Says on standard error what the user may not expect.
pub fn warning(message: impl Display) {
    diagnostic("warning", AnsiColor::Yellow, message);
}

/// Says on standard error what the command has done.
pub fn note(message: impl Display) {
    // A failure of standard error has nowhere to be reported.
    let _ = anstream::stderr().write_all(format!("clearheap: {message}\n").as_bytes());
}

fn print(out: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(out);
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader, `head` perhaps, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

fn diagnostic(label: &str, colour: AnsiColor, message: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let line = format!("clearheap: {style}{label}:{style:#} {message}\n");
    // A failure of standard error has nowhere to be reported.
    let _ = anstream::stderr().write_all(line.as_bytes());
}
