//! How the command ends: its exit statuses, and the one error type that maps to them.

use std::fmt::{self, Display};

/// The result of anything that can end the command.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    /// The command line or a variable is wrong.
    Usage,
    /// Likewise, as valgrind says it.
    ValgrindUsage,
    /// A check found a fault in a program or a heap.
    Fault,
    /// clearheap could not do what was asked.
    Failed,
    /// The program exists, but the kernel will not start it.
    NotExecutable,
    /// There is no such program.
    NotFound,
    /// Whatever the program that was started gave.
    Program(u8),
}

impl Status {
    /// 125 to 127 are those of shells and `env`, which few programs use themselves.
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::ValgrindUsage => 1,
            Self::Usage => 2,
            Self::Fault => 23,
            Self::Failed => 125,
            Self::NotExecutable => 126,
            Self::NotFound => 127,
            Self::Program(code) => code,
        }
    }
}

/// A line for the user, and the status that follows it.
#[derive(Debug)]
pub struct Error {
    status: Status,
    message: String,
}

impl Error {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// An error with [`Status::Failed`].
    pub fn failed(message: impl Display) -> Self {
        Self::new(Status::Failed, message)
    }

    pub fn status(&self) -> Status {
        self.status
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Turns another library's error into ours.
pub trait Context<T> {
    /// Fails with "`what`: cause" and [`Status::Failed`].
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::failed(format_args!("{what}: {cause}")))
    }
}
