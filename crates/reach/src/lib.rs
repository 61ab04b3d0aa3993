//! The leak scan: which blocks of a heap can still be reached, and by what kind of pointer.
//!
//! ```text
//! root ──▶ A ──▶ B      A, B   still reachable   by pointers to their first byte
//! root ┄┄▶ C ──▶ D      C, D   possibly lost     every path has a pointer into a block's middle
//!          E ──▶ F      E      definitely lost   no path from a root
//!                       F      indirectly lost   but one from a lost block
//! ```
//!
//! These are valgrind's four kinds. The scan is conservative: any word that holds the address of a
//! block counts as a pointer. It neither allocates nor recurses, so it can run inside the process
//! whose heap it scans, on any thread's stack.
#![no_std]
#![forbid(unsafe_code)]

/// A block's number, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockId(pub u32);

impl BlockId {
    /// Its place in a table of all blocks.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where in a block a word points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// At its first byte.
    Start(BlockId),
    /// At a later byte.
    Interior(BlockId),
}

/// The blocks in use, wherever their memory is.
pub trait Blocks {
    /// The block that `word` points into, if any.
    fn find(&self, word: u64) -> Option<Pointer>;

    /// Gives `visit` each aligned word of `block`. Words that point to no block may be left out.
    fn words(&self, block: BlockId, visit: impl FnMut(u64));
}

/// What the scan found out about a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// No root leads to it. Of a lost cycle, one block is of this kind.
    #[default]
    DefinitelyLost,
    /// Only lost blocks lead to it.
    IndirectlyLost {
        /// The definitely lost block that it is charged to.
        owner: BlockId,
    },
    /// Each path from a root passes through an interior pointer.
    PossiblyLost,
    /// A path of start pointers leads to it from a root.
    StillReachable,
}

/// The scan's state for one block. The caller supplies the memory for these.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// The owner of an indirectly lost block, or else one of the numbers that no block has.
    kind: u32,
    /// The next block on the stack of those still to be read. The last one names itself.
    pending: u32,
}

const MAX_BLOCKS: u32 = u32::MAX - 3;
const DEFINITELY_LOST: u32 = MAX_BLOCKS;
const POSSIBLY_LOST: u32 = MAX_BLOCKS + 1;
const STILL_REACHABLE: u32 = MAX_BLOCKS + 2;
const NOT_PENDING: u32 = MAX_BLOCKS + 3;

impl Default for Mark {
    fn default() -> Self {
        Self { kind: DEFINITELY_LOST, pending: NOT_PENDING }
    }
}

impl Mark {
    /// The block's kind, once [`Scan::finish`] has run.
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.kind {
            DEFINITELY_LOST => Kind::DefinitelyLost,
            POSSIBLY_LOST => Kind::PossiblyLost,
            STILL_REACHABLE => Kind::StillReachable,
            owner => Kind::IndirectlyLost { owner: BlockId(owner) },
        }
    }

    #[inline]
    fn set_kind(&mut self, kind: Kind) {
        self.kind = match kind {
            Kind::DefinitelyLost => DEFINITELY_LOST,
            Kind::PossiblyLost => POSSIBLY_LOST,
            Kind::StillReachable => STILL_REACHABLE,
            Kind::IndirectlyLost { owner } => owner.0,
        };
    }
}

/// A scan under way: give it every root, then finish it.
pub struct Scan<'a, B> {
    blocks: &'a B,
    marks: &'a mut [Mark],
    pending: Option<BlockId>,
}

impl<'a, B: Blocks> Scan<'a, B> {
    /// Starts a scan, with one mark for each block.
    ///
    /// # Panics
    ///
    /// If there are more marks than a [`BlockId`] can number.
    pub fn new(blocks: &'a B, marks: &'a mut [Mark]) -> Self {
        assert!(marks.len() <= MAX_BLOCKS as usize, "too many blocks");
        marks.fill(Mark::default());
        Self { blocks, marks, pending: None }
    }

    /// Takes a word from outside the heap: from a register, a stack or a global.
    pub fn root(&mut self, word: u64) {
        self.reach(word, Kind::StillReachable);
    }

    /// Follows all pointers, and leaves each block's kind in its mark.
    pub fn finish(mut self) {
        let blocks = self.blocks;
        while let Some(block) = self.pop() {
            let from = self.marks[block.index()].kind();
            blocks.words(block, |word| self.reach(word, from));
        }

        // The first round leaves blocks that lead to all other lost ones. One of these can only be
        // reached from a later one, so the second round goes backwards to find the true owners.
        let ids = (0..self.marks.len() as u32).map(BlockId);
        for block in ids.clone() {
            self.claim_from(block, |kind, lost| (kind == Kind::DefinitelyLost).then_some(lost));
        }
        for owner in ids.rev() {
            self.claim_from(owner, |kind, lost| {
                let unowned = [Kind::DefinitelyLost, Kind::IndirectlyLost { owner: lost }];
                unowned.contains(&kind).then_some(owner)
            });
        }
    }

    /// Notes a pointer that was found in a block of kind `from`. A block is read again when its
    /// kind improves, which happens at most twice.
    fn reach(&mut self, word: u64, from: Kind) {
        let (block, kind) = match self.blocks.find(word) {
            Some(Pointer::Start(block)) => (block, from),
            Some(Pointer::Interior(block)) => (block, Kind::PossiblyLost),
            None => return,
        };
        let known = self.marks[block.index()].kind();
        if known != kind && known != Kind::StillReachable {
            self.push(block, kind);
        }
    }

    /// If `first` is definitely lost, follows its pointers to each block that `new_owner` gives an
    /// owner. A block that is its own owner is lost indirectly, but not charged yet.
    fn claim_from(&mut self, first: BlockId, new_owner: impl Fn(Kind, BlockId) -> Option<BlockId>) {
        if self.marks[first.index()].kind() != Kind::DefinitelyLost {
            return;
        }
        let blocks = self.blocks;
        self.push(first, Kind::DefinitelyLost);
        while let Some(holder) = self.pop() {
            blocks.words(holder, |word| {
                if let Some(Pointer::Start(block) | Pointer::Interior(block)) = blocks.find(word)
                    && block != first
                    && let Some(owner) = new_owner(self.marks[block.index()].kind(), block)
                {
                    self.push(block, Kind::IndirectlyLost { owner });
                }
            });
        }
    }

    fn push(&mut self, block: BlockId, kind: Kind) {
        let mark = &mut self.marks[block.index()];
        mark.set_kind(kind);
        if mark.pending == NOT_PENDING {
            mark.pending = self.pending.replace(block).unwrap_or(block).0;
        }
    }

    fn pop(&mut self) -> Option<BlockId> {
        let block = self.pending?;
        let next = core::mem::replace(&mut self.marks[block.index()].pending, NOT_PENDING);
        self.pending = Some(BlockId(next)).filter(|&next| next != block);
        Some(block)
    }
}
