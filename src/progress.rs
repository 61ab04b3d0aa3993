//! A line on the terminal that tells how far long work has got.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Work that ends sooner shows nothing.
const QUIET: Duration = Duration::from_millis(500);

/// The line goes when this is dropped.
pub struct Progress {
    doing: &'static str,
    /// `None` unless standard error is a terminal.
    start: Option<Instant>,
    shown: Option<u8>,
}

impl Progress {
    pub fn new(doing: &'static str) -> Self {
        Self { doing, start: io::stderr().is_terminal().then(Instant::now), shown: None }
    }

    /// `done` runs from 0 to 1.
    pub fn show(&mut self, done: f64) {
        let percent = (100.0 * done) as u8;
        let is_due = self.start.is_some_and(|start| start.elapsed() > QUIET);
        if is_due && self.shown.replace(percent) != Some(percent) {
            self.write(&format!("clearheap: {}: {percent}%", self.doing));
        }
    }

    fn write(&self, line: &str) {
        // A failure of standard error has nowhere to be reported.
        let _ = io::stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() {
            self.write("");
        }
    }
}
