//! `clearheap explain`: the heap's own steps, in words and in a picture.
//!
//! ```text
//! notes ─ story ─┬─ actions ─ words ─┬─ text, as it happens
//!                │  site ────────────┤
//!                └─ picture ─────────┴─ drawing at the end; a page that steps through both
//! ```

mod actions;
mod drawing;
mod film;
mod labels;
mod picture;
mod site;
mod story;
mod strip;
#[cfg(test)]
mod tests;
mod topic;
mod words;

use std::collections::HashMap;
use std::io::{self, Write};
use std::mem;

use clearheap_text::page::Page;
use clearheap_text::{BOLD, DIM, printable};
use clearheap_wire::{CodeAddress, Message, Note, Timestamp};

use self::film::Film;
use self::site::Code;
use self::story::{Passage, Story};
pub use self::topic::Topic;
use crate::collect::{End, Identity, Listener, Look, RingId};
use crate::symbols::Resolver;

const PAGE: Page = Page { style: include_str!("page.css"), script: include_str!("page.js") };

/// Writes each call as it hears of it, and each process's picture after its last.
pub struct Narrator<W> {
    out: W,
    failure: Option<io::Error>,
    resolver: Resolver,
    max_processes: usize,
    tally: Tally,
    /// The process that the last words were about, from 1; at first 0.
    current: usize,
    /// By their processes' numbers, if there is to be a page.
    films: Option<Vec<(usize, Film)>>,
}

/// How many processes there were.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Those that the probe reached.
    pub reached: usize,
    /// Those whose calls were told.
    pub told: usize,
    /// Those that had calls to tell, but came too late.
    pub untold: usize,
    /// Those that wrote over the probe's memory, or had no way to send a note.
    pub garbled: usize,
}

/// What the narrator keeps for a process.
pub struct Process {
    identity: Identity,
    state: Telling,
    code: Code,
    thread_ids: HashMap<RingId, u32>,
    stack: Vec<CodeAddress>,
    story: Story,
    has_bins: bool,
    film: Option<Film>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Telling {
    NotYet,
    /// As the process of this number.
    Now(usize),
    Over,
}

impl<W: Write> Narrator<W> {
    /// Tells of the first `max_processes` that make a call. The text holds `anstyle` styles.
    pub fn new(out: W, max_processes: usize, wants_page: bool) -> Self {
        let (resolver, films) = (Resolver::default(), wants_page.then(Vec::new));
        let tally = Tally::default();
        Self { out, failure: None, resolver, max_processes, tally, current: 0, films }
    }

    /// The processes so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// The error that ended the text early, if one did.
    pub fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    /// Writes the page.
    pub fn write_page(self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let mut films = self.films.unwrap_or_default();
        films.sort_by_key(|(number, _)| *number);
        PAGE.write(out, title, &Vec::from_iter(films.into_iter().map(|(_, film)| film.finish())))
    }

    fn note(&mut self, process: &mut Process, ring: RingId, note: Note) {
        let id = process.thread_ids.get(&ring).copied().unwrap_or(process.identity.pid);
        match note {
            Note::Recalled(step, id) => {
                let thread = if id == 0 { 1 } else { process.story.thread(id) };
                process.story.picture.recall(step, thread);
            }
            Note::Damaged(address) => process.story.damage = Some(address),
            Note::Frame(address) => process.stack.push(address),
            Note::Call(call) => {
                process.has_bins = call.fit.is_none();
                if process.state == Telling::NotYet && !self.admit(process) {
                    return;
                }
                self.tell_strays(process);
                let site = process.code.site(&mut self.resolver, mem::take(&mut process.stack));
                let thread = process.story.thread(id);
                process.story.begin(thread, call, site);
            }
            Note::Step(step) => {
                let thread = process.story.thread(id);
                process.story.step(thread, step);
            }
            Note::Returned(block) => {
                let passage = process.story.end(block);
                self.tell(process, passage);
            }
            Note::Stopped => self.conclude(process, true),
        }
    }

    /// Whether a process that makes its first call is to be told of.
    fn admit(&mut self, process: &mut Process) -> bool {
        if self.tally.told == self.max_processes {
            self.tally.untold += 1;
            process.state = Telling::Over;
            return false;
        }
        self.tally.told += 1;
        process.state = Telling::Now(self.tally.told);
        process.film = self
            .films
            .is_some()
            .then(|| Film::new(process.title(), process.has_bins, &process.story.picture));
        true
    }

    fn tell_strays(&mut self, process: &mut Process) {
        let strays = process.story.take_strays();
        self.tell(process, strays);
    }

    fn tell(&mut self, process: &mut Process, passages: impl IntoIterator<Item = Passage>) {
        for passage in passages {
            self.print(process, |out| passage.write(out));
            let changes = process.story.picture.take_changes();
            if let Some(film) = &mut process.film {
                film.add(passage, changes, &process.story.picture);
            }
        }
    }

    fn conclude(&mut self, process: &mut Process, is_cut_short: bool) {
        if let Telling::Now(number) = process.state {
            self.tell_strays(process);
            let unfinished = process.story.break_off();
            self.tell(process, unfinished);
            self.print(process, |out| {
                let latest = process.story.latest.unwrap_or_default();
                writeln!(out, "{BOLD}The heap after #{latest}{BOLD:#}")?;
                drawing::draw(&process.story.picture, process.has_bins, out)?;
                if is_cut_short {
                    let hint = format!("raise --limit, or go on with --skip {latest}");
                    writeln!(out, "\nThe calls after #{latest} are not told: {hint}.")?;
                }
                writeln!(out)
            });
            if let (Some(films), Some(film)) = (&mut self.films, process.film.take()) {
                films.push((number, film));
            }
        }
        process.state = Telling::Over;
    }

    /// Prints in one piece, so that the program's other processes cannot cut in.
    fn print(&mut self, process: &Process, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let (Telling::Now(number), None) = (process.state, &self.failure) else { return };
        let mut text = Vec::new();
        if mem::replace(&mut self.current, number) != number {
            text.extend(format!("{DIM}== {}{DIM:#}\n\n", process.title()).bytes());
        }
        self.failure = write(&mut text).and_then(|()| self.out.write_all(&text)).err();
    }
}

impl<W: Write> Listener for Narrator<W> {
    type Process = Process;

    fn start(&mut self, identity: Identity) -> Process {
        self.tally.reached += 1;
        Process {
            story: Story::new(identity.pid),
            has_bins: true,
            identity,
            state: Telling::NotYet,
            code: Code::default(),
            thread_ids: HashMap::new(),
            stack: Vec::new(),
            film: None,
        }
    }

    fn hear(&mut self, process: &mut Process, ring: RingId, _: Timestamp, message: Message) {
        match message {
            _ if process.state == Telling::Over => {}
            Message::Thread { id } => _ = process.thread_ids.insert(ring, id),
            Message::Module(module) => process.code.load(module),
            _ => Note::decode(message).into_iter().for_each(|note| self.note(process, ring, note)),
        }
    }

    fn look(&mut self, process: &mut Process, look: Look) {
        self.tally.garbled +=
            usize::from(look.is_last && look.missed > 0 && process.story.latest.is_some());
    }

    fn end(&mut self, mut process: Process, end: End) {
        self.tally.garbled += usize::from(end == End::Garbled);
        self.conclude(&mut process, false);
    }

    fn is_done(&self) -> bool {
        self.failure.is_some() && self.films.is_none()
    }
}

impl Process {
    fn title(&self) -> String {
        let Identity { pid, arguments, .. } = &self.identity;
        let command = arguments.join(" ");
        // The program's folders would crowd out its arguments.
        let name_at = arguments.first().and_then(|path| path.rfind('/')).map_or(0, |at| at + 1);
        let command: String = command[name_at..].chars().take(60).collect();
        format!("process {pid}: {}", printable(command.as_bytes()))
    }
}
