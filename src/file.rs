//! Writing files that other processes may be using.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use tempfile::NamedTempFile;

/// Puts a new file, which everyone may read, in the place of `path`.
///
/// No reader sees a part of it, and a process that has mapped the old file keeps that one.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_with_mode(path, bytes, 0o644)
}

/// As [`replace`], with other permissions.
pub fn replace_with_mode(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().expect("a file lies in a folder");
    create_folders(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(path)?;
    Ok(())
}

/// Puts a symbolic link to `target` in the place of `path`.
pub fn replace_with_link(path: &Path, target: &Path) -> io::Result<()> {
    let folder = path.parent().expect("a link lies in a folder");
    create_folders(folder)?;
    tempfile::Builder::new().make_in(folder, |link| symlink(target, link))?.persist(path)?;
    Ok(())
}

/// Creates what is missing of `folder`, for everyone to read whatever the umask.
fn create_folders(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
    missing.into_iter().rev().try_for_each(|folder| create_folder(folder, 0o755))
}

/// Creates `folder` with exactly `mode`, unless it exists.
pub fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(folder) {
        Ok(()) => fs::set_permissions(folder, Permissions::from_mode(mode)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}
