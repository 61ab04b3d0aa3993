//! `clearheap run`

use crate::embedded;
use crate::error::{Result, Status};
use crate::launch::{self, Launch};
use crate::settings::Settings;

/// Run a program with clearheap as its malloc
///
/// The program takes this command's place, with the same arguments, standard streams, signals and
/// exit status. Its children run on clearheap too. A program that clearheap cannot reach, such as a
/// static or setuid one, is not started.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    settings: Settings,
}

const AFTER_HELP: &str = "\
N is a number such as 4096, 0x1000 or 4K. Every setting is also a variable: --top-pad 1M is \
CLEARHEAP_TOP_PAD=1M, and --stats is CLEARHEAP_STATS=1.

The exit status is the program's, or else 2 for wrong usage, 125 if clearheap cannot be its malloc, \
126 if it cannot be executed and 127 if it is not found.";

impl Args {
    pub fn execute(self) -> Result<Status> {
        let variables = self.settings.variables()?;
        let mut command = self.launch.command(&embedded::SHARED)?;
        Err(launch::exec(command.envs(variables)))
    }
}
