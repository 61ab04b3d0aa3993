//! The lines of valgrind's log.

use std::fmt::Display;
use std::time::Duration;

use clearheap_text::{Number, printable};
use clearheap_wire::check::{Amount, LeakKind, Occasion};

use super::error::{Error, crash_event};
use super::{Format, LeakCheck, VERSION};
use crate::verdict::code::{Code, Role, Stack};
use crate::verdict::kinds;
use crate::verdict::model::{Crash, Process, Scan};
use crate::verdict::suppress::Proposal;

/// Some lines of one process, to be written at once.
pub struct Lines<'a> {
    pub text: String,
    format: &'a Format,
    /// What stands between the pairs of `=`.
    tag: String,
}

/// What the log and the XML start with.
pub fn preamble(process: &Process) -> [String; 3] {
    let escaped =
        process.arguments.iter().map(|word| word.replace('\\', "\\\\").replace(' ', "\\ "));
    [
        "Memcheck's heap checks, made by clearheap".into(),
        format!(
            "Using clearheap-{} in place of Valgrind-{VERSION}; uninitialised values are not checked",
            env!("CARGO_PKG_VERSION")
        ),
        format!("Command: {}", Vec::from_iter(escaped).join(" ")),
    ]
}

/// `days:hours:minutes:seconds.milliseconds`, and the space that valgrind puts after it.
pub fn clock(time: Duration) -> String {
    let seconds = time.as_secs();
    let [days, hours, minutes] = [seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60];
    format!("{days:02}:{hours:02}:{minutes:02}:{:02}.{:03} ", seconds % 60, time.subsec_millis())
}

/// What valgrind calls the function of a frame.
pub fn function<'a>(code: &'a Code, format: &Format) -> Option<&'a str> {
    let symbol = code.symbols.first().filter(|_| format.is_mangled);
    symbol.or(code.function.as_ref()).map(String::as_str)
}

/// The module that `malloc` and its kin are said to be in.
pub const ENTRY_MODULE: &str = "libclearheap_probe.so";

impl<'a> Lines<'a> {
    pub fn new(format: &'a Format, pid: u32, time: Duration) -> Self {
        let time = if format.has_times { clock(time) } else { String::new() };
        Self { text: String::new(), format, tag: format!("{time}{pid}") }
    }

    pub fn line(&mut self, text: impl Display) {
        self.text += &format!("=={}== {}\n", self.tag, printable(text.to_string().as_bytes()));
    }

    /// `thread` is that of the process's previous error.
    pub fn error(&mut self, error: &Error, thread: &mut u32) {
        let [before, after] = &self.format.markers;
        before.iter().for_each(|marker| self.line(marker));
        if std::mem::replace(thread, error.thread) != error.thread {
            self.line(format_args!("Thread {}:", error.thread));
        }
        self.line(&error.what);
        self.stack(error.subject.stack);
        for (text, stack) in &error.more {
            self.line(format_args!(" {text}"));
            stack.iter().for_each(|stack| self.stack(stack));
        }
        self.line("");
        after.iter().for_each(|marker| self.line(marker));
        if self.format.proposes {
            self.text += &Proposal::new(error.subject, self.format.callers).to_string();
        }
    }

    fn stack(&mut self, stack: &Stack) {
        for (index, frame) in stack.innermost(self.format.callers).iter().enumerate() {
            let word = if index == 0 { "at" } else { "by" };
            let function = function(&frame.code, self.format).unwrap_or("???");
            let place = self.place(&frame.code).map(|at| format!(" ({at})")).unwrap_or_default();
            self.line(format_args!("   {word} {:#X}: {function}{place}", frame.address));
        }
    }

    fn place(&self, code: &Code) -> Option<String> {
        if let (Some(path), Some(line)) = (&code.file, code.line) {
            let starts = self.format.path_starts.iter().filter(|start| !start.is_empty());
            let file = match starts.filter_map(|start| path.split_once(start)).next() {
                Some((_, rest)) => rest,
                None if self.format.path_starts.is_empty() => code.file_name()?,
                None => path,
            };
            return Some(format!("{file}:{line}"));
        }
        match &code.module {
            Some((path, _)) => Some(format!("in {}", path.display())),
            None => (code.role == Role::Entry).then(|| format!("in {ENTRY_MODULE}")),
        }
    }

    pub fn crash(&mut self, crash: &Crash) {
        let (number, name) = (crash.signal, crash.signal_name());
        self.line("");
        self.line(format_args!(
            "Process terminating with default action of signal {number} ({name})"
        ));
        if let Some(event) = crash_event(crash) {
            let place = crash.address.map(|address| format!(" at address {address:#X}"));
            self.line(format_args!(" {event}{}", place.unwrap_or_default()));
        }
        self.stack(&crash.event.stack);
    }

    pub fn heap_summary(&mut self, scan: &Scan) {
        let Scan { allocated, frees, in_use, .. } = *scan;
        let when =
            if scan.occasion == Occasion::Request { "    in use now" } else { "in use at exit" };
        self.line("");
        self.line("HEAP SUMMARY:");
        self.line(format_args!("    {when}: {}", amount(in_use)));
        let [allocs, frees, bytes] = [allocated.blocks, frees, allocated.bytes].map(Number);
        self.line(format_args!(
            "  total heap usage: {allocs} allocs, {frees} frees, {bytes} bytes allocated"
        ));
        self.line("");
    }

    pub fn leak_summary(&mut self, scan: &Scan) {
        match scan.kinds {
            None if self.format.leak_check != LeakCheck::No => return,
            None => self.line("For a detailed leak analysis, rerun with: --leak-check=full"),
            Some(_) if scan.in_use.blocks == 0 => {
                self.line("All heap blocks were freed -- no leaks are possible");
            }
            Some(amounts) => {
                self.line("LEAK SUMMARY:");
                let rows = kinds::ALL.map(kinds::phrase).into_iter().zip(amounts);
                for (title, blocks) in rows.chain([("suppressed", scan.suppressed.total().amount)])
                {
                    self.line(format_args!("{title:>18}: {}", amount(blocks)));
                }
                let reachable = LeakKind::StillReachable;
                if self.format.leak_check == LeakCheck::Summary {
                    self.line("Rerun with --leak-check=full to see details of leaked memory");
                } else if amounts[reachable as usize].blocks > 0
                    && scan.leaks.iter().all(|leak| leak.kind != reachable)
                {
                    self.line(
                        "Reachable blocks (those to which a pointer was found) are not shown.",
                    );
                    self.line("To see them, rerun with: --leak-check=full --show-leak-kinds=all");
                }
            }
        }
        self.line("");
    }

    pub fn error_summary(&mut self, process: &Process) {
        let is_full = self.format.leak_check == LeakCheck::Full;
        let scan = process.scan.as_ref().filter(|_| is_full);
        // Each of these is an error that has happened once.
        let single = scan.map_or(0, |scan| scan.failing as u64)
            + u64::from(process.crash.as_ref().is_some_and(Crash::is_refused_access));
        let errors = single + process.faults.iter().map(|fault| fault.count).sum::<u64>();
        let contexts = single + process.faults.len() as u64;
        let faults = process.suppressed.total();
        let leaks = scan.map_or(0, |scan| scan.suppressed.total().findings);
        self.line(format_args!(
            "ERROR SUMMARY: {errors} errors from {contexts} contexts (suppressed: {} from {})",
            faults.times + leaks,
            faults.findings + leaks,
        ));
    }

    /// Each fault again, the most frequent last, and the suppressions that were used.
    pub fn error_list(&mut self, process: &Process, thread: &mut u32) {
        let mut faults = Vec::from_iter(&process.faults);
        faults.sort_by_key(|fault| fault.count);
        for (place, fault) in (1..).zip(&faults) {
            self.line("");
            self.line(format_args!(
                "{} errors in context {place} of {}:",
                fault.count,
                faults.len()
            ));
            self.error(&Error::fault(fault), thread);
        }
        for (origin, hidden) in process.used_suppressions() {
            let (name, file, line) = (&origin.name, origin.file.display(), origin.line);
            let mut text = format!("used_suppression: {:6} {name} {file}:{line}", hidden.times);
            if hidden.amount.blocks > 0 {
                text += &format!(" suppressed: {}", amount(hidden.amount));
            }
            self.text += &format!("--{}-- {}\n", self.tag, printable(text.as_bytes()));
        }
        self.line("");
    }
}

fn amount(amount: Amount) -> String {
    format!("{} bytes in {} blocks", Number(amount.bytes), Number(amount.blocks))
}
