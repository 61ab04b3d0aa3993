//! Runs a program with the probe in it, and collects what the probe sends.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use clearheap_report::collect::{Collector, Listener};
use clearheap_wire::{Mode, Setup};

use super::Launch;
use super::child::Parent;
use crate::error::{Context, Result};
use crate::{embedded, output};

/// Descendants that outlive the program by less than this are waited for in silence.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Gets ready to follow a program on clearheap's heap, with the `variables` of its settings. It must
/// come before any thread starts and any file is opened.
pub fn prepare(launch: Launch, variables: Vec<(&OsStr, OsString)>) -> Result<(Parent, Command)> {
    let parent = Parent::new()?;
    let mut command = launch.command(&embedded::PROBE)?;
    command.envs(variables);
    Ok((parent, command))
}

/// A setup with a socket and a secret of its own.
pub fn setup(mode: Mode) -> Setup {
    // The standard library keys these hashes with the kernel's random bytes.
    let [socket, secret] = [0, 1].map(|number| RandomState::new().hash_one(number));
    let (check, window) = Default::default();
    Setup { mode, socket, secret, sample: None, system_malloc: false, check, window }
}

/// Has `command` tell the probe its setup.
pub fn hand_over(command: &mut Command, setup: Setup) -> &mut Command {
    command.env(OsStr::from_bytes(Setup::VARIABLE.to_bytes()), setup.to_string())
}

/// Runs `command`, which preloads the probe, until it and all its descendants have ended.
pub fn follow(
    parent: Parent,
    command: &mut Command,
    setup: Setup,
    listener: &mut impl Listener,
) -> Result<ExitStatus> {
    const LOST: &str = "cannot follow the program";
    let mut collector = Collector::new(setup).context(LOST)?;
    let mut child = parent.spawn(hand_over(command, setup))?;

    let (mut ended, mut has_told) = (None, false);
    while child.poll().context(LOST)? && !(child.status.is_some() && listener.is_done()) {
        collector.round(listener).context(LOST)?;
        collector.wait(child.as_fd()).context(LOST)?;

        if child.status.is_some()
            && !has_told
            && ended.get_or_insert_with(Instant::now).elapsed() > QUIET_WAIT
        {
            output::warning(
                "the program has left processes running; waiting for them, or for Ctrl-C",
            );
            has_told = true;
        }
    }
    collector.finish(listener).context(LOST)?;
    Ok(child.status.expect("the loop ends only after the program"))
}
