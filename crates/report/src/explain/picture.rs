//! The heap as its steps leave it.
//!
//! The picture decides nothing: each step says which piece is now what, and it is noted down.
//!
//! ```text
//! regions   [ an arena's memory                               ]   [ a chunk's own mapping ]
//! chunks     [ in use ][ tcache ][ slab       ][ free ][ top ]     [ in use               ]
//! slots                           [][]  []                          free slots are left out
//! ```

use std::collections::{BTreeMap, BTreeSet};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::chunk::HEADER;
use clearheap_alloc::observer::{Place, Step};
use serde::Serialize;

/// The layers of the picture. The pieces of one never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Region,
    Chunk,
    Slot,
}

/// Where a piece starts.
pub type Key = (Layer, Address);

/// A thread, counted from 1 in the order in which a process's threads were first heard of.
pub type ThreadNumber = usize;

/// What a piece is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A region of an arena.
    Arena { number: u8, by_break: bool },
    /// A region that one chunk has to itself.
    Mapping,
    /// The program's. The request is known if its call was told.
    InUse { request: Option<usize> },
    /// In this thread's tcache, on the stack for slots or else for chunks of this size.
    Cached { thread: ThreadNumber, size: usize, with_slots: bool },
    /// In any other place.
    Free(Place),
    /// A chunk that is cut into slots.
    Slab(Slots),
}

const IN_USE: State = State::InUse { request: None };

/// A slab's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Slots {
    pub size: usize,
    pub count: usize,
    pub in_use: usize,
    pub cached: usize,
}

/// A region, a chunk or a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub layer: Layer,
    pub span: Span,
    pub state: State,
    /// The call that made it what it is, if that was told.
    pub since: Option<u64>,
    /// The later it changed, the higher.
    pub recency: i64,
    /// Whether it is a chunk that stands in for a slot.
    pub stands_in: bool,
}

impl Piece {
    pub fn key(&self) -> Key {
        (self.layer, self.span.start)
    }

    /// The address that names it: for a chunk, the one that `malloc` returns.
    pub fn address(&self) -> Address {
        if self.layer == Layer::Chunk { self.span.start + HEADER } else { self.span.start }
    }

    /// Whether the next chunk's `PREV_INUSE` is set.
    pub fn looks_in_use(&self) -> bool {
        !matches!(self.state, State::Free(place) if !place.is_unmerged())
    }
}

/// Who took a step.
#[derive(Clone, Copy)]
pub struct Actor {
    pub thread: ThreadNumber,
    pub call: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Picture {
    pieces: BTreeMap<Key, Piece>,
    changed: BTreeSet<Key>,
    clock: i64,
}

impl Picture {
    /// Notes a step as it is taken.
    pub fn follow(&mut self, step: Step, actor: Actor) {
        self.clock += 1;
        self.note(step, actor, self.clock);
    }

    /// Notes a step that retells the past, and so fills each bin from its front.
    pub fn recall(&mut self, step: Step, thread: ThreadNumber) {
        self.clock += 1;
        self.note(step, Actor { thread, call: None }, -self.clock);
        self.changed.clear();
    }

    /// Notes that `call` gave the program `block`, for `request` bytes.
    pub fn hand_out(&mut self, block: Address, request: usize, call: u64) {
        let state = State::InUse { request: Some(request) };
        self.restate(block, state, Some(call), self.clock);
    }

    /// The pieces that have changed since the last time of asking, and what each is now.
    pub fn take_changes(&mut self) -> Vec<(Key, Option<Piece>)> {
        let keys = std::mem::take(&mut self.changed);
        keys.into_iter().map(|key| (key, self.pieces.get(&key).copied())).collect()
    }

    /// Every piece: layer by layer, in address order.
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.values()
    }

    /// The pieces of a layer that start in `span`.
    pub fn within(&self, layer: Layer, span: Span) -> impl DoubleEndedIterator<Item = &Piece> {
        let range = (layer, span.start)..(layer, span.end.max(span.start));
        self.pieces.range(range).map(|(_, piece)| piece)
    }

    /// The piece of a layer that covers `address`.
    pub fn covering(&self, layer: Layer, address: Address) -> Option<Piece> {
        let (_, piece) = self.pieces.range((layer, Address(0))..=(layer, address)).next_back()?;
        piece.span.contains(address).then_some(*piece)
    }

    /// The slot or the chunk that holds `block`. A slot that is free counts as in its slab.
    pub fn holder(&self, block: Address) -> Option<Piece> {
        if let Some(slot) = self.covering(Layer::Slot, block) {
            return Some(slot);
        }
        let chunk = self.covering(Layer::Chunk, block)?;
        let State::Slab(slots) = chunk.state else { return Some(chunk) };
        let offset = block.0.saturating_sub(chunk.address().0) % slots.size.max(1);
        let (span, state) = (Span::at(block - offset, slots.size), State::Free(Place::Slab));
        Some(Piece { layer: Layer::Slot, span, state, since: None, ..chunk })
    }

    fn note(&mut self, step: Step, actor: Actor, recency: i64) {
        let Actor { thread, call: since } = actor;
        let piece =
            |layer, span, state| Piece { layer, span, state, since, recency, stands_in: false };
        match step {
            Step::Carved { chunk, .. } => self.paint(piece(Layer::Chunk, chunk, IN_USE)),
            Step::Put { chunk, to } => self.paint(piece(Layer::Chunk, chunk, State::Free(to))),
            Step::Reused { block, .. } => self.restate(block.address(), IN_USE, since, recency),
            Step::SlabEmptied(block) | Step::SlabDissolved(block) => {
                self.repaint_chunk(block.address(), IN_USE, since, recency);
            }
            Step::StandsIn(span) => {
                // In a dissolved slab it takes over from a slot, which may be in use or cached.
                let slot = self.covering(Layer::Slot, span.start + HEADER);
                let old = slot.unwrap_or(piece(Layer::Chunk, span, IN_USE));
                self.erase(Layer::Slot, span);
                self.paint(Piece { layer: Layer::Chunk, span, stands_in: true, ..old });
            }
            Step::Kept { block, to } => {
                self.restate(block.address(), State::Free(to), since, recency)
            }
            Step::Cached { block, size, with_slots } => {
                self.restate(
                    block.address(),
                    State::Cached { thread, size, with_slots },
                    since,
                    recency,
                );
            }
            Step::SlabMade { block, size, count } => {
                let state = State::Slab(Slots { size, count, in_use: 0, cached: 0 });
                self.repaint_chunk(block.address(), state, since, recency);
            }
            Step::Grew { arena: number, mut memory, by_break } => {
                let mut state = State::Arena { number, by_break };
                if let Some(below) = self.covering(Layer::Region, memory.start - 1)
                    && matches!(below.state, State::Arena { number: other, .. } if other == number)
                {
                    (memory.start, state) = (below.span.start, below.state);
                }
                self.paint(piece(Layer::Region, memory, state));
            }
            Step::Shrank(memory) | Step::Unmapped(memory) => self.lose(memory),
            Step::Mapped { block, mapping } => {
                let chunk = Span { start: block - HEADER, end: mapping.end };
                self.paint(piece(Layer::Region, mapping, State::Mapping));
                self.paint(piece(Layer::Chunk, chunk, IN_USE));
            }
            Step::Remapped { old, new } => {
                let offset = self.within(Layer::Chunk, old).next().map(|c| c.address() - old.start);
                self.lose(old);
                let block = new.start + offset.unwrap_or(HEADER);
                self.note(Step::Mapped { block, mapping: new }, actor, recency);
            }
            // Each of these leads to one of the steps above, or moves nothing.
            Step::Probed(_)
            | Step::Refused { .. }
            | Step::Took { .. }
            | Step::Freed(_)
            | Step::Merged { .. }
            | Step::PrevInuse { .. }
            | Step::Consolidating
            | Step::Lent(_)
            | Step::Purged(_) => {}
        }
    }

    /// Gives the slot or the chunk that holds `block` a new state.
    fn restate(&mut self, block: Address, state: State, since: Option<u64>, recency: i64) {
        let Some(old) = self.holder(block) else { return };
        if state == State::Free(Place::Slab) {
            self.erase(old.layer, old.span);
        } else {
            let stands_in = old.stands_in && state != State::Free(Place::Fastbin);
            self.paint(Piece { state, since, recency, stands_in, ..old });
        }
        if old.layer == Layer::Slot
            && let Some(slab) = self.covering(Layer::Chunk, block)
            && let State::Slab(mut slots) = slab.state
        {
            for (state, change) in [(old.state, -1), (state, 1)] {
                match state {
                    State::InUse { .. } => slots.in_use = slots.in_use.wrapping_add_signed(change),
                    State::Cached { .. } => slots.cached = slots.cached.wrapping_add_signed(change),
                    _ => {}
                }
            }
            self.paint(Piece { state: State::Slab(slots), recency, ..slab });
        }
    }

    fn repaint_chunk(&mut self, block: Address, state: State, since: Option<u64>, recency: i64) {
        if let Some(chunk) = self.covering(Layer::Chunk, block) {
            self.paint(Piece { state, since, recency, ..chunk });
        }
    }

    /// Takes away memory that is the end of a region, or all of it.
    fn lose(&mut self, memory: Span) {
        self.erase(Layer::Chunk, memory);
        self.erase(Layer::Region, memory);
        if let Some(mut region) = self.covering(Layer::Region, memory.start) {
            region.span.end = memory.start;
            self.paint(region);
        }
    }

    /// Puts `piece` in the place of all that start within it.
    fn paint(&mut self, piece: Piece) {
        self.erase(piece.layer, piece.span);
        self.pieces.insert(piece.key(), piece);
        self.changed.insert(piece.key());
    }

    fn erase(&mut self, layer: Layer, span: Span) {
        let range = (layer, span.start)..(layer, span.end.max(span.start));
        self.changed.extend(self.pieces.extract_if(range, |_, _| true).map(|(key, _)| key));
    }
}
