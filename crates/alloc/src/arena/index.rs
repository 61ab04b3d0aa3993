//! Where an arena's free chunks wait: in the bins, or under a [`Fit`] in the tree.

use super::bins::Bins;
use super::hole::{FreeChunk, Request};
use super::tree::Tree;
use crate::address::Span;
use crate::chunk::MIN_CHUNK;
use crate::fault::Fault;
use crate::list::List;
use crate::observer::{Observer, Place, Step, observe};
use crate::setting::Fit;

/// A walk reads the first word as a tag, and finds the variant's fields after it.
#[repr(C, usize)]
pub(crate) enum Index {
    Bins(Bins),
    Tree(Tree),
}

impl Index {
    #[inline]
    pub fn bins(&self) -> Option<&Bins> {
        match self {
            Self::Bins(bins) => Some(bins),
            Self::Tree(_) => None,
        }
    }

    #[inline]
    pub fn fit(&self) -> Option<Fit> {
        match self {
            Self::Bins(_) => None,
            Self::Tree(tree) => Some(tree.fit),
        }
    }

    /// Moves all chunks to an index for `fit`.
    #[cold]
    #[inline(never)]
    pub fn rebuild<O: Observer, const HOSTED: bool>(
        &mut self,
        fit: Option<Fit>,
    ) -> Result<(), Fault> {
        let mut holes = List::new();
        while let Some(chunk) = self.find::<O, HOSTED>(Request::plain(MIN_CHUNK))? {
            self.remove::<O, HOSTED>(chunk, chunk.0.size())?;
            holes.push_front(chunk);
        }
        // Constants are copied straight into place. A thread's stack may have no room for an index.
        match fit {
            None => *self = const { Self::Bins(Bins::new()) },
            Some(_) => *self = const { Self::Tree(Tree::new(Fit::First)) },
        }
        if let (Self::Tree(tree), Some(fit)) = (&mut *self, fit) {
            tree.fit = fit;
        }
        while let Some(chunk) = holes.pop_front()? {
            self.insert::<O, HOSTED>(chunk, chunk.0.size(), Place::Unsorted)?;
        }
        Ok(())
    }

    /// The chunk for `request`, which stays here.
    #[inline(always)]
    pub fn find<O: Observer, const HOSTED: bool>(
        &mut self,
        request: Request,
    ) -> Result<Option<FreeChunk>, Fault> {
        match self {
            Self::Bins(bins) => bins.find::<O, HOSTED>(request),
            Self::Tree(tree) => tree.find::<O>(request),
        }
    }

    /// Adds a chunk of `size` bytes. Of the bins, `place` chooses the unsorted one or a sorted one.
    #[inline(always)]
    pub fn insert<O: Observer, const HOSTED: bool>(
        &mut self,
        chunk: FreeChunk,
        size: usize,
        place: Place,
    ) -> Result<(), Fault> {
        match self {
            Self::Bins(bins) if HOSTED && place == Place::Unsorted => bins.put_unsorted::<O>(chunk),
            Self::Bins(bins) => {
                bins.put_sorted::<O>(chunk, size);
                Ok(())
            }
            Self::Tree(tree) => {
                observe!(Step::Put { chunk: Span::at(chunk.0.address(), size), to: Place::Tree });
                tree.insert(chunk, size)
            }
        }
    }

    #[inline(always)]
    pub fn remove<O: Observer, const HOSTED: bool>(
        &mut self,
        chunk: FreeChunk,
        size: usize,
    ) -> Result<(), Fault> {
        match self {
            Self::Bins(bins) => bins.remove::<O, HOSTED>(chunk, size),
            Self::Tree(tree) => {
                observe!(Step::Took {
                    chunk: Span::at(chunk.0.address(), size),
                    from: Place::Tree
                });
                tree.remove(chunk, size)
            }
        }
    }
}
