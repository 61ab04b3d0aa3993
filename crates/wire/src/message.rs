//! The messages, and their encoding as words.
//!
//! ```text
//! | small fields: 40 bits, length in words: 16, tag: 8 | time | wide fields … | stack or bytes … |
//! ```

use core::num::{NonZeroU16, NonZeroUsize};
use core::slice;

use clearheap_alloc::address::{Address, Span};

use crate::CodeAddress;

const WORD: usize = size_of::<usize>();

/// Nanoseconds of `CLOCK_MONOTONIC`. It is exact enough to order the calls of different threads,
/// but may lag by one of the reader's rounds while a process has only one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

/// One thing that a thread has to tell.
///
/// A block is announced after it is allocated and before it is freed, so the order of the
/// timestamps never has two blocks at one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// The first message of every ring, which is in it when it is handed over.
    Process {
        /// Tells apart the processes that have had one id. An `exec` starts a new one.
        birth: Timestamp,
        /// Its parent's id.
        parent: u32,
        /// The start of its arguments, each ended by a null byte.
        arguments: &'a [u8],
    },
    /// This ring's messages come from a new thread from now on. Its last new stack is empty.
    Thread {
        /// The kernel's id for it.
        id: u32,
    },
    /// Later stacks may lead into this module. Each ring announces it anew.
    Module(Module<'a>),
    /// A call returned a block.
    Allocated(Allocation<'a>),
    /// A block is about to be freed.
    Freeing(Address),
    /// A block is about to be reallocated. [`Self::Allocated`] or [`Self::Reallocated`] follows.
    Reallocating(Address),
    /// The reallocation has no block to announce.
    Reallocated {
        /// Whether it failed, and so the old block is still in use.
        kept: bool,
    },
    /// A message that only one mode knows.
    Other {
        /// Chosen by that mode.
        kind: u8,
        /// At most [`Message::MAX_BYTES`].
        bytes: &'a [u8],
    },
}

/// A block, and the call that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation<'a> {
    /// What was called.
    pub function: Function,
    /// What it returned.
    pub block: Address,
    /// The bytes asked for.
    pub size: usize,
    /// In a sample, the bytes that it stands for, unless they are its own.
    pub weight: Option<NonZeroUsize>,
    /// The stack of the call.
    pub stack: Stack<'a>,
}

/// A function that allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// `malloc`, or a plain `new`.
    Malloc,
    /// `calloc`.
    Calloc,
    /// `realloc` or `reallocarray`.
    Realloc,
    /// Any that takes an alignment, here as its logarithm to base 2.
    Aligned(u8),
}

/// A stack, in terms of the ring's earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack<'a> {
    /// The last that had this id.
    Known(MemoId),
    /// As it differs from the last new one.
    New {
        /// How many outer frames stay.
        shared: u16,
        /// The frames inside those, innermost first.
        fresh: &'a [CodeAddress],
        /// What it may be known by later.
        id: Option<MemoId>,
    },
}

/// A stack's place in a thread's memo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct MemoId(NonZeroU16);

impl MemoId {
    /// There is none for 0.
    #[inline]
    pub fn new(index: u16) -> Option<Self> {
        NonZeroU16::new(index).map(Self)
    }

    /// Its place in a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get().into()
    }
}

/// One loading of a program or a shared library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module<'a> {
    /// Its place among the process's modules, from 1.
    pub number: u32,
    /// Where it lies.
    pub span: Span,
    /// What the loader added to the addresses in the file.
    pub bias: usize,
    /// Its file.
    pub path: &'a [u8],
    /// Empty if it has none.
    pub build_id: &'a [u8],
}

const PROCESS: u8 = 1;
const THREAD: u8 = 2;
const MODULE: u8 = 3;
const ALLOCATED: u8 = 4;
const FREEING: u8 = 5;
const REALLOCATING: u8 = 6;
const REALLOCATED: u8 = 7;
const OTHER: u8 = 8;

/// An allocation's small fields are `| memo id: 16 | shared frames: 15 | WEIGHED | function: 8 |`.
const WEIGHED: usize = 1 << 8;
/// In place of the number of shared frames.
const KNOWN: u16 = 0x7fff;

impl<'a> Message<'a> {
    /// The most bytes in any one field.
    pub const MAX_BYTES: usize = 16_000;
    /// The length of the longest message.
    pub const MAX_WORDS: usize = 7 + 2 * Self::MAX_BYTES.div_ceil(WORD);

    /// Its length in words.
    #[inline(always)]
    pub fn words(&self) -> usize {
        let words_of = |bytes: &[u8]| 1 + bytes.len().min(Self::MAX_BYTES).div_ceil(WORD);
        2 + match self {
            Self::Process { arguments, .. } => 1 + words_of(arguments),
            Self::Other { bytes, .. } => words_of(bytes),
            Self::Module(module) => 3 + words_of(module.path) + words_of(module.build_id),
            Self::Allocated(Allocation { weight, stack, .. }) => {
                2 + usize::from(weight.is_some()) + stack.fresh().len()
            }
            Self::Freeing(_) | Self::Reallocating(_) => 1,
            Self::Thread { .. } | Self::Reallocated { .. } => 0,
        }
    }

    /// Gives `put` each of its words.
    #[inline(always)]
    pub fn encode(&self, time: Timestamp, mut put: impl FnMut(usize)) {
        let (tag, small) = match *self {
            Self::Process { parent, .. } => (PROCESS, parent as usize),
            Self::Thread { id } => (THREAD, id as usize),
            Self::Module(module) => (MODULE, module.number as usize),
            Self::Allocated(Allocation { function, weight, stack, .. }) => {
                let (shared, id) = match stack {
                    Stack::Known(id) => (KNOWN, id.index()),
                    Stack::New { shared, id, .. } => (shared, id.map_or(0, MemoId::index)),
                };
                let low = weight.map_or(0, |_| WEIGHED) | usize::from(function.code());
                (ALLOCATED, id << 24 | usize::from(shared) << 9 | low)
            }
            Self::Freeing(_) => (FREEING, 0),
            Self::Reallocating(_) => (REALLOCATING, 0),
            Self::Reallocated { kept } => (REALLOCATED, kept.into()),
            Self::Other { kind, .. } => (OTHER, kind.into()),
        };
        put(small << 24 | self.words() << 8 | usize::from(tag));
        put(time.0 as usize);

        match *self {
            Self::Process { birth, arguments, .. } => {
                put(birth.0 as usize);
                put_bytes(arguments, &mut put);
            }
            Self::Other { bytes, .. } => put_bytes(bytes, &mut put),
            Self::Module(Module { span, bias, path, build_id, .. }) => {
                [span.start.0, span.end.0, bias].into_iter().for_each(&mut put);
                put_bytes(path, &mut put);
                put_bytes(build_id, &mut put);
            }
            Self::Allocated(Allocation { block, size, weight, stack, .. }) => {
                put(block.0);
                put(size);
                weight.inspect(|weight| put(weight.get()));
                stack.fresh().iter().for_each(|address| put(address.0));
            }
            Self::Freeing(block) | Self::Reallocating(block) => put(block.0),
            Self::Thread { .. } | Self::Reallocated { .. } => {}
        }
    }

    /// The time of the message that starts `words`.
    #[inline]
    pub fn time(words: &[usize]) -> Option<Timestamp> {
        words.get(1).map(|&time| Timestamp(time as u64))
    }

    /// The message that starts `words`, and its length. `None` if they are no message.
    #[inline(always)]
    pub fn decode(words: &'a [usize]) -> Option<(Self, usize)> {
        let head = *words.first()?;
        let (tag, len, small) = (head as u8, usize::from((head >> 8) as u16), head >> 24);
        let message = match (tag, words.get(2..len)?) {
            (ALLOCATED, &[block, size, ref rest @ ..]) => {
                let (weight, fresh) = rest.split_at_checked(usize::from(small & WEIGHED != 0))?;
                let id = MemoId::new((small >> 24) as u16);
                Self::Allocated(Allocation {
                    function: Function::from_code(small as u8),
                    block: Address(block),
                    size,
                    weight: weight.first().copied().and_then(NonZeroUsize::new),
                    stack: match (small >> 9) as u16 & KNOWN {
                        KNOWN => Stack::Known(id?),
                        shared => Stack::New { shared, fresh: as_addresses(fresh), id },
                    },
                })
            }
            (FREEING, &[block]) => Self::Freeing(Address(block)),
            (REALLOCATING, &[block]) => Self::Reallocating(Address(block)),
            (REALLOCATED, []) => Self::Reallocated { kept: small != 0 },
            (THREAD, []) => Self::Thread { id: small as u32 },
            (PROCESS, &[birth, ref rest @ ..]) => Self::Process {
                birth: Timestamp(birth as u64),
                parent: small as u32,
                arguments: take_bytes(rest)?.0,
            },
            (MODULE, &[start, end, bias, ref rest @ ..]) => {
                let (path, rest) = take_bytes(rest)?;
                let span = Span { start: Address(start), end: Address(end) };
                let build_id = take_bytes(rest)?.0;
                Self::Module(Module { number: small as u32, span, bias, path, build_id })
            }
            (OTHER, rest) => Self::Other { kind: small as u8, bytes: take_bytes(rest)?.0 },
            _ => return None,
        };
        Some((message, len))
    }
}

impl Stack<'_> {
    #[inline(always)]
    fn fresh(&self) -> &[CodeAddress] {
        match self {
            Self::Known(_) => &[],
            Self::New { fresh, .. } => fresh,
        }
    }
}

impl Function {
    #[inline]
    fn code(self) -> u8 {
        match self {
            Self::Malloc => 0,
            Self::Calloc => 1,
            Self::Realloc => 2,
            Self::Aligned(log) => 3 + log % 64,
        }
    }

    #[inline]
    fn from_code(code: u8) -> Self {
        match code {
            0 => Self::Malloc,
            1 => Self::Calloc,
            2 => Self::Realloc,
            _ => Self::Aligned((code - 3) % 64),
        }
    }
}

pub(crate) fn put_bytes(bytes: &[u8], put: &mut impl FnMut(usize)) {
    let bytes = &bytes[..bytes.len().min(Message::MAX_BYTES)];
    put(bytes.len());
    for part in bytes.chunks(WORD) {
        let mut word = [0; WORD];
        word[..part.len()].copy_from_slice(part);
        put(usize::from_ne_bytes(word));
    }
}

pub(crate) fn take_bytes(words: &[usize]) -> Option<(&[u8], &[usize])> {
    let (&len, words) = words.split_first()?;
    let (words, rest) = words.split_at_checked(len.div_ceil(WORD))?;
    // SAFETY: `words` has at least `len` bytes.
    Some((unsafe { slice::from_raw_parts(words.as_ptr().cast(), len) }, rest))
}

#[inline]
fn as_addresses(words: &[usize]) -> &[CodeAddress] {
    // SAFETY: a `CodeAddress` is a transparent `usize`.
    unsafe { slice::from_raw_parts(words.as_ptr().cast(), words.len()) }
}
