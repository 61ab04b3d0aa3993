//! Gathers valgrind's flags from its four sources, in the order in which they override one another.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::process::geteuid;

use super::usage;
use crate::error::Result;
use crate::output;

const FILE: &str = ".valgrindrc";
const VARIABLE: &str = "VALGRIND_OPTS";

pub struct Flag {
    pub text: OsString,
    /// Where it was found, unless on the command line.
    source: Option<String>,
}

impl Flag {
    /// The message that it is wrong.
    pub fn blame(&self, cause: &str) -> String {
        let source = self.source.as_ref().map(|source| format!("{source}: ")).unwrap_or_default();
        format!("{source}{}: {cause}", clearheap_text::printable(self.text.as_bytes()))
    }
}

/// The flags, and the program with its arguments.
pub fn gather() -> Result<(Vec<Flag>, Vec<OsString>)> {
    let mut words = env::args_os().skip(1).peekable();
    let mut given = Vec::new();
    while let Some(text) = words.next_if(|word| word.as_bytes().starts_with(b"-")) {
        if text == "--" {
            break;
        }
        given.push(Flag { text, source: None });
    }

    let mut flags = Vec::new();
    if !given.iter().any(|flag| flag.text == "--command-line-only=yes") {
        let home = env::var_os("HOME").map(PathBuf::from);
        if let Some(home) = &home {
            flags.extend(from_file(&home.join(FILE))?);
        }
        let variable = env::var_os(VARIABLE).unwrap_or_default();
        flags.extend(from_text(variable.as_bytes(), |_| VARIABLE.into())?);
        if home != env::current_dir().ok() {
            flags.extend(from_file(&Path::new(".").join(FILE))?);
        }
    }
    flags.extend(given);
    Ok((flags, words.collect()))
}

fn from_file(path: &Path) -> Result<Vec<Flag>> {
    let Ok(about) = fs::metadata(path) else { return Ok(Vec::new()) };
    // A flag can name a file to overwrite, so valgrind heeds only the user's own.
    if !about.is_file() || about.uid() != geteuid().as_raw() || about.mode() & 0o002 != 0 {
        output::warning(format!(
            "{} is not read: it must be a regular file of yours, that others cannot write to",
            path.display()
        ));
        return Ok(Vec::new());
    }
    let unreadable = |cause: io::Error| usage(format!("cannot read {}: {cause}", path.display()));
    from_text(&fs::read(path).map_err(unreadable)?, |line| format!("{}:{line}", path.display()))
}

fn from_text(text: &[u8], source: impl Fn(usize) -> String) -> Result<Vec<Flag>> {
    if text.contains(&0) {
        return Err(usage(format!("{}: this is not UTF-8 text", source(1))));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = (1..).zip(text.split(|&byte| byte == b'\n'));
    let words =
        lines.flat_map(|(number, line)| split(line).into_iter().map(move |it| (number, it)));
    Ok(words.map(|(number, text)| Flag { text, source: Some(source(number)) }).collect())
}

/// Words end at white space. A value may be quoted, and `#` starts a comment.
fn split(mut line: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if let [] | [b'#', ..] = line {
            return words;
        }
        let end = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
        let value = line[..end].iter().position(|&byte| byte == b'=').map_or(0, |at| at + 1);
        if let [quote @ (b'"' | b'\''), rest @ ..] = &line[value..]
            && let Some(len) = rest.iter().position(|byte| byte == quote)
        {
            words.push(OsString::from_vec([&line[..value], &rest[..len]].concat()));
            line = &rest[len + 1..];
        } else {
            words.push(OsStr::from_bytes(&line[..end]).into());
            line = &line[end..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_words_quotes_and_a_comment() {
        let words = split(b" -q\t--a=\"b c\" --d=it's#1 --e='' # --f\r");
        assert_eq!(words, ["-q", "--a=b c", "--d=it's#1", "--e="]);
    }
}
