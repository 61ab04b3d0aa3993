//! The unsorted, small and large bins: best fit, to within a sixteenth, in bounded time.
//!
//! ```text
//!  unsorted   the last few chunks freed, which often merge again before anybody asks
//!  small      one size each: 32, 48, ... 1024
//!  large      sixteen ranges in each doubling; a bitmap finds the next bin that is not empty
//! ```
//!
//! Each bin is last in, first out, so resident chunks are met before purged ones.

#[cfg(test)]
mod tests;

use core::ops::RangeInclusive;

use super::MAX_CHUNK;
use super::hole::{FreeChunk, Request};
use crate::chunk::{ALIGN, HEADER};
use crate::fault::{Fault, Misuse};
use crate::ladder::Ladder;
use crate::list::{List, Node};
use crate::observer::{Observer, Place, Step, observe};

const RUNG_BITS: u32 = 4;
type Large = Ladder<RUNG_BITS>;

/// The smallest chunk in a large bin. Bins go by the size after the header, so that the chunk for
/// a round request is the smallest of its bin, and anything there will do.
pub(crate) const MIN_LARGE: usize = Large::LOWEST + HEADER;
const SMALL_BINS: usize = MIN_LARGE / ALIGN;
/// The last bin takes all from here up.
const LAST_FROM: usize = 2 << 30;
pub(crate) const BINS: usize = SMALL_BINS + Large::rung(LAST_FROM) + 1;

/// The chunks that a search examines in one bin. More would be a cache miss each.
const PROBES_PER_BIN: usize = 8;
/// After this many misfits an aligned search skips to the bins where any chunk fits.
const PROBES: usize = 24;
/// Sorting waits no longer than this many frees, so no single call sorts many chunks.
const MAX_UNSORTED: usize = 16;

/// The bin for chunks of `size` bytes.
#[inline]
pub(crate) fn bin_of(size: usize) -> usize {
    if size < MIN_LARGE {
        size / ALIGN
    } else {
        (SMALL_BINS + Large::rung(size - HEADER)).min(BINS - 1)
    }
}

/// Which of the sizes in its bin `size` is, and how many bits that number can have.
#[inline]
pub(crate) fn within_bin(size: usize) -> (usize, u32) {
    let body = size.wrapping_sub(HEADER);
    let bits = match body {
        ..Large::LOWEST => 0,
        Large::LOWEST..LAST_FROM => body.ilog2() - RUNG_BITS - ALIGN.ilog2(),
        _ => (MAX_CHUNK / ALIGN).ilog2() + 1,
    };
    (body / ALIGN % (1 << bits), bits)
}

/// The sizes of the chunks that share a sorted bin with one of `size` bytes.
pub fn bin_sizes(size: usize) -> RangeInclusive<usize> {
    let bin = bin_of(size);
    let least = |bin: usize| match bin.checked_sub(SMALL_BINS) {
        None => bin * ALIGN,
        Some(rung) => Large::size(rung) + HEADER,
    };
    least(bin)..=if bin == BINS - 1 { usize::MAX } else { least(bin + 1) - ALIGN }
}

/// The kind of sorted bin for chunks of `size` bytes.
#[inline]
pub(crate) fn place_of(size: usize) -> Place {
    if size < MIN_LARGE { Place::SmallBin } else { Place::LargeBin }
}

/// A bit for each sorted bin.
#[repr(transparent)]
pub(crate) struct BinSet(pub [u64; BINS.div_ceil(64)]);

impl BinSet {
    pub const fn new() -> Self {
        Self([0; _])
    }

    #[inline(always)]
    pub fn insert(&mut self, bin: usize) {
        self.0[bin / 64] |= 1 << (bin % 64);
    }

    #[inline(always)]
    pub fn remove_if(&mut self, bin: usize, condition: bool) {
        self.0[bin / 64] &= !(u64::from(condition) << (bin % 64));
    }

    /// The first bin at or after `from`.
    #[inline]
    pub fn first_from(&self, from: usize) -> Option<usize> {
        let mut word = from / 64;
        let mut bits = self.0.get(word)? & (u64::MAX << (from % 64));
        while bits == 0 {
            word += 1;
            bits = *self.0.get(word)?;
        }
        Some((word * 64 + bits.trailing_zeros() as usize).min(BINS - 1))
    }

    #[inline]
    pub fn last(&self) -> Option<usize> {
        let word = self.0.iter().rposition(|&bits| bits != 0)?;
        Some((word * 64 + self.0[word].ilog2() as usize).min(BINS - 1))
    }
}

#[repr(C)]
pub(crate) struct Bins {
    pub unsorted: List<FreeChunk>,
    /// The chunks put in `unsorted` since it was last empty.
    unsorted_puts: usize,
    /// The sorted bins that are not empty.
    pub filled: BinSet,
    pub sorted: [List<FreeChunk>; BINS],
}

impl Bins {
    pub const fn new() -> Self {
        Self {
            unsorted: List::new(),
            unsorted_puts: 0,
            filled: BinSet::new(),
            sorted: [const { List::new() }; BINS],
        }
    }

    #[inline]
    pub fn put_unsorted<O: Observer>(&mut self, chunk: FreeChunk) -> Result<(), Fault> {
        if self.unsorted_puts == MAX_UNSORTED {
            self.sort::<O>(|_| false)?;
        }
        if let Some(first) = self.unsorted.first.filter(|first| first.links().prev.get().is_some())
        {
            return Err(first.broken());
        }
        self.unsorted_puts += 1;
        self.unsorted.push_front(chunk);
        observe!(Step::Put { chunk: chunk.0.span(), to: Place::Unsorted });
        Ok(())
    }

    #[inline(always)]
    pub fn put_sorted<O: Observer>(&mut self, chunk: FreeChunk, size: usize) {
        let bin = bin_of(size);
        self.sorted[bin].push_front(chunk);
        self.filled.insert(bin);
        observe!(Step::Put { chunk: chunk.0.span(), to: place_of(size) });
    }

    #[inline(always)]
    pub fn remove<O: Observer, const HOSTED: bool>(
        &mut self,
        chunk: FreeChunk,
        size: usize,
    ) -> Result<(), Fault> {
        let took = |from| observe!(Step::Took { chunk: chunk.0.span(), from });
        // Only a list's ends need to know their list.
        if HOSTED && (self.unsorted.first == Some(chunk) || self.unsorted.last == Some(chunk)) {
            took(Place::Unsorted);
            return self.unsorted.remove(chunk);
        }
        if O::is_watching() {
            let is_unsorted = self.unsorted.iter().any(|other| other == chunk);
            took(if is_unsorted { Place::Unsorted } else { place_of(size) });
        }
        let bin = bin_of(size);
        self.sorted[bin].remove(chunk)?;
        self.filled.remove_if(bin, self.sorted[bin].is_empty());
        Ok(())
    }

    /// The best chunk for `request`, which stays in its bin.
    #[inline]
    pub fn find<O: Observer, const HOSTED: bool>(
        &mut self,
        request: Request,
    ) -> Result<Option<FreeChunk>, Fault> {
        let fits = |chunk: FreeChunk| request.fits(chunk.0.span());
        let is_exact = |chunk: FreeChunk| {
            observe!(Step::Probed(chunk.0.span()));
            chunk.0.size() == request.size && fits(chunk)
        };
        if HOSTED
            && !self.unsorted.is_empty()
            && let Some(exact) = self.sort::<O>(is_exact)?
        {
            return Ok(Some(exact));
        }
        let (mut from, mut misfits) = (bin_of(request.size), 0);
        while let Some(bin) = self.filled.first_from(from) {
            for chunk in self.sorted[bin].iter().take(PROBES_PER_BIN) {
                if bin_of(chunk.0.size()) != bin {
                    return Err(chunk.0.fault(Misuse::CorruptHeader));
                }
                observe!(Step::Probed(chunk.0.span()));
                if fits(chunk) {
                    return Ok(Some(chunk));
                }
                misfits += 1;
            }
            from = if misfits < PROBES { bin } else { bin.max(bin_of(request.sure_size())) } + 1;
        }
        Ok(None)
    }

    /// A chunk from the first sorted bin in which every one has `size` bytes. It needs no search.
    #[inline(always)]
    pub fn sure_fit(&self, size: usize) -> Option<FreeChunk> {
        let chunk = self.sorted[self.filled.first_from(bin_of(size - ALIGN) + 1)?].first;
        chunk.filter(|chunk| chunk.0.size() >= size)
    }

    /// Moves chunks from `unsorted` to their bins, oldest first, until one is `wanted`.
    fn sort<O: Observer>(
        &mut self,
        wanted: impl Fn(FreeChunk) -> bool,
    ) -> Result<Option<FreeChunk>, Fault> {
        while let Some(chunk) = self.unsorted.last {
            let size = chunk.0.size();
            if !super::is_free_size(size) {
                return Err(chunk.0.fault(Misuse::CorruptHeader));
            }
            if wanted(chunk) {
                return Ok(Some(chunk));
            }
            self.unsorted.remove(chunk)?;
            observe!(Step::Took { chunk: chunk.0.span(), from: Place::Unsorted });
            self.put_sorted::<O>(chunk, size);
        }
        self.unsorted_puts = 0;
        Ok(None)
    }
}
