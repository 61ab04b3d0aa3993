//! `clearheap layout`

use std::path::PathBuf;

use clearheap_inspect::Address;
use clearheap_inspect::layout::{Layout, Question};

use crate::error::{Result, Status};
use crate::target::{self, parse_address};

/// Show where text, data, bss, heap and stacks lie, or say what an address is
///
/// For an ELF file: its text, data and bss as `size` counts them, and the sections in each. For a
/// process or a core: its address space from top to bottom.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The path of an ELF file or a core, or a process id
    #[arg(value_name = "FILE|PID")]
    target: PathBuf,
    /// List the program's functions and variables too
    #[arg(long)]
    symbols: bool,
    /// Say what lies at this hexadecimal address
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with = "symbols")]
    address: Option<Address>,
    #[command(flatten)]
    options: target::Options,
}

const AFTER_HELP: &str = "\
Examples:
  clearheap layout ./server --symbols
  clearheap layout 4242
  clearheap layout 4242 --address 0x55d0c0de02a4";

impl Args {
    pub fn execute(self) -> Result<Status> {
        let question =
            self.address.map_or(Question::Parts { symbols: self.symbols }, Question::Address);
        let layout = match self.options.process(&self.target) {
            Some(process) => Layout::of_process(&process, question),
            None => Layout::of_file(self.target, question),
        };
        self.options.print(&layout?)?;
        Ok(Status::Success)
    }
}
