//! Lending a free chunk out, so that its pages can be purged while the arena is unlocked.

use super::Arena;
use super::hole::{Hole, Request};
use crate::address::{HUGE_PAGE, Span};
use crate::chunk::{Chunk, MIN_CHUNK};
use crate::fault::Fault;
use crate::observer::{Observer, Step, observe};

/// A free chunk that looks in use for now.
pub(crate) struct Loan {
    chunk: Chunk,
    /// Its clean pages once `to_purge` is done.
    clean: Span,
    /// The pages below and above those that were clean already.
    pub to_purge: [Span; 2],
}

impl Loan {
    pub fn bytes(&self) -> usize {
        self.to_purge.iter().map(|pages| pages.len()).sum()
    }
}

impl<O: Observer> Arena<O> {
    /// Lends a chunk of which about `wanted` bytes can be purged, or fewer. Top comes first, as it
    /// is used last, and keeps `pad` bytes. Chunks with less than `least` to give are passed over.
    pub fn lend(&mut self, wanted: usize, least: usize, pad: usize) -> Result<Option<Loan>, Fault> {
        let mut pages = self.top.pages(self.page);
        pages.start = (pages.start + pad.min(pages.len())).align_up(self.page);
        let top_idle = pages.len() - self.top.clean.overlap(pages).len();
        let (hole, size) = if top_idle >= least.max(1) {
            (self.take_top()?, self.top.span.len() - MIN_CHUNK)
        } else if let Some(chunk) = self.idle.next(least) {
            let hole = self.take(chunk.0)?;
            pages = hole.pages(self.page);
            (hole, hole.span.len())
        } else {
            return Ok(None);
        };
        // Requests are cut from a hole's low end, so purge from the high end down.
        let was_clean = hole.clean.overlap(pages);
        let reach = (was_clean.len() + wanted.min(pages.len())).min(pages.len());
        // Purging a part of a huge page would split it for good.
        let unit = if pages.len() >= 2 * HUGE_PAGE { HUGE_PAGE } else { self.page };
        let end = pages.end.align_down(unit).max(was_clean.end);
        if end - pages.start >= reach {
            pages.end = end;
        }
        let mut start = (pages.end - reach).align_down(unit).max(pages.start);
        if !was_clean.is_empty() {
            start = start.min(was_clean.start);
        }
        let clean = Span { start, end: pages.end };
        let chunk = self.carve(hole, Request::plain(size))?;
        observe!(Step::Lent(chunk.span()));
        self.lent += chunk.size();
        self.clean += clean.len();
        Ok(Some(Loan { chunk, clean, to_purge: clean.around(was_clean) }))
    }

    /// Ends a loan.
    ///
    /// # Safety
    /// The loan is this arena's, and its pages `to_purge` now hold zeros.
    pub unsafe fn take_back(&mut self, loan: Loan) -> Result<(), Fault> {
        self.lent -= loan.chunk.size();
        self.clean = self.clean.saturating_sub(loan.clean.len());
        let span = self.check_in_use(loan.chunk)?;
        // SAFETY: the loan was the only handle on the chunk.
        unsafe { self.merge(loan.chunk, Hole { span, clean: loan.clean }) }
    }
}
