//! Keeps the embedded libraries in files, where the loader and the linker can reach them.
//!
//! ```text
//! ~/.cache / clearheap / 5f0c…e1 / libclearheap.so
//!   base      folder      hash       name
//! ```
//!
//! A memfd would be lost to children that close their descriptors. The loader only warns about a
//! file that it cannot use and runs the program without it, so all that it needs is checked here.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memmap2::MmapOptions;
use rustix::fs::Mode;
use rustix::process::geteuid;

use crate::embedded::Library;
use crate::error::{Error, Result};
use crate::file;

/// The path of a file that holds `library`, that the loader accepts and no other user can change.
pub fn path(library: &Library) -> Result<PathBuf> {
    let mut reasons = String::new();
    for (base, folder) in places() {
        match store(&base, &folder, library) {
            Ok(path) => return Ok(path),
            Err(reason) => reasons += &format!("\n  {}: {reason}", base.join(folder).display()),
        }
    }
    let name = library.name;
    Err(Error::failed(format!("no folder can hold {name}; name one in XDG_CACHE_HOME{reasons}")))
}

/// Each base and folder to try, the longest-lived first.
fn places() -> impl Iterator<Item = (PathBuf, String)> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
    let shared = [variable("TMPDIR"), Some("/var/tmp".into()), Some("/tmp".into())];
    let own = own.into_iter().flatten().map(|base| (base, "clearheap".to_owned()));
    let user = geteuid().as_raw();
    own.chain(shared.into_iter().flatten().map(move |base| (base, format!("clearheap-{user}"))))
}

fn store(base: &Path, folder: &str, library: &Library) -> io::Result<PathBuf> {
    let base = resolve(base)?;
    let path = base.join(folder).join(library.hash).join(library.name);
    // The loader splits `LD_PRELOAD` at the first two, and expands `$LIB` and the like.
    if let Some(&byte) = path.as_os_str().as_bytes().iter().find(|byte| b" :$".contains(byte)) {
        let byte = char::from(byte);
        return Err(io::Error::other(format!("LD_PRELOAD cannot name a path with {byte:?}")));
    }
    if !(is_ours(&path)? && holds(&path, library)?) {
        // A base is private by the XDG specification.
        file::create_folder(&base, 0o700)?;
        file::replace(&path, library.bytes)?;
        // Someone else may have made one of the folders first.
        if !(is_ours(&path)? && holds(&path, library)?) {
            return Err(io::Error::other("the file changed as soon as it was written"));
        }
    }
    Ok(path)
}

/// `base` without symbolic links. It may be missing, but its parent may not: that would be
/// somebody's absent home.
fn resolve(base: &Path) -> io::Result<PathBuf> {
    match (base.canonicalize(), base.parent(), base.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(parent.canonicalize()?.join(name))
        }
        (result, ..) => result,
    }
}

/// Whether `path` exists. Fails if another user could replace any part of it that does.
fn is_ours(path: &Path) -> io::Result<bool> {
    // In a user namespace the administrator's files do not belong to 0.
    let trusted = [geteuid().as_raw(), 0, fs::metadata("/")?.uid()];
    let mut part = PathBuf::new();
    for component in path {
        part.push(component);
        let metadata = match part.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            result => result?,
        };
        let mode = Mode::from_raw_mode(metadata.mode());
        // In a sticky folder, such as /tmp, only its owner can replace an entry.
        let sticky = metadata.is_dir() && mode.contains(Mode::SVTX);
        let problem = if !trusted.contains(&metadata.uid()) {
            "belongs to another user"
        } else if metadata.is_symlink() {
            "is a symbolic link"
        } else if mode.intersects(Mode::WGRP | Mode::WOTH) && !sticky {
            "is writable by other users"
        } else {
            continue;
        };
        return Err(io::Error::other(format!("{} {problem}", part.display())));
    }
    Ok(true)
}

/// Whether the file is `library`. Fails if it cannot be mapped as the loader would map it.
fn holds(path: &Path, library: &Library) -> io::Result<bool> {
    let file = File::open(path)?;
    // SAFETY: only this user can write to the file, and clearheap replaces it instead.
    match unsafe { MmapOptions::new().map_exec(&file) } {
        Ok(bytes) => Ok(*bytes == *library.bytes),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(io::Error::other("code may not run from there (a noexec mount?)"))
        }
        Err(error) => Err(error),
    }
}
