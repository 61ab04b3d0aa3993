//! What the heap tells an onlooker about each step that it takes.

use crate::address::{Address, Block, Span};

/// An onlooker. `()` is none, and compiles to nothing.
pub trait Observer: 'static {
    /// Whether steps are worth any work to describe.
    #[inline(always)]
    fn is_watching() -> bool {
        true
    }

    /// Called on the acting thread, often under a lock: it must not use the heap that it watches.
    fn observe(step: Step);
}

impl Observer for () {
    #[inline(always)]
    fn is_watching() -> bool {
        false
    }

    #[inline(always)]
    fn observe(_: Step) {}
}

/// Tells `O` of a step, which is not even worked out when nobody watches.
macro_rules! observe {
    ($step:expr) => {
        if O::is_watching() {
            O::observe($step)
        }
    };
}
pub(crate) use observe;

/// Where free memory waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The thread's own cache.
    Tcache,
    /// An arena's list of small chunks that have not been merged yet.
    Fastbin,
    /// An arena's stack of chunks of a hot medium size that have not been merged yet.
    Depot,
    /// An arena's list of the chunks that were freed last.
    Unsorted,
    /// A list of chunks of one size.
    SmallBin,
    /// A list of chunks of nearly one size.
    LargeBin,
    /// The index that stands in for the bins under a [`Fit`](crate::setting::Fit).
    Tree,
    /// The chunk at an arena's end.
    Top,
    /// A slab's bitmap.
    Slab,
}

impl Place {
    /// Whether a chunk that waits here still looks in use to its neighbours.
    pub fn is_unmerged(self) -> bool {
        matches!(self, Self::Tcache | Self::Fastbin | Self::Depot)
    }
}

/// One step. Each move of a chunk or a slot is one, for `explain` draws the heap from them alone.
///
/// A [`Span`] here is a chunk, from its header to the next one's, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's line describes its fields")]
pub enum Step {
    /// A search looked at this free chunk.
    Probed(Span),
    /// A block that was waiting whole (in the tcache, a fastbin, the depot or a slab) was taken out.
    Reused { block: Block, from: Place },
    /// A block was put in the tcache, on the stack for slots or else for chunks of this size.
    Cached { block: Block, size: usize, with_slots: bool },
    /// A block was put to wait whole in a fastbin, the depot or a slab.
    Kept { block: Block, to: Place },
    /// The tcache, which holds this many of its size, did not take the block that is being freed.
    Refused { held: usize },
    /// A free chunk was taken out, to be used, merged or purged.
    Took { chunk: Span, from: Place },
    /// A free chunk was put in a bin, or became top.
    Put { chunk: Span, to: Place },
    /// A chunk in use was cut from this free one, perhaps all of it.
    Carved { chunk: Span, from: Span },
    /// A chunk began to be freed in its arena.
    Freed(Span),
    /// Two neighbours became one free chunk.
    Merged { lower: Span, upper: Span },
    /// `PREV_INUSE` changed in the chunk at this address.
    PrevInuse { chunk: Address, set: bool },
    /// The fastbins are about to be emptied and merged.
    Consolidating,
    /// An arena gained this memory, by moving the break or else by `mmap`.
    Grew { arena: u8, memory: Span, by_break: bool },
    /// An arena lost this memory.
    Shrank(Span),
    /// This chunk was carved only so that its pages can be purged, and is then freed again.
    Lent(Span),
    /// These pages were given back to the kernel, and stay mapped.
    Purged(Span),
    /// The chunk around this block got a mapping of its own.
    Mapped { block: Address, mapping: Span },
    /// A chunk's own mapping was removed.
    Unmapped(Span),
    /// A chunk's own mapping was resized.
    Remapped { old: Span, new: Span },
    /// The chunk around this block was cut into `count` slots of `size` bytes.
    SlabMade { block: Block, size: usize, count: usize },
    /// The slab in this block was empty, and is a plain chunk again.
    SlabEmptied(Block),
    /// The slab in this block was sparse, and is about to be cut into chunks around its last slots.
    SlabDissolved(Block),
    /// This chunk, just cut from another in use, stands in for a slot until it is freed or resized.
    StandsIn(Span),
}
