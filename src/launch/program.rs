//! Follows a program's name through scripts to the ELF file that the kernel will load.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{io, iter, mem};

use memmap2::Mmap;
use object::elf::ELFMAG;

use super::elf::{self, Linkage, Rival};
use super::script::{self, Env, Shebang};
use super::{privilege, search, start_error};
use crate::embedded::Library;
use crate::error::{Error, Result};
use crate::output;

/// More interpreters in a row than the kernel allows, so only a loop reaches it.
const MAX_INTERPRETERS: usize = 16;

/// What to execute.
pub struct Program {
    path: PathBuf,
    /// From `argv[0]` on.
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    /// What messages call the file being examined.
    subject: String,
}

impl Program {
    /// Finds the program that `words` name, and checks that it will load `library`.
    pub fn resolve(words: Vec<OsString>, library: &Library) -> Result<Self> {
        let subject = shown(&words[0]);
        let path = search::find(&words[0]).map_err(|cause| start_error(&subject, &cause))?;
        let mut program = Self { path, words, variables: Vec::new(), subject };

        let mut file = program.path.clone();
        for _ in 0..MAX_INTERPRETERS {
            match program.examine(&file, library)? {
                Some(interpreter) => file = interpreter,
                None => return Ok(program),
            }
        }
        Err(program.cannot_start(io::Error::other("the #! lines form a loop")))
    }

    pub fn into_command(self) -> Command {
        let mut command = Command::new(self.path);
        command.arg0(&self.words[0]).args(&self.words[1..]).envs(self.variables);
        command
    }

    /// Checks one file, and returns its interpreter if that is the next to check.
    fn examine(&mut self, path: &Path, library: &Library) -> Result<Option<PathBuf>> {
        // SAFETY: the bytes are only parsed, with every offset checked, so a change to the file
        // can at worst give a wrong answer.
        let bytes = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let head =
            bytes.as_deref().map_or(&[][..], |bytes| &bytes[..bytes.len().min(script::HEAD)]);

        if let Some(shebang) = Shebang::parse(head) {
            return self.follow(path, &shebang);
        }
        if bytes.is_ok() && !head.starts_with(&ELFMAG) {
            if head.contains(&0) {
                return Err(self.cannot_start(io::Error::other("neither an ELF file nor a script")));
            }
            // `execvp` hands any other text to the shell.
            return self.follow(path, &Shebang::parse(b"#!/bin/sh").expect("a valid line"));
        }

        if let Some(privilege) = privilege::gained_by(path) {
            return Err(self.refuse(format!("it {privilege}, so the loader ignores LD_PRELOAD")));
        }
        match bytes {
            Ok(bytes) => self.check_linkage(path, &bytes, library)?,
            Err(cause) => self.warn_unchecked(format!("it cannot be read: {cause}")),
        }
        Ok(None)
    }

    fn follow(&mut self, script: &Path, shebang: &Shebang) -> Result<Option<PathBuf>> {
        let name_subject =
            |name: &OsStr| format!("{}, the interpreter of {}", shown(name), shown(script));
        let subject = name_subject(shebang.interpreter.as_os_str());
        search::executable(shebang.interpreter).map_err(|cause| start_error(&subject, &cause))?;

        match shebang.env() {
            None => {
                self.subject = subject;
                Ok(Some(shebang.interpreter.to_owned()))
            }
            Some(Env::Starts { variables, words }) => {
                self.subject = name_subject(words[0]);
                let interpreter =
                    search::find(words[0]).map_err(|cause| self.cannot_start(cause))?;
                // Do env's work, or the interpreter would count as a child of the program.
                if script == self.path {
                    let script = mem::replace(&mut self.path, interpreter.clone());
                    let words = words.into_iter().map(OsString::from);
                    self.words.splice(..1, words.chain(iter::once(script.into())));
                    self.variables.extend(variables.iter().map(|&(n, v)| (n.into(), v.into())));
                }
                Ok(Some(interpreter))
            }
            Some(Env::DropsPreload) => Err(self.refuse("its #! line drops LD_PRELOAD")),
            Some(Env::Unknown) => {
                self.warn_unchecked("its #! line gives env more than a program to start");
                Ok(None)
            }
        }
    }

    fn check_linkage(&self, path: &Path, bytes: &[u8], library: &Library) -> Result<()> {
        let damaged = |cause| self.cannot_start(io::Error::other(format!("damaged file: {cause}")));
        match elf::linkage(path, bytes, library.bytes).map_err(damaged)? {
            Linkage::Foreign(reason) => Err(self.refuse(reason)),
            Linkage::Static => Err(self.refuse(
                "it is statically linked; link it with the library of `clearheap lib --static`",
            )),
            Linkage::Dynamic { loader, rival } => {
                if !loader.exists() {
                    let cause = format!("its loader, {}, is missing", shown(loader));
                    return Err(self.cannot_start(io::Error::new(io::ErrorKind::NotFound, cause)));
                }
                rival.map_or(Ok(()), |rival| self.tell_of(rival))
            }
        }
    }

    fn tell_of(&self, rival: Rival) -> Result<()> {
        const REMEDY: &str = "build it without -fsanitize";
        let subject = &self.subject;
        output::warning(match rival {
            Rival::Own => format!("{subject} defines its own malloc, and will use that"),
            Rival::OtherSanitizer(name) => {
                format!("{subject} has {name}, which does not work on another malloc; {REMEDY}")
            }
            Rival::AddressSanitizer => {
                return Err(self.refuse(format!("AddressSanitizer insists on its own; {REMEDY}")));
            }
        });
        Ok(())
    }

    fn cannot_start(&self, cause: io::Error) -> Error {
        start_error(&self.subject, &cause)
    }

    fn refuse(&self, reason: impl Display) -> Error {
        Error::failed(format!("cannot replace the malloc of {}: {reason}", self.subject))
    }

    fn warn_unchecked(&self, reason: impl Display) {
        output::warning(format!("cannot tell if {} will use clearheap: {reason}", self.subject));
    }
}

/// A name in a message: quoted, so that an empty one or a stray `\r` shows.
fn shown(name: impl AsRef<OsStr>) -> String {
    format!("{:?}", name.as_ref())
}
