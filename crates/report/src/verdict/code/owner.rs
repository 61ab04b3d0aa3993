//! Whose code a frame is: the user's own, a library's, or a language's runtime's.

use std::path::Path;
use std::rc::Rc;

use super::{Code, Frame, Role, Stack};
use crate::runtime;

/// Code under these is a compiler's or a library's, even where its source is installed.
const FOREIGN_FOLDERS: [&str; 6] =
    ["/usr/include/", "/usr/lib/", "/rustc/", "/rust/deps/", "/.rustup/", "/.cargo/registry/"];

impl Code {
    /// Its source file, if the user wrote it.
    pub fn own_file(&self) -> Option<&str> {
        // Distributions build with relative paths.
        let is_system = |(module, _): &(Rc<Path>, u64)| {
            ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().any(|it| module.starts_with(it))
        };
        let file = self.file.as_deref().filter(|_| !self.module.as_ref().is_some_and(is_system))?;
        FOREIGN_FOLDERS.iter().all(|folder| !file.contains(folder)).then_some(file)
    }

    /// Whether it belongs to libc, or to the standard library of C++ or Rust.
    pub fn is_runtime(&self) -> bool {
        let module = self.module.as_ref().and_then(|(path, _)| path.file_name()?.to_str());
        let [function, file] = [&self.function, &self.file].map(|it| it.as_deref().unwrap_or(""));
        self.role == Role::Entry
            || module.and_then(runtime::library).is_some()
            || self.own_file().is_none() && runtime::is_standard(function, file)
    }
}

impl Stack {
    /// Whether the user's source is known for any frame.
    pub fn has_own_file(&self) -> bool {
        self.0.iter().any(|frame| frame.code.own_file().is_some())
    }

    /// Tells the user's frames from the others. Without `-g`, any but a runtime's may be theirs.
    pub fn own_frames(&self) -> fn(&Frame) -> bool {
        match self.has_own_file() {
            true => |frame| frame.code.own_file().is_some(),
            false => |frame| !frame.code.is_runtime(),
        }
    }

    /// It without the innermost frames that are a runtime's, unless all are.
    pub fn outside_runtime(&self) -> Self {
        let first = self.0.iter().position(|frame| !frame.code.is_runtime()).unwrap_or(0);
        Self(self.0[first..].into())
    }
}
