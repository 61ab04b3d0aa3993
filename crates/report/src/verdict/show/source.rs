//! The user's own source files, and their lines.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use clearheap_text::printable;

use crate::verdict::code::Code;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LINE_CHARACTERS: usize = 120;

/// The files read so far.
pub struct Sources {
    here: PathBuf,
    files: HashMap<String, Option<Source>>,
}

struct Source {
    lines: Vec<String>,
    /// Until it has been compared with a program's.
    modified: Option<SystemTime>,
}

pub struct Line {
    pub text: String,
    /// Whether the file is newer than the program, so that it may be another line by now. It is
    /// said once for each file.
    pub is_doubtful: bool,
}

impl Sources {
    pub fn new() -> Self {
        Self { here: env::current_dir().unwrap_or_default(), files: HashMap::new() }
    }

    /// The working folder.
    pub fn here(&self) -> &Path {
        &self.here
    }

    /// `file` without `..`, and relative if it lies in the working folder.
    pub fn shorten(&self, file: &str) -> PathBuf {
        let mut path = PathBuf::new();
        for part in Path::new(file).components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
                part => path.push(part),
            }
        }
        path.strip_prefix(&self.here).unwrap_or(&path).into()
    }

    pub fn line(&mut self, code: &Code) -> Option<Line> {
        let file = code.own_file()?;
        let source = self.files.entry(file.into()).or_insert_with(|| read(file)).as_mut()?;
        let line = source.lines.get(code.line?.checked_sub(1)? as usize)?.trim().replace('\t', " ");
        let text = match line.char_indices().nth(MAX_LINE_CHARACTERS) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        };
        let built =
            code.module.as_ref().and_then(|(path, _)| path.metadata().ok()?.modified().ok());
        let is_doubtful =
            source.modified.take().zip(built).is_some_and(|(file, built)| built < file);
        Some(Line { text: printable(text.as_bytes()), is_doubtful })
    }
}

fn read(file: &str) -> Option<Source> {
    // A program compiled from standard input names a pipe or a terminal.
    let about = fs::metadata(file).ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    let bytes = fs::read(file).ok()?;
    let lines = String::from_utf8_lossy(&bytes).lines().map(String::from).collect();
    Some(Source { lines, modified: about.modified().ok() })
}
