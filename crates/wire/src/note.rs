//! What the probe tells `explain`. Each note travels as one [`Message::Other`].
//!
//! ```text
//! once a process:   Recalled …, perhaps Damaged
//! for each call:    Frame …, Call, Step …, Returned
//! ```

use clearheap_alloc::Fit;
use clearheap_alloc::address::{Address, Block, Span};
use clearheap_alloc::observer::{Place, Step};

use crate::{CodeAddress, Message};

const WORD: usize = size_of::<usize>();
/// Every note has this many words, and then perhaps a name.
const WORDS: usize = 6;
const MAX_NAME: usize = 32;
/// The first of the kinds of [`Message::Other`] that notes take.
const FIRST_KIND: u8 = 64;

const PLACES: [Place; 9] = {
    use Place::{Depot, Fastbin, LargeBin, Slab, SmallBin, Tcache, Top, Tree, Unsorted};
    [Tcache, Fastbin, Depot, Unsorted, SmallBin, LargeBin, Tree, Top, Slab]
};

/// The calls of each process that are told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// How many come before them.
    pub skip: u64,
    /// How many they are at most.
    pub limit: u64,
}

/// A thing that a thread tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note<'a> {
    /// A step of `Walk::retell`, with its thread's id.
    Recalled(Step, u32),
    /// The retelling ends early, at damage here.
    Damaged(Address),
    /// A frame of the coming call's stack, innermost first.
    Frame(CodeAddress),
    /// A call begins. No other thread's begins until it has returned.
    Call(Call<'a>),
    /// The heap took a step, in a call or outside any.
    Step(Step),
    /// The call returns this block, if any.
    Returned(Option<Block>),
    /// There are more calls than the limit, and no more notes.
    Stopped,
}

/// A call to the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// From 1. The child of a `fork` counts on from its parent.
    pub number: u64,
    /// The function's name.
    pub function: &'a str,
    /// The block to free or to resize.
    pub given: Option<Block>,
    /// The bytes asked for.
    pub request: Option<usize>,
    /// The alignment asked for.
    pub align: usize,
    /// The heap's policy, unless it uses its bins.
    pub fit: Option<Fit>,
}

impl<'a> Note<'a> {
    /// Gives `send` the note as a message.
    pub fn encode(&self, send: impl FnOnce(&Message)) {
        let word = |block: Option<Block>| block.map_or(0, |block| block.address().0);
        let (kind, words, name) = match *self {
            Self::Recalled(step, thread) => (0, encode_step(step, thread as usize), ""),
            Self::Frame(address) => (1, [address.0, 0, 0, 0, 0, 0], ""),
            Self::Call(Call { number, function, given, request, align, fit }) => {
                let fit = fit.map_or(usize::MAX, |fit| fit as usize);
                let (asks, size) = (request.is_some().into(), request.unwrap_or(0));
                (2, [number as usize, word(given), asks, size, align, fit], function)
            }
            Self::Step(step) => (3, encode_step(step, 0), ""),
            Self::Returned(block) => (4, [word(block), 0, 0, 0, 0, 0], ""),
            Self::Stopped => (5, [0; WORDS], ""),
            Self::Damaged(address) => (6, [address.0, 0, 0, 0, 0, 0], ""),
        };
        let mut buffer = [0; WORDS * WORD + MAX_NAME];
        let bytes = words.into_iter().flat_map(usize::to_ne_bytes).chain(name.bytes());
        let len = buffer.iter_mut().zip(bytes).map(|(place, byte)| *place = byte).count();
        send(&Message::Other { kind: FIRST_KIND + kind, bytes: &buffer[..len] });
    }

    /// The note in a message, if there is one.
    pub fn decode(message: Message<'a>) -> Option<Self> {
        let Message::Other { kind, bytes } = message else { return None };
        let (words, name) = bytes.split_at_checked(WORDS * WORD)?;
        let words: [usize; WORDS] = words.as_chunks().0.first_chunk()?.map(usize::from_ne_bytes);
        Some(match (kind.checked_sub(FIRST_KIND)?, words) {
            (0, [_, thread, ..]) => Self::Recalled(decode_step(words)?, thread as u32),
            (1, [address, ..]) => Self::Frame(CodeAddress(address)),
            (2, [number, given, asks, size, align, fit]) => Self::Call(Call {
                number: number as u64,
                function: str::from_utf8(name).ok()?,
                given: Block::at(Address(given)),
                request: (asks != 0).then_some(size),
                align,
                fit: Fit::ALL.get(fit).copied(),
            }),
            (3, _) => Self::Step(decode_step(words)?),
            (4, [block, ..]) => Self::Returned(Block::at(Address(block))),
            (5, _) => Self::Stopped,
            (6, [address, ..]) => Self::Damaged(Address(address)),
            _ => return None,
        })
    }
}

/// A step is its number, a word that the note may use, and two pairs of words.
fn encode_step(step: Step, spare: usize) -> [usize; WORDS] {
    let span = |span: Span| [span.start.0, span.end.0];
    let one = |word: usize| [word, 0];
    let none = [0, 0];
    let (number, [a, b], [c, d]) = match step {
        Step::Probed(chunk) => (0, span(chunk), none),
        Step::Reused { block, from } => (1, one(block.address().0), one(from as usize)),
        Step::Kept { block, to } => (2, one(block.address().0), one(to as usize)),
        Step::Refused { held } => (3, one(held), none),
        Step::Took { chunk, from } => (4, span(chunk), one(from as usize)),
        Step::Put { chunk, to } => (5, span(chunk), one(to as usize)),
        Step::Carved { chunk, from } => (6, span(chunk), span(from)),
        Step::Freed(chunk) => (7, span(chunk), none),
        Step::Merged { lower, upper } => (8, span(lower), span(upper)),
        Step::PrevInuse { chunk, set } => (9, one(chunk.0), one(set.into())),
        Step::Consolidating => (10, none, none),
        Step::Grew { arena, memory, by_break } => {
            (11, span(memory), [arena.into(), by_break.into()])
        }
        Step::Shrank(memory) => (12, span(memory), none),
        Step::Lent(chunk) => (13, span(chunk), none),
        Step::Purged(pages) => (14, span(pages), none),
        Step::Mapped { block, mapping } => (15, span(mapping), one(block.0)),
        Step::Unmapped(mapping) => (16, span(mapping), none),
        Step::Remapped { old, new } => (17, span(old), span(new)),
        Step::SlabMade { block, size, count } => (18, one(block.address().0), [size, count]),
        Step::SlabEmptied(block) => (19, one(block.address().0), none),
        Step::SlabDissolved(block) => (20, one(block.address().0), none),
        Step::StandsIn(chunk) => (21, span(chunk), none),
        Step::Cached { block, size, with_slots } => {
            (22, one(block.address().0), [size, with_slots.into()])
        }
    };
    [number, spare, a, b, c, d]
}

fn decode_step([number, _, a, b, c, d]: [usize; WORDS]) -> Option<Step> {
    let [first, second] =
        [(a, b), (c, d)].map(|(a, b)| Span { start: Address(a), end: Address(b) });
    let block = Block::at(first.start);
    let place = PLACES.into_iter().find(|&place| place as usize == c);
    Some(match number {
        0 => Step::Probed(first),
        1 => Step::Reused { block: block?, from: place? },
        2 => Step::Kept { block: block?, to: place? },
        3 => Step::Refused { held: a },
        4 => Step::Took { chunk: first, from: place? },
        5 => Step::Put { chunk: first, to: place? },
        6 => Step::Carved { chunk: first, from: second },
        7 => Step::Freed(first),
        8 => Step::Merged { lower: first, upper: second },
        9 => Step::PrevInuse { chunk: first.start, set: c != 0 },
        10 => Step::Consolidating,
        11 => Step::Grew { arena: c as u8, memory: first, by_break: d != 0 },
        12 => Step::Shrank(first),
        13 => Step::Lent(first),
        14 => Step::Purged(first),
        15 => Step::Mapped { block: second.start, mapping: first },
        16 => Step::Unmapped(first),
        17 => Step::Remapped { old: first, new: second },
        18 => Step::SlabMade { block: block?, size: c, count: d },
        19 => Step::SlabEmptied(block?),
        20 => Step::SlabDissolved(block?),
        21 => Step::StandsIn(first),
        22 => Step::Cached { block: block?, size: c, with_slots: d != 0 },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_is_encoded_under_the_number_that_decodes_it() {
        let steps = (0..).map_while(|number| Some((number, decode_step([number, 0, 7, 9, 1, 1])?)));
        let mut count = 0;
        for (number, step) in steps {
            assert_eq!(encode_step(step, 0)[0], number);
            let note = Note::Recalled(step, 42);
            note.encode(|&message| assert_eq!(Note::decode(message), Some(note)));
            count += 1;
        }
        assert!(count >= 23);
    }
}
