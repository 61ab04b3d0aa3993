//! One process's notes, put together into calls.

use std::collections::HashMap;
use std::io::{self, Write};

use anstyle::AnsiColor;
use clearheap_alloc::address::{Address, Block, Span};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::observer::{Place, Step};
use clearheap_text::{BOLD, DIM};
use clearheap_wire::Call;
use serde::Serialize;

use super::picture::{Actor, Layer, Picture, State, ThreadNumber};
use super::site::Site;
use super::strip::strip;
use super::words::{self, Facts, Line};

/// A fit's choices are listed if there are no more than so many, among no more than so many pieces.
const MAX_CHOICES: usize = 8;
const MAX_SEARCHED: usize = 1000;

/// A call in words, or what a thread did outside any.
#[derive(Debug, Default, Serialize)]
pub struct Passage {
    /// Such as `#3 malloc(24) = 0x5555555592a0`.
    pub heading: String,
    pub site: Site,
    pub lines: Vec<Line>,
    /// The block that it returned, or else was given.
    pub block: Option<usize>,
    /// The chunks in which it changed `PREV_INUSE`.
    pub marked: Vec<usize>,
    #[serde(skip)]
    strip: Option<String>,
}

impl Passage {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { heading, site: Site { place, code }, lines, strip, .. } = self;
        let (label, mut rows) = (AnsiColor::Cyan.on_default(), Vec::new());
        rows.extend(code.as_deref().map(|code| (DIM, "source", code)));
        rows.extend(lines.iter().map(|line| (label, line.topic.name(), line.text.as_str())));
        rows.extend(strip.as_deref().map(|strip| (DIM, "heap", strip)));

        let gap = if place.is_empty() { "" } else { "   " };
        writeln!(out, "{BOLD}{heading}{BOLD:#}{gap}{place}")?;
        for (style, topic, text) in rows {
            writeln!(out, "  {style}{topic:>12}{style:#}  {text}")?;
        }
        writeln!(out)
    }
}

/// A call that has not returned.
struct Open {
    thread: ThreadNumber,
    number: u64,
    heading: String,
    site: Site,
    facts: Facts,
    steps: Vec<Step>,
}

pub struct Story {
    pub picture: Picture,
    /// The last call that began.
    pub latest: Option<u64>,
    /// Where the retelling of the heap broke off, until that has been told.
    pub damage: Option<Address>,
    threads: HashMap<u32, ThreadNumber>,
    open: Option<Open>,
    /// The steps outside any call that have not been told, thread by thread.
    strays: Vec<(ThreadNumber, Vec<Step>)>,
}

impl Story {
    pub fn new(pid: u32) -> Self {
        let (picture, threads) = (Picture::default(), HashMap::from([(pid, 1)]));
        Self { picture, latest: None, damage: None, threads, open: None, strays: Vec::new() }
    }

    /// The number of the thread with this kernel id.
    pub fn thread(&mut self, id: u32) -> ThreadNumber {
        let next = self.threads.len() + 1;
        *self.threads.entry(id).or_insert(next)
    }

    pub fn begin(&mut self, thread: ThreadNumber, call: Call, mut site: Site) {
        let Call { number, request, fit, .. } = call;
        let given = call.given.map(Block::address);
        let before = given.and_then(|given| self.picture.holder(given));
        let choices = fit.and(request).and_then(|_| self.choices()).unwrap_or_default();
        let damage = self.damage.take();
        let facts = Facts { damage, request, fit, choices, given, before, ..Facts::default() };
        if thread != 1 {
            site.add(&format!("thread {thread}"));
        }
        let heading = format!("#{number} {}", spell(call));
        self.open = Some(Open { thread, number, heading, site, facts, steps: Vec::new() });
        self.latest = Some(number);
    }

    /// The chunks in the tree, if there is one arena and they are few.
    fn choices(&self) -> Option<Vec<Span>> {
        let mut choices = Vec::new();
        for (index, piece) in self.picture.pieces().enumerate() {
            match piece.state {
                _ if index == MAX_SEARCHED => return None,
                State::Arena { number: 1.., .. } => return None,
                State::Free(Place::Tree) => choices.push(piece.span),
                _ => {}
            }
        }
        (choices.len() <= MAX_CHOICES).then_some(choices)
    }

    pub fn step(&mut self, thread: ThreadNumber, step: Step) {
        // The child of a fork may take steps before its heap has been retold.
        if self.latest.is_none() {
            return;
        }
        let open = self.open.as_mut().filter(|open| open.thread == thread);
        self.picture.follow(step, Actor { thread, call: open.as_ref().map(|open| open.number) });
        match (open, self.strays.iter_mut().find(|(other, _)| *other == thread)) {
            (Some(Open { steps, .. }), _) | (None, Some((_, steps))) => steps.push(step),
            (None, None) => self.strays.push((thread, vec![step])),
        }
    }

    /// The passage for the call that returns `result`.
    pub fn end(&mut self, result: Option<Block>) -> Option<Passage> {
        let Open { number, mut heading, site, mut facts, steps, .. } = self.open.take()?;
        let result = result.map(Block::address);
        if let Some(request) = facts.request {
            if let Some(block) = result {
                self.picture.hand_out(block, request, number);
                facts.after = self.picture.holder(block);
                let region = self.picture.covering(Layer::Region, block);
                facts.is_mapped = region.is_some_and(|region| region.state == State::Mapping);
            }
            heading += &result.map_or(" = NULL".into(), |block| format!(" = {block}"));
        }
        let marked = steps.iter().filter_map(|step| match step {
            Step::PrevInuse { chunk, .. } => Some(chunk.0),
            _ => None,
        });
        let block = result.or(facts.given);
        Some(Passage {
            heading,
            site,
            lines: words::tell(&facts, &steps),
            block: block.map(|block| block.0),
            marked: marked.collect(),
            strip: result.iter().chain(&facts.given).find_map(|&block| strip(&self.picture, block)),
        })
    }

    /// The passage for a call that will never return.
    pub fn break_off(&mut self) -> Option<Passage> {
        let Open { heading, site, facts, .. } = self.open.take()?;
        let (lines, block) = (words::tell_unfinished(&facts), facts.given.map(|block| block.0));
        Some(Passage { heading, site, lines, block, ..Passage::default() })
    }

    /// The passages for what threads have done outside any call.
    pub fn take_strays(&mut self) -> Vec<Passage> {
        let passage = |(thread, steps): (ThreadNumber, Vec<Step>)| Passage {
            heading: format!("thread {thread} ends, or asks for the heap's figures"),
            lines: words::tell(&Facts::default(), &steps),
            ..Passage::default()
        };
        self.strays.drain(..).map(passage).filter(|passage| !passage.lines.is_empty()).collect()
    }
}

/// A call, nearly as the program wrote it.
fn spell(Call { function, given, request, align, .. }: Call) -> String {
    let arguments = match (given.map(Block::address), request) {
        (Some(given), None) if function == "realloc" => format!("{given}, 0"),
        (Some(given), None) => given.to_string(),
        (Some(given), Some(size)) => format!("{given}, {size}"),
        (None, Some(size)) if function == "realloc" => format!("NULL, {size}"),
        (None, Some(size)) if align != ALIGN => format!("{size} bytes, aligned to {align}"),
        (None, Some(size)) if function == "calloc" => format!("{size} bytes"),
        (None, Some(size)) => size.to_string(),
        (None, None) => "…".into(),
    };
    format!("{function}({arguments})")
}
