//! From the steps of one call to the few things that a reader would say it did.
//!
//! What happens to the call's own block is kept in full. The chores that the heap does on the way,
//! such as emptying a tcache, are only counted.

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::chunk::HEADER;
use clearheap_alloc::observer::{Place, Step};

/// A free chunk, and the place that it came from or went to.
pub type Placed = (Span, Place);

/// Something that a call did.
#[derive(Debug)]
pub enum Action {
    /// A step that says all by itself.
    Plain(Step),
    /// A chunk was cut from `from`, which is `source` or else the block that is being resized.
    Carved { chunk: Span, from: Span, source: Option<Place>, effects: Effects },
    /// The call's block was freed in its arena.
    Freed { chunk: Span, effects: Effects },
    /// An arena grew.
    Grew { arena: u8, memory: Span, by_break: bool, effects: Effects },
    /// These chunks left the unsorted bin; perhaps because a search found them no exact fit.
    Sorted { chunks: Vec<Placed>, is_search: bool },
    /// A chore, and how many blocks it handled; for a purge, how many bytes.
    Chore(Chore, usize),
}

/// Work on blocks that the call did not ask about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Refill,
    Flush,
    Consolidate(Place),
    EmptySlab,
    Dissolve,
    Purge,
}

/// What an action did to the chunks around it.
#[derive(Debug, Default)]
pub struct Effects {
    /// The free neighbours that it swallowed.
    pub merged: Vec<Placed>,
    /// The free chunks that it left.
    pub put: Vec<Placed>,
    /// The chunks whose `PREV_INUSE` it changed, and to what.
    pub marked: Vec<(Address, bool)>,
}

/// The actions of a call that was given the block `given` and returned `result`, if any.
pub fn actions(steps: &[Step], given: Option<Address>, result: Option<Address>) -> Vec<Action> {
    let mut reader = Reader { given, result, ..Reader::default() };
    let mut steps = steps.iter().copied().peekable();
    while let Some(step) = steps.next() {
        if steps.next_if(|&next| reader.read_pair(step, next)).is_none() {
            reader.read(step);
        }
    }
    reader.actions
}

#[derive(Default)]
struct Reader {
    actions: Vec<Action>,
    /// The block that the call was given, until it has been let go.
    given: Option<Address>,
    result: Option<Address>,
    /// The free chunk that a search looked at last.
    probed: Option<Span>,
    /// The action that the next effects belong to.
    open: Option<usize>,
    /// The free chunk that was taken out last.
    taken: Option<Placed>,
    /// The neighbour that a resize swallowed, before it carves.
    swallowed: Vec<Placed>,
}

impl Reader {
    /// Reads two steps as one move, if they are.
    fn read_pair(&mut self, step: Step, next: Step) -> bool {
        match (step, next) {
            (Step::Took { chunk, from: Place::Unsorted }, Step::Put { chunk: same, to })
                if chunk == same && to != Place::Unsorted =>
            {
                self.sort((chunk, to));
            }
            (Step::Reused { block, from }, _) if let_go(next) == Some(block.address()) => {
                self.open = None;
                let chore = match (from, next) {
                    (Place::Depot, Step::Cached { .. }) => Chore::Refill,
                    (Place::Fastbin | Place::Depot, _) => Chore::Consolidate(from),
                    _ => Chore::Flush,
                };
                self.count(chore, 1);
            }
            _ => return false,
        }
        true
    }

    fn read(&mut self, step: Step) {
        let is_own = self.given.take_if(|given| let_go(step) == Some(*given)).is_some();
        match step {
            Step::Took { chunk, from } => {
                self.taken = Some((chunk, from));
                self.open.take_if(|&mut open| matches!(self.actions[open], Action::Carved { .. }));
            }
            Step::Merged { .. } => match self.open.map(|open| &mut self.actions[open]) {
                Some(Action::Freed { effects, .. }) => effects.merged.extend(self.taken.take()),
                _ => self.swallowed = Vec::from_iter(self.taken.take()),
            },
            Step::Put { chunk, to } => {
                self.swallowed.clear();
                self.affect(|effects| effects.put.push((chunk, to)));
                self.open.take_if(|&mut open| matches!(self.actions[open], Action::Freed { .. }));
            }
            Step::PrevInuse { chunk, set } => {
                self.affect(|effects| effects.marked.push((chunk, set)))
            }
            Step::Carved { chunk, from } => {
                let source = self.taken.take().filter(|taken| taken.0 == from).map(|taken| taken.1);
                let merged = std::mem::take(&mut self.swallowed);
                let effects = Effects { merged, ..Effects::default() };
                // Any other is a piece of a batch or of a dissolved slab, or on its way to a purge.
                let is_own = match source {
                    Some(_) => self.result.is_some_and(|result| chunk.contains(result)),
                    None => self.given == Some(chunk.start + HEADER) && self.given == self.result,
                };
                self.open = None;
                if is_own {
                    self.begin(Action::Carved { chunk, from, source, effects });
                }
            }
            Step::Freed(chunk) if is_own => {
                self.begin(Action::Freed { chunk, effects: Effects::default() });
            }
            Step::Freed(_) => self.open = None,
            Step::Grew { arena, memory, by_break } => {
                self.begin(Action::Grew { arena, memory, by_break, effects: Effects::default() });
            }
            // The carving was only the way to the purge.
            Step::Lent(_) => _ = self.open.take().map(|carved| self.actions.remove(carved)),
            Step::Cached { .. } if !is_own => self.count(Chore::Refill, 1),
            Step::Kept { .. } if !is_own => self.count(Chore::Flush, 1),
            Step::SlabEmptied(_) => self.count(Chore::EmptySlab, 1),
            Step::Purged(pages) => self.count(Chore::Purge, pages.len()),
            Step::SlabDissolved(_) => self.count(Chore::Dissolve, 1),
            Step::Probed(chunk) => self.probed = Some(chunk),
            Step::Consolidating | Step::StandsIn(_) => {}
            // The slot is the point of the call, and the rest of its batch an aside.
            Step::Reused { from: Place::Slab, .. } => {
                let refill =
                    self.actions.pop_if(|last| matches!(last, Action::Chore(Chore::Refill, _)));
                self.actions.push(Action::Plain(step));
                self.actions.extend(refill);
            }
            Step::Reused { .. }
            | Step::Cached { .. }
            | Step::Kept { .. }
            | Step::Refused { .. }
            | Step::Shrank(_)
            | Step::Mapped { .. }
            | Step::Unmapped(_)
            | Step::Remapped { .. }
            | Step::SlabMade { .. } => self.actions.push(Action::Plain(step)),
        }
    }

    fn begin(&mut self, action: Action) {
        self.open = Some(self.actions.len());
        self.actions.push(action);
    }

    fn affect(&mut self, change: impl FnOnce(&mut Effects)) {
        if let Some(
            Action::Carved { effects, .. }
            | Action::Freed { effects, .. }
            | Action::Grew { effects, .. },
        ) = self.open.map(|open| &mut self.actions[open])
        {
            change(effects);
        }
    }

    fn count(&mut self, chore: Chore, more: usize) {
        let earlier = self.actions.iter_mut().find_map(|action| match action {
            Action::Chore(same, count) if *same == chore => Some(count),
            _ => None,
        });
        match earlier {
            Some(count) => *count += more,
            None => self.actions.push(Action::Chore(chore, more)),
        }
    }

    fn sort(&mut self, chunk: Placed) {
        let earlier = self.actions.iter_mut().find_map(|action| match action {
            Action::Sorted { chunks, .. } => Some(chunks),
            _ => None,
        });
        match earlier {
            Some(chunks) => chunks.push(chunk),
            None => {
                let is_search = self.probed == Some(chunk.0);
                self.actions.push(Action::Sorted { chunks: vec![chunk], is_search });
            }
        }
    }
}

/// The block that a step begins to free, or puts aside.
fn let_go(step: Step) -> Option<Address> {
    match step {
        Step::Freed(chunk) => Some(chunk.start + HEADER),
        Step::Cached { block, .. } | Step::Kept { block, .. } => Some(block.address()),
        _ => None,
    }
}
