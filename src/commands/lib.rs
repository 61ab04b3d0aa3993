//! `clearheap lib`

use crate::error::{Result, Status};
use crate::{embedded, output};

/// Print the path of the library, to preload or link it yourself
#[derive(clap::Args)]
pub struct Args {
    /// Print the path of libclearheap.a instead of libclearheap.so
    #[arg(long = "static")]
    archive: bool,
}

impl Args {
    pub fn execute(self) -> Result<Status> {
        let library = if self.archive { embedded::STATIC } else { embedded::SHARED };
        output::path(library.as_ref())?;
        Ok(Status::Success)
    }
}
