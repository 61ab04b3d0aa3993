//! Why a trace cannot be read.

use std::fmt::{self, Display};
use std::io;

use super::packet::VERSION;

/// What is wrong with a packet. It completes "the packet …".
pub type Fault = &'static str;

/// It completes "cannot read FILE: …".
#[derive(Debug)]
pub enum Error {
    /// The system refused.
    Io(io::Error),
    /// It does not start as a trace does. The text says what it is instead.
    Foreign(&'static str),
    /// Its format has this version, which is a later one.
    Newer(u32),
    /// It breaks the format.
    Damaged {
        /// Where the packet at fault starts.
        offset: u64,
        /// What is wrong with it.
        fault: Fault,
    },
    /// It lacks the process that was asked for, or has none at all.
    NoProcess(Option<u32>),
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(cause) => cause.fmt(f),
            Self::Foreign(what) => write!(f, "it is {what}"),
            Self::Newer(version) => write!(
                f,
                "its format has version {version}, and this clearheap reads up to {VERSION}; use a newer one"
            ),
            Self::Damaged { offset, fault } => write!(
                f,
                "it is damaged: the packet at byte {offset} {fault} (the bytes before it are a valid trace)"
            ),
            Self::NoProcess(Some(number)) => write!(f, "it has no process {number}"),
            Self::NoProcess(None) => {
                f.write_str("it is cut off before its first process, or has none")
            }
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}
