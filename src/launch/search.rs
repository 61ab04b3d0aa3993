//! Finds the file that a program's name stands for, as `execvp` does.

use std::env;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The path of the executable file `name`. It has a slash, so nothing searches for it again.
pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return executable(Path::new(name)).map(|()| name.into());
    }
    let mut refusal = None;
    for folder in env::split_paths(&env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())) {
        let folder = if folder.as_os_str().is_empty() { ".".into() } else { folder };
        let path = folder.join(name);
        if path.is_file() {
            match executable(&path) {
                Ok(()) => return Ok(path),
                Err(cause) => {
                    refusal = Some(io::Error::other(format!("{}: {cause}", path.display())))
                }
            }
        }
    }
    Err(refusal.unwrap_or_else(|| not_found(name)))
}

fn not_found(name: &OsStr) -> io::Error {
    let mut message = String::from("not found in PATH");
    if executable(Path::new(name)).is_ok() {
        message += &format!("; the one in this folder is {:?}", Path::new(".").join(name));
    }
    io::Error::new(ErrorKind::NotFound, message)
}

/// Fails unless the kernel would let this user execute `path`.
pub fn executable(path: &Path) -> io::Result<()> {
    let metadata = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(io::Error::new(ErrorKind::NotFound, "no such file"));
        }
        result => result?,
    };
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    accessat(CWD, path, Access::EXEC_OK, AtFlags::empty())
        .map_err(|_| io::Error::other("no permission to execute it"))
}
