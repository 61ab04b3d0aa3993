//! `clearheap lib`

use crate::error::{Result, Status};
use crate::{cache, embedded, output};

/// Print the path of the library, to preload or link it yourself
///
/// The file lies in your cache folder, and its path changes with each version of clearheap. For a
/// path that lasts, use `clearheap install`.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Print the path of libclearheap.a instead of libclearheap.so
    #[arg(long = "static")]
    archive: bool,
}

const AFTER_HELP: &str = "\
Examples:
  LD_PRELOAD=$(clearheap lib) ./server
  cc main.c -u malloc $(clearheap lib --static)";

impl Args {
    pub fn execute(self) -> Result<Status> {
        let library = if self.archive { &embedded::STATIC } else { &embedded::SHARED };
        output::path(&cache::path(library)?)?;
        Ok(Status::Success)
    }
}
