//! The `#!` line of a script, and what it asks of `env`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How much of a file the kernel reads to tell its format.
pub const HEAD: usize = 256;

/// `#!interpreter argument`
#[derive(Debug, PartialEq, Eq)]
pub struct Shebang<'a> {
    pub interpreter: &'a Path,
    /// All the rest of the line: the kernel does not split it.
    argument: &'a [u8],
}

/// What a line such as `#!/usr/bin/env -S LC_ALL=C awk -f` does.
#[derive(Debug, PartialEq, Eq)]
pub enum Env<'a> {
    /// It sets these variables, and starts the program that these words name.
    Starts { variables: Vec<(&'a OsStr, &'a OsStr)>, words: Vec<&'a OsStr> },
    /// It removes or replaces `LD_PRELOAD`.
    DropsPreload,
    /// It has quotes or options, or sets `PATH`.
    Unknown,
}

impl<'a> Shebang<'a> {
    pub fn parse(head: &'a [u8]) -> Option<Self> {
        let line = trim(head.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?);
        let (interpreter, argument) =
            line.split_at(line.iter().position(blank).unwrap_or(line.len()));
        let interpreter = Path::new(OsStr::from_bytes(interpreter));
        (!line.is_empty()).then_some(Self { interpreter, argument: trim(argument) })
    }

    /// What `env` will do, if that is the interpreter.
    pub fn env(&self) -> Option<Env<'a>> {
        if !self.interpreter.ends_with("env") {
            return None;
        }
        let split = [b"-S".as_slice(), b"--split-string="].map(|s| self.argument.strip_prefix(s));
        let words: Vec<_> = match split.into_iter().flatten().next() {
            Some(rest) => rest.split(blank).filter(|word| !word.is_empty()).collect(),
            None => vec![self.argument],
        };
        Some(Env::parse(&words))
    }
}

impl<'a> Env<'a> {
    fn parse(words: &[&'a [u8]]) -> Self {
        let mut variables = Vec::new();
        let mut rest = words;
        while let [word, after @ ..] = rest {
            match (*word, word.iter().position(|&byte| byte == b'=').map(|at| word.split_at(at))) {
                (b"-" | b"-i" | b"--ignore-environment", _) | (_, Some((b"LD_PRELOAD", _))) => {
                    return Self::DropsPreload;
                }
                ([] | [b'-', ..], _) | (_, Some((b"PATH", _))) => return Self::Unknown,
                (_, Some((name, value))) => {
                    variables.push((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])));
                }
                (_, None) => break,
            }
            rest = after;
        }
        let special = |word: &&[u8]| word.iter().any(|byte| b"\"'\\$#\r".contains(byte));
        if rest.is_empty() || words.iter().any(special) {
            return Self::Unknown;
        }
        Self::Starts { variables, words: rest.iter().map(|word| OsStr::from_bytes(word)).collect() }
    }
}

/// The kernel splits at nothing else: the `\r` of a DOS line ending is part of a word.
fn blank(byte: &u8) -> bool {
    b" \t".contains(byte)
}

fn trim(bytes: &[u8]) -> &[u8] {
    let start = bytes.iter().position(|byte| !blank(byte)).unwrap_or(bytes.len());
    let end = bytes.iter().rposition(|byte| !blank(byte)).map_or(start, |last| last + 1);
    &bytes[start..end]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(argument: &str) -> Env<'_> {
        Shebang { interpreter: Path::new("/usr/bin/env"), argument: argument.as_bytes() }
            .env()
            .unwrap()
    }

    #[test]
    fn a_line_splits_as_in_the_kernel() {
        let parts =
            |head| Shebang::parse(head).map(|s| (s.interpreter.to_str().unwrap(), s.argument));
        assert_eq!(parts(b"#!/bin/sh\necho"), Some(("/bin/sh", b"".as_slice())));
        assert_eq!(parts(b"#! \t/bin/awk  -f  x \n"), Some(("/bin/awk", b"-f  x".as_slice())));
        assert_eq!(parts(b"#!/bin/sh\r\n"), Some(("/bin/sh\r", b"".as_slice())));
        assert_eq!(parts(b"#!  \n/bin/sh"), None);
        assert_eq!(parts(b"echo"), None);
    }

    #[test]
    fn env_splits_only_when_told_to() {
        let starts =
            |variables: &[(&'static str, &'static str)], words: &[&'static str]| Env::Starts {
                variables: variables.iter().map(|&(n, v)| (n.as_ref(), v.as_ref())).collect(),
                words: words.iter().map(|&word| word.as_ref()).collect(),
            };
        assert_eq!(env("perl -w"), starts(&[], &["perl -w"]));
        assert_eq!(env("-S perl -w"), starts(&[], &["perl", "-w"]));
        assert_eq!(env("-SA=1=2 awk B=3"), starts(&[("A", "1=2")], &["awk", "B=3"]));
    }

    #[test]
    fn env_is_not_guessed_at() {
        for argument in ["", "-S", "-S A=1", "-S -C /tmp sh", "-S sh -c 'a b'", "-S PATH=/opt sh"] {
            assert_eq!(env(argument), Env::Unknown, "{argument}");
        }
        for argument in ["-S -i sh", "-S - sh", "-S LD_PRELOAD=x.so sh"] {
            assert_eq!(env(argument), Env::DropsPreload, "{argument}");
        }
    }
}
