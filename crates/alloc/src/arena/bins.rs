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

use super::hole::{FreeChunk, Request};
use crate::chunk::{ALIGN, HEADER};
use crate::fault::{Fault, Misuse};
use crate::ladder::Ladder;
use crate::list::{List, Node};
use crate::observer::{Observer, Place, Step, observe};

type Large = Ladder<4>;

/// The smallest chunk in a large bin. Bins go by the size after the header, so that the chunk for
/// a round request is the smallest of its bin, and anything there will do.
pub(crate) const MIN_LARGE: usize = Large::LOWEST + HEADER;
const SMALL_BINS: usize = MIN_LARGE / ALIGN;
/// The last bin takes all from 2 GiB up.
pub(crate) const BINS: usize = SMALL_BINS + Large::rung(1 << 31) + 1;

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

#[repr(C)]
pub(crate) struct Bins {
    pub unsorted: List<FreeChunk>,
    /// The chunks put in `unsorted` since it was last empty.
    unsorted_puts: usize,
    /// A bit for each bin that is not empty.
    pub filled: [u64; BINS.div_ceil(64)],
    pub sorted: [List<FreeChunk>; BINS],
}

impl Bins {
    pub const fn new() -> Self {
        Self {
            unsorted: List::new(),
            unsorted_puts: 0,
            filled: [0; _],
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
        self.filled[bin / 64] |= 1 << (bin % 64);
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
        self.filled[bin / 64] &= !(u64::from(self.sorted[bin].is_empty()) << (bin % 64));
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
        while let Some(bin) = self.first_filled(from) {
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
        let chunk = self.sorted[self.first_filled(bin_of(size - ALIGN) + 1)?].first;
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

    /// The first bin at or after `from` that is not empty.
    #[inline]
    fn first_filled(&self, from: usize) -> Option<usize> {
        let mut word = from / 64;
        let mut bits = self.filled.get(word)? & (u64::MAX << (from % 64));
        while bits == 0 {
            word += 1;
            bits = *self.filled.get(word)?;
        }
        Some((word * 64 + bits.trailing_zeros() as usize).min(BINS - 1))
    }
}
