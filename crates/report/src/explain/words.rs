//! The words for a call's actions. They hold no rule of the heap's but the format of a chunk.

use std::fmt::Display;

use clearheap_alloc::Fit;
use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::chunk::{self, ALIGN, HEADER, MIN_CHUNK, WORD};
use clearheap_alloc::observer::{Place, Step};
use clearheap_text::count;
use serde::Serialize;

use super::actions::{Action, Chore, Effects, Placed, actions};
use super::labels::{bytes, number, phrase, status};
use super::picture::{Layer, Piece, State};
use super::topic::Topic;

/// A sentence, and what it is about.
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub topic: Topic,
    pub text: String,
}

/// What a call asked for and what came of it. Steps outside any call have only the default.
#[derive(Clone, Default)]
pub struct Facts {
    /// Where the heap was found damaged before the call.
    pub damage: Option<Address>,
    pub request: Option<usize>,
    pub fit: Option<Fit>,
    /// Under a fit, the free chunks before the call, unless they are too many to list.
    pub choices: Vec<Span>,
    /// The block that it was given.
    pub given: Option<Address>,
    /// What held that block before the call.
    pub before: Option<Piece>,
    /// What holds the block that it returned.
    pub after: Option<Piece>,
    /// Whether that has a mapping of its own.
    pub is_mapped: bool,
}

impl Facts {
    pub fn result(&self) -> Option<Address> {
        self.after.map(|piece| piece.address())
    }
}

/// The lines for a call that has returned, or for steps outside any.
pub fn tell(facts: &Facts, steps: &[Step]) -> Vec<Line> {
    let actions = actions(steps, facts.given, facts.result());
    let mut words = Words { facts, lines: Vec::new(), has_moved: false };
    words.given();
    words.size(&actions);
    let resizes = |action: &Action| {
        matches!(action, Action::Carved { .. } | Action::Plain(Step::Remapped { .. }))
    };
    if facts.given.is_some() && facts.given == facts.result() && !actions.iter().any(resizes) {
        words.say(Topic::InPlace, "the block has the room already, and stays as it is");
    }
    let remaps = |action: &Action| matches!(action, Action::Plain(Step::Remapped { .. }));
    if facts.given.zip(facts.result()).is_some_and(|(old, new)| old != new)
        && !actions.iter().any(remaps)
    {
        words.say(Topic::Move, "the block cannot be resized where it lies, so a new one is needed");
    }
    if actions.iter().any(|action| matches!(action, Action::Plain(Step::SlabMade { .. }))) {
        words.say(Topic::NewSlab, "is needed, for no slab has a free slot of this size");
    }
    actions.iter().for_each(|action| words.action(action));
    if facts.request.is_some() && facts.after.is_none() {
        let old = if facts.given.is_some() { ", and the old block stays in use" } else { "" };
        words.say(Topic::Fail, format!("the heap cannot get that much memory{old}"));
    }
    words.lines
}

/// The lines for a call in which the process ended.
pub fn tell_unfinished(facts: &Facts) -> Vec<Line> {
    let mut words = Words { facts, lines: Vec::new(), has_moved: false };
    words.given();
    words.say(Topic::End, "the process ends inside this call");
    words.lines
}

struct Words<'a> {
    facts: &'a Facts,
    lines: Vec<Line>,
    /// Whether the copying of a `realloc` has been told.
    has_moved: bool,
}

impl Words<'_> {
    fn say(&mut self, topic: impl Into<Topic>, text: impl Display) {
        self.lines.push(Line { topic: topic.into(), text: text.to_string() });
    }

    fn given(&mut self) {
        if let Some(at) = self.facts.damage {
            let text =
                format!("the heap has been written over at {at}; the picture lacks the rest");
            self.say(Topic::Damage, text);
        }
        let Some(given) = self.facts.given else { return };
        let Some(piece) = self.facts.before else {
            return self.say(Topic::Block, "no chunk in the picture holds this address");
        };
        let kind = if piece.layer == Layer::Slot { "slot" } else { "chunk" };
        let what = format!("a {kind} of {}", bytes(piece.span.len()));
        let since = piece.since.map(|call| format!(" since #{call}")).unwrap_or_default();
        let text = match piece.state {
            _ if piece.address() != given => {
                format!(
                    "not a block: it lies inside {what} at {}, {}",
                    piece.address(),
                    status(&piece)
                )
            }
            State::InUse { .. } => format!("{what}, in use{since}"),
            State::Free(Place::Top) => format!("not in use: it is the start of top{since}"),
            _ => format!("{what}, already {}{since}", status(&piece)),
        };
        self.say(Topic::Block, text);
    }

    fn size(&mut self, actions: &[Action]) {
        let (Some(request), Some(piece)) = (self.facts.request, self.facts.after) else { return };
        let (asked, got, needed) = (number(request), piece.span.len(), chunk::size_for(request));
        let how = match request + WORD {
            sum if sum == needed => String::new(),
            sum if sum <= MIN_CHUNK - ALIGN => ", raised to the minimum".into(),
            _ => format!(", rounded up to a multiple of {ALIGN}"),
        };
        let sum = format!("{asked} + {WORD} for the header{how}");
        let takes_all = |action: &Action| matches!(action, Action::Carved { chunk, from, .. } if chunk.end == from.end);
        let text = if piece.layer == Layer::Slot {
            format!("a hot size, often asked for: a slot of {}, with no header", bytes(got))
        } else if piece.stands_in {
            format!("a hot size: a chunk of {} stands in for a slot", bytes(got))
        } else if self.facts.is_mapped {
            format!("{asked} + {HEADER} for the header, rounded up to whole pages: {}", bytes(got))
        } else if got == needed {
            format!("{sum}: a chunk of {}", bytes(got))
        } else {
            self.say(Topic::Size, format!("{sum}: {}", bytes(needed)));
            let why = if got < needed + MIN_CHUNK && actions.iter().any(takes_all) {
                "the rest is too small to be a chunk"
            } else if self.facts.given.is_some() {
                "that leaves it room to grow"
            } else {
                "a hot size is rounded up to its class"
            };
            format!("the chunk has {}: {why}", bytes(got))
        };
        self.say(Topic::Size, text);
    }

    /// Comes before the first word on letting go of the call's block.
    fn letting_go(&mut self) {
        if self.facts.after.is_some() && !std::mem::replace(&mut self.has_moved, true) {
            self.say(
                Topic::Move,
                "the contents are copied to the new block, and the old one is freed",
            );
        }
    }

    fn action(&mut self, action: &Action) {
        match action {
            Action::Plain(step) => self.step(*step),
            Action::Carved { chunk, from, source: Some(source), effects } => {
                self.carved(*chunk, *from, *source);
                self.leftovers(*chunk, effects);
            }
            Action::Carved { chunk, source: None, effects, .. } => self.resized(*chunk, effects),
            Action::Freed { chunk, effects } => self.freed(*chunk, effects),
            Action::Grew { arena, memory, by_break, effects } => {
                self.grew(*arena, *memory, *by_break, effects);
            }
            Action::Sorted { chunks, is_search } => self.sorted(chunks, *is_search),
            Action::Chore(chore, amount) => self.chore(*chore, *amount),
        }
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Reused { from: Place::Tcache, .. } => {
                self.say(
                    Topic::Tcache,
                    "gives the block of this size that this thread cached last",
                );
            }
            Step::Reused { from: Place::Slab, .. } => self.say(Topic::Slab, "gives a free slot"),
            Step::Reused { from, .. } => self.say(from, "gives its newest chunk of this size"),
            Step::Cached { .. } => self.kept(Place::Tcache),
            Step::Kept { to, .. } => self.kept(to),
            // Under a fit there is no tcache to speak of.
            Step::Refused { .. } if self.facts.fit.is_some() => {}
            Step::Refused { held } => {
                self.letting_go();
                let text = match held {
                    0 => "does not keep this size".into(),
                    _ => format!("is full: it has {} of this size", count(held as u64, "block")),
                };
                self.say(Topic::Tcache, text);
            }
            Step::SlabMade { size, count, .. } => {
                let text =
                    format!("is made of that chunk: {} slots of {}", number(count), bytes(size));
                self.say(Topic::NewSlab, text);
            }
            Step::Mapped { mapping, .. } => {
                let text =
                    format!("so large a chunk gets a mapping of its own, at {}", mapping.start);
                self.say(Topic::Mmap, text);
            }
            Step::Unmapped(_) => {
                self.letting_go();
                self.say(Topic::Munmap, "its mapping goes straight back to the kernel");
            }
            Step::Remapped { old, new } => {
                let (from, to) = (number(old.len()), bytes(new.len()));
                let how =
                    if old.start == new.start { "in place" } else { "and moves with no copying" };
                self.say(Topic::Mremap, format!("its mapping goes from {from} to {to}, {how}"));
            }
            Step::Shrank(memory) => {
                let (size, start) = (bytes(memory.len()), memory.start);
                self.say(Topic::Shrink, format!("the arena gives up the {size} from {start} on"));
            }
            _ => {}
        }
    }

    fn kept(&mut self, place: Place) {
        self.letting_go();
        let text = match place {
            Place::Slab => "marks the slot free in its bitmap",
            Place::Tcache => "keeps it for this thread's next request of this size",
            _ => "keeps it for the next request of this size",
        };
        self.say(place, text);
        if self.facts.before.is_some_and(|piece| piece.layer == Layer::Chunk) {
            let text = "stays set in the chunk above: it still looks in use, so nothing merges";
            self.say(Topic::PrevInuse, text);
        }
    }

    fn carved(&mut self, chunk: Span, from: Span, source: Place) {
        let (size, all) = (bytes(chunk.len()), if chunk == from { "all of " } else { "" });
        let Some(fit) = self.facts.fit else {
            return match source {
                Place::Top => self.say(source, format!("gives {size}, for no bin offers a chunk")),
                _ => self.say(source, format!("gives {all}its {}", chunk_at(from))),
            };
        };
        if let [_, ..] = self.facts.choices[..] {
            let sizes = self.facts.choices.iter().map(|chunk| number(chunk.len()).to_string());
            let sizes = sizes.collect::<Vec<_>>().join(" · ");
            self.say(Topic::Tree, format!("offers, from the lowest address up: {sizes}"));
        }
        let rule = match (source, fit) {
            (Place::Top, _) => {
                return self.say(source, format!("gives {size}, for no free chunk fits"));
            }
            (_, Fit::First) => "the first that fits",
            (_, Fit::Best) => "the smallest that fits",
            (_, Fit::Worst) => "the largest",
        };
        self.say(fit, format!("takes {rule}: {all}the {}", chunk_at(from)));
    }

    fn resized(&mut self, chunk: Span, effects: &Effects) {
        let old = self.facts.before.map_or(0, |piece| piece.span.len());
        let change = format!("from {} to {}", number(old), bytes(chunk.len()));
        let text = match effects.merged.first() {
            _ if chunk.len() == old => return self.say(Topic::InPlace, "the chunk keeps its size"),
            _ if chunk.len() < old => format!("shrinks {change}"),
            Some((_, Place::Top)) => format!("grows {change}, into top"),
            _ => format!("grows {change}, into the free chunk above"),
        };
        self.say(Topic::InPlace, text);
        if chunk.len() < old {
            effects.merged.iter().for_each(|&neighbour| self.merged("the rest ", chunk, neighbour));
        }
        self.leftovers(chunk, effects);
    }

    fn leftovers(&mut self, chunk: Span, effects: &Effects) {
        for &(rest, to) in &effects.put {
            let (size, place) = (bytes(rest.len()), phrase(to));
            let text = match to {
                Place::Top => format!("the other {size} stay in top"),
                _ if rest.start < chunk.start => {
                    format!("{size} are skipped for alignment, and go to {place}")
                }
                _ => format!("the other {size} go to {place}"),
            };
            self.say(Topic::Split, text);
        }
        self.marked(effects);
    }

    fn freed(&mut self, chunk: Span, effects: &Effects) {
        self.letting_go();
        effects.merged.iter().for_each(|&neighbour| self.merged("", chunk, neighbour));
        for &(whole, to) in &effects.put {
            let text = match to {
                Place::Top => format!("now has {}", bytes(whole.len())),
                _ if whole == chunk => {
                    "gets the chunk as it is, for neither neighbour is free".into()
                }
                _ => format!("gets the merged {}", chunk_at(whole)),
            };
            self.say(to, text);
        }
        self.marked(effects);
        if effects.marked.is_empty() && effects.put.iter().any(|&(_, to)| to != Place::Top) {
            self.say(Topic::PrevInuse, "was already clear in the chunk above the merged one");
        }
    }

    fn merged(&mut self, what: &str, chunk: Span, (neighbour, place): Placed) {
        let side = if neighbour.start < chunk.start { "below" } else { "above" };
        let size = bytes(neighbour.len());
        let text = match place {
            Place::Top => format!("{what}joins top, which lies just above"),
            _ => format!(
                "{what}joins the free chunk of {size} just {side}, taken from {}",
                phrase(place)
            ),
        };
        self.say(Topic::Merge, text);
    }

    fn marked(&mut self, effects: &Effects) {
        for &(chunk, set) in &effects.marked {
            let (change, state) = if set { ("set", "in use") } else { ("cleared", "free") };
            let block = chunk + HEADER;
            let text = format!("is {change} in the chunk at {block}: the one below it is {state}");
            self.say(Topic::PrevInuse, text);
        }
    }

    fn grew(&mut self, arena: u8, memory: Span, by_break: bool, effects: &Effects) {
        let (size, Span { start, end }) = (bytes(memory.len()), memory);
        let (topic, text) = match arena {
            _ if by_break => {
                (Topic::Brk, format!("the break rises to {end}, and the arena gains {size}"))
            }
            0 => {
                (Topic::Mmap, format!("the break cannot rise, so the arena maps {size} at {start}"))
            }
            _ => (Topic::Mmap, format!("arena {arena} maps {size} at {start}")),
        };
        self.say(topic, format!("no room: {text}"));
        for &(old, to) in effects.put.iter().filter(|(_, to)| *to != Place::Top) {
            let (old, to) = (bytes(old.len()), phrase(to));
            self.say(Topic::NewTop, format!("does not adjoin the old one, whose {old} go to {to}"));
        }
    }

    fn sorted(&mut self, chunks: &[Placed], is_search: bool) {
        let text = match (chunks, is_search) {
            (&[(chunk, to)], true) => {
                format!(
                    "the unsorted chunk of {} is no exact fit, and goes to {}",
                    bytes(chunk.len()),
                    phrase(to)
                )
            }
            (_, true) => {
                format!("{} unsorted chunks are no exact fit, and go to their bins", chunks.len())
            }
            (_, false) => {
                format!(
                    "the unsorted bin passes {} on to the other bins",
                    count(chunks.len() as u64, "chunk")
                )
            }
        };
        self.say(Topic::Sort, text);
    }

    fn chore(&mut self, chore: Chore, amount: usize) {
        let some = |noun| count(amount as u64, noun);
        let (topic, text) = match chore {
            Chore::Refill => (
                Topic::Refill,
                format!("the tcache gets {} for later requests", some("more block")),
            ),
            Chore::Flush => (Topic::Flush, format!("the tcache hands back {}", some("block"))),
            Chore::Consolidate(from) => {
                let who = if from == Place::Depot { "the depot lets" } else { "the fastbins let" };
                (Topic::Consolidate, format!("{who} go of {}, to be merged", some("chunk")))
            }
            Chore::EmptySlab => {
                (Topic::EmptySlab, format!("frees {} with no slot taken", some("slab")))
            }
            Chore::Dissolve => (
                Topic::Dissolve,
                format!("cuts {} into chunks, around the slots still taken", some("sparse slab")),
            ),
            Chore::Purge => {
                (Topic::Madvise, format!("{} of free pages go back to the kernel", some("byte")))
            }
        };
        self.say(topic, text);
    }
}

/// By the address that `malloc` would return.
fn chunk_at(chunk: Span) -> String {
    format!("chunk of {} at {}", bytes(chunk.len()), chunk.start + HEADER)
}
