//! Where the log or the XML goes: one stream for all processes, or a file for each.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Where to write.
pub enum Destination {
    /// Anything that is open already.
    Stream(File),
    /// Files that are created as processes start.
    Files(FilePattern),
}

/// A file's name, in which `%p` is a process's id, `%n` counts files, `%q{NAME}` is a variable and
/// `%%` is `%`.
#[derive(Clone, Debug, PartialEq)]
pub struct FilePattern(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(OsString),
    Pid,
    Number,
}

impl FilePattern {
    /// Variables are read now.
    pub fn parse(pattern: &OsStr) -> Result<Self, String> {
        let text = |bytes| Part::Text(OsStr::from_bytes(bytes).into());
        let (mut parts, mut rest) = (Vec::new(), pattern.as_bytes());
        if rest.is_empty() {
            return Err("expected a file's name".into());
        }
        while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
            parts.push(text(&rest[..at]));
            let part;
            (part, rest) = match &rest[at + 1..] {
                [b'%', rest @ ..] => (text(b"%"), rest),
                [b'p', rest @ ..] => (Part::Pid, rest),
                [b'n', rest @ ..] => (Part::Number, rest),
                [b'q', b'{', rest @ ..] => {
                    let end =
                        rest.iter().position(|&byte| byte == b'}').ok_or("%q{ lacks its }")?;
                    let name = OsStr::from_bytes(&rest[..end]);
                    let unset = || format!("the variable {} is not set", name.display());
                    (Part::Text(env::var_os(name).ok_or_else(unset)?), &rest[end + 1..])
                }
                _ => return Err("expected p, n, q{NAME} or % after %".into()),
            };
            parts.push(part);
        }
        parts.push(text(rest));
        Ok(Self(parts))
    }

    fn is_per_process(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    fn path(&self, pid: u32, number: usize) -> PathBuf {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Pid => pid.to_string().into(),
            Part::Number => number.to_string().into(),
        };
        self.0.iter().map(text).collect::<OsString>().into()
    }

    fn create(&self, pid: u32, number: usize) -> io::Result<File> {
        let path = self.path(pid, number);
        File::create(&path).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot create {}: {cause}", path.display()))
        })
    }
}

/// An open [`Destination`].
pub struct Sink {
    /// `None` if all processes write to the program's file.
    pattern: Option<FilePattern>,
    program: u32,
    /// By process.
    files: HashMap<u32, File>,
    created: usize,
}

impl Sink {
    /// Creates the file of `program` at once, so that a bad name is told before it starts.
    pub fn open(destination: Destination, program: u32) -> io::Result<Self> {
        let (file, pattern) = match destination {
            Destination::Stream(file) => (file, None),
            Destination::Files(pattern) => {
                (pattern.create(program, 1)?, Some(pattern).filter(FilePattern::is_per_process))
            }
        };
        Ok(Self { pattern, program, files: [(program, file)].into(), created: 1 })
    }

    pub fn is_per_process(&self) -> bool {
        self.pattern.is_some()
    }

    /// The process whose file `pid` writes to.
    pub fn owner(&self, pid: u32) -> u32 {
        if self.is_per_process() { pid } else { self.program }
    }

    pub fn write(&mut self, pid: u32, text: &str) -> io::Result<()> {
        let owner = self.owner(pid);
        let file = match (self.files.entry(owner), &self.pattern) {
            (Entry::Occupied(file), _) => file.into_mut(),
            (Entry::Vacant(place), Some(pattern)) => {
                self.created += 1;
                place.insert(pattern.create(pid, self.created)?)
            }
            (Entry::Vacant(_), None) => return Ok(()),
        };
        file.write_all(text.as_bytes())
    }

    /// Closes the file that `pid` owns, if any.
    pub fn close(&mut self, pid: u32) {
        self.files.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_has_valgrinds_escapes() {
        let path =
            |text: &str| FilePattern::parse(text.as_ref()).map(|pattern| pattern.path(42, 3));
        assert_eq!(path("%p-%n.%q{CARGO_PKG_NAME}%%p"), Ok("42-3.clearheap-report%p".into()));
        for bad in ["", "a%", "%z", "%q{HOME", "%q{NO SUCH VARIABLE}"] {
            assert!(path(bad).is_err(), "{bad}");
        }
    }
}
