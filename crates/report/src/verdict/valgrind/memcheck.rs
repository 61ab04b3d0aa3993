//! What valgrind would tell, when, and where.

use std::collections::HashMap;
use std::io;
use std::mem;
use std::time::Instant;

use clearheap_wire::check::{GapKind, Occasion};

use super::error::Error;
use super::sink::Sink;
use super::text::{self, Lines};
use super::xml::Elements;
use super::{Destination, Format};
use crate::verdict::model::{Crash, Ending, Fault, Gap, Process, Scan};
use crate::verdict::{Reporter, show};

/// valgrind's limit, under `--error-limit=yes`.
const MAX_ERRORS: usize = 1000;

/// A reporter in Memcheck's forms.
pub struct Memcheck {
    format: Format,
    log: Sink,
    /// If there is one, errors go there and not to the log.
    xml: Option<Sink>,
    began: Instant,
    /// By process: the thread of its latest error, and the `unique` of each fault.
    voices: HashMap<u32, Voice>,
    /// By the process that owns the file, while it is open.
    documents: HashMap<u32, Document>,
    next_unique: u64,
    failure: Option<io::Error>,
}

struct Voice {
    thread: u32,
    uniques: Vec<u64>,
}

/// What the end of an XML document will say.
#[derive(Default)]
struct Document {
    is_finished: bool,
    counts: Vec<(u64, u64)>,
    suppressions: Vec<(String, u64)>,
}

impl Memcheck {
    /// Opens the files of `program`, the first process.
    pub fn new(
        format: Format,
        log: Destination,
        xml: Option<Destination>,
        program: u32,
    ) -> io::Result<Self> {
        Ok(Self {
            format,
            log: Sink::open(log, program)?,
            xml: xml.map(|xml| Sink::open(xml, program)).transpose()?,
            began: Instant::now(),
            voices: HashMap::new(),
            documents: HashMap::new(),
            next_unique: 0,
            failure: None,
        })
    }

    /// The latest failure to write, once.
    pub fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    /// Adds a line to the log of process `pid`.
    pub fn say(&mut self, pid: u32, text: &str) {
        self.lines(pid, |lines| lines.line(text));
    }

    fn is_silent(&self, process: &Process) -> bool {
        self.format.silences_forks && process.is_fork
    }

    /// Whether the log has more than errors.
    fn is_chatty(&self) -> bool {
        self.format.verbosity > 0 && self.xml.is_none()
    }

    fn lines(&mut self, pid: u32, write: impl FnOnce(&mut Lines)) {
        let mut lines = Lines::new(&self.format, pid, self.began.elapsed());
        write(&mut lines);
        self.failure = self.log.write(pid, &lines.text).err().or(self.failure.take());
    }

    /// False if the process has no document, or outlives the one that it shares.
    fn elements(&mut self, pid: u32, write: impl FnOnce(&mut Elements, &mut Document)) -> bool {
        let Some(xml) = &mut self.xml else { return false };
        let Some(document) = self.documents.get_mut(&xml.owner(pid)) else { return false };
        let mut elements = Elements::new(&self.format);
        write(&mut elements, document);
        self.failure = xml.write(pid, &elements.text).err().or(self.failure.take());
        true
    }

    fn owns_document(&self, pid: u32) -> bool {
        self.xml.as_ref().is_some_and(|xml| xml.owner(pid) == pid)
    }

    /// Returns its `unique`.
    fn error(&mut self, pid: u32, error: &Error) -> u64 {
        let unique = self.next_unique;
        self.next_unique += 1;
        if !self.elements(pid, |xml, _| xml.error(error, unique)) {
            let mut thread = self.voices.get(&pid).map_or(1, |voice| voice.thread);
            self.lines(pid, |lines| lines.error(error, &mut thread));
            self.voices.entry(pid).and_modify(|voice| voice.thread = thread);
        }
        unique
    }

    fn mark_finished(&mut self, pid: u32) {
        let time = self.began.elapsed();
        if self.owns_document(pid) {
            self.elements(pid, |xml, document| {
                if !mem::replace(&mut document.is_finished, true) {
                    xml.status("FINISHED", time);
                }
            });
        }
    }

    fn end_log(&mut self, process: &Process, mut thread: u32) {
        let (is_chatty, lists) = (self.is_chatty(), self.format.lists_errors && self.xml.is_none());
        let is_reached = !process.gaps.iter().any(Gap::hides_blocks);
        self.lines(process.pid, |lines| match process.ending {
            Ending::Finished if is_reached && lists => {
                lines.error_summary(process);
                if !process.faults.is_empty() || process.used_suppressions().next().is_some() {
                    lines.error_list(process, &mut thread);
                    lines.error_summary(process);
                }
            }
            Ending::Finished if is_reached && is_chatty => {
                lines.line("For lists of detected and suppressed errors, rerun with: -s");
                lines.error_summary(process);
            }
            Ending::Stopped => {
                lines.line("Exit program on first error (--exit-on-first-error=yes)")
            }
            // A fork that executes a program is too usual to mention.
            Ending::Escaped | Ending::Vanished | Ending::Running
                if is_chatty && !process.is_fork =>
            {
                lines.line("No summary: it was killed, or executed a program that is not checked");
            }
            Ending::Garbled => lines.line("No summary: it wrote over the checker's memory"),
            _ => {}
        });
    }
}

impl Reporter for Memcheck {
    fn start(&mut self, process: &Process) {
        if self.is_silent(process) {
            return;
        }
        let (pid, time) = (process.pid, self.began.elapsed());
        self.voices.insert(pid, Voice { thread: 1, uniques: Vec::new() });
        // After an `exec` the process's document goes on.
        if self.owns_document(pid) && !self.documents.contains_key(&pid) {
            self.documents.insert(pid, Document::default());
            self.elements(pid, |xml, _| xml.header(process, time));
        }

        let greets = self.is_chatty() && (!process.is_fork || self.log.is_per_process());
        let obstacle = process.obstacle.filter(|_| !process.is_fork).map(show::obstacle_text);
        let notes = mem::take(&mut self.format.notes);
        self.lines(pid, |lines| {
            if greets {
                text::preamble(process).iter().for_each(|line| lines.line(line));
            }
            notes.iter().for_each(|note| lines.line(note));
            obstacle.iter().for_each(|obstacle| lines.line(format_args!("Note: {obstacle}")));
            if greets {
                lines.line("");
            }
        });
    }

    fn fault(&mut self, process: &Process, fault: &Fault) {
        match process.faults.len() {
            _ if self.is_silent(process) => {}
            number if number <= MAX_ERRORS || !self.format.limits_errors => {
                let unique = self.error(process.pid, &Error::fault(fault));
                self.voices.entry(process.pid).and_modify(|voice| voice.uniques.push(unique));
            }
            number if number == MAX_ERRORS + 1 => {
                let text = format!(
                    "More than {MAX_ERRORS} different errors; --error-limit=no shows the rest"
                );
                self.say(process.pid, &text);
            }
            _ => {}
        }
    }

    fn gap(&mut self, process: &Process, gap: &Gap) {
        // Harnesses take any line under -q for a failure, and valgrind has these gaps in silence.
        let is_minor = matches!(gap, Gap::Seen(GapKind::OwnOperators, _) | Gap::Unreached(_));
        // A child is missed only at the end, when its parent's own file is closed.
        let pid = match gap {
            Gap::Unreached(child) if process.ending != Ending::Escaped => child.pid,
            _ => process.pid,
        };
        if !self.is_silent(process) && (self.is_chatty() || !is_minor) {
            self.say(pid, &format!("Note: {}", show::gap_text(gap)));
        }
    }

    fn crash(&mut self, process: &Process, crash: &Crash) {
        if self.is_silent(process) {
            return;
        }
        if let Some(error) = Error::crash(crash) {
            self.error(process.pid, &error);
        }
        let is_told = self.elements(process.pid, |xml, _| xml.crash(crash));
        if !is_told && (self.is_chatty() || crash.is_fault) {
            self.lines(process.pid, |lines| lines.crash(crash));
        }
    }

    fn scan(&mut self, process: &Process, scan: &Scan) {
        if self.is_silent(process) || process.gaps.iter().any(Gap::hides_blocks) {
            return;
        }
        if scan.occasion != Occasion::Request {
            self.mark_finished(process.pid);
        }
        if self.is_chatty() {
            self.lines(process.pid, |lines| lines.heap_summary(scan));
        }
        for leak in &scan.leaks {
            self.error(process.pid, &Error::leak(leak, scan.records));
        }
        if self.is_chatty() {
            self.lines(process.pid, |lines| lines.leak_summary(scan));
        }
    }

    fn end(&mut self, process: &Process) {
        let pid = process.pid;
        let Some(voice) = self.voices.remove(&pid) else { return };
        self.end_log(process, voice.thread);
        self.elements(pid, |_, document| {
            let counts = process.faults.iter().map(|fault| fault.count);
            document.counts.extend(voice.uniques.into_iter().zip(counts));
            let used = process.used_suppressions();
            document.suppressions.extend(used.map(|(by, hidden)| (by.name.clone(), hidden.times)));
        });
        if process.ending == Ending::Replaced {
            return;
        }
        if self.owns_document(pid) {
            self.mark_finished(pid);
            self.elements(pid, |xml, document| {
                xml.footer(&document.counts, &document.suppressions)
            });
            self.documents.remove(&pid);
            self.xml.iter_mut().for_each(|xml| xml.close(pid));
        }
        if self.log.is_per_process() {
            self.log.close(pid);
        }
    }
}
