//! Findings as valgrind's Memcheck tells them, for the tools that read its log or its XML.
//!
//! ```text
//! Fault, Crash, Leak ─ error ─► Error ─┬─ text ─► ==pid== lines ─┐
//!                                      └─ xml ──► elements ──────┴─► a Sink for each process
//! ```

mod error;
mod memcheck;
mod sink;
mod text;
mod xml;

pub use self::memcheck::Memcheck;
pub use self::sink::{Destination, FilePattern};

/// The release of valgrind whose flags and output are followed.
pub const VERSION: &str = "3.19.0";

/// How to tell it: valgrind's flags for its output.
#[derive(Default)]
pub struct Format {
    /// 0 with `-q`, 1 by default, more with `-v`.
    pub verbosity: u32,
    /// What to tell of leaks.
    pub leak_check: LeakCheck,
    /// The most frames of a stack.
    pub callers: usize,
    /// Whether to stop telling errors once there are very many.
    pub limits_errors: bool,
    /// Whether to tell all errors again at the end, with the suppressions that were used.
    pub lists_errors: bool,
    /// Whether to follow each error with a suppression.
    pub proposes: bool,
    /// Whether to leave names as the linker has them.
    pub is_mangled: bool,
    /// Whether lines have the time since the start.
    pub has_times: bool,
    /// Whether to say nothing of a fork until it executes a program.
    pub silences_forks: bool,
    /// The lines before and after each error.
    pub markers: [Option<String>; 2],
    /// If there are any, source files have their paths, from after the first of these that is in it.
    pub path_starts: Vec<String>,
    /// The command's own name and flags, for the XML.
    pub invocation: Vec<String>,
    /// XML that the user wants in the document.
    pub xml_comment: Option<String>,
    /// Lines for the start of the log, on flags that cannot be honoured.
    pub notes: Vec<String>,
}

/// `--leak-check`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LeakCheck {
    /// No scan.
    No,
    /// The totals of each kind, which are no errors.
    #[default]
    Summary,
    /// Each leak.
    Full,
}
