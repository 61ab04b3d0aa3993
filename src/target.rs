//! What `inspect` and `layout` share: naming a process or a file, and printing the answer.

use std::path::Path;

use clearheap_inspect::{Address, Report, Source};

use crate::error::{Error, Result};
use crate::output;

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// Have GDB's script read the process, over the socket on standard input
    #[arg(long, global = true, hide = true)]
    through_gdb: bool,
}

impl Options {
    /// The process that `target` names, unless it names a file.
    pub fn process(&self, target: &Path) -> Option<Source> {
        let pid = target.to_str()?.parse().ok()?;
        Some(if self.through_gdb { Source::Debugger(pid) } else { Source::Process(pid) })
    }

    /// Warnings come last, where a long listing does not push them off the screen.
    pub fn print(&self, report: &impl Report) -> Result<()> {
        if self.json { output::json(report) } else { output::text(|out| report.write(out)) }?;
        report.warnings().into_iter().for_each(output::warning);
        Ok(())
    }
}

impl From<clearheap_inspect::Error> for Error {
    fn from(error: clearheap_inspect::Error) -> Self {
        Self::failed(error)
    }
}

/// Addresses are always hexadecimal, since `nm` and `/proc` print them without `0x`.
pub fn parse_address(text: &str) -> Result<Address, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    u64::from_str_radix(digits, 16)
        .map(Address)
        .or(Err("expected an address such as 0x55d0c0de02a0"))
}
