//! Chunks with a mapping of their own. No list has them, and the kernel merges their mappings with
//! any anonymous neighbours, but `mp_` says how many there are and how much they weigh.

use std::collections::VecDeque;

use clearheap_text::{Bytes, count};

use super::format::{ChunkAddress, Format};
use super::state::Parameters;
use crate::address::{Address, Span};
use crate::heap::chunk::IS_MMAPPED;
use crate::heap::{Findings, SizeWord};
use crate::target::{Backing, Target};

pub(super) struct MappedChunk {
    pub mapping: Span,
    pub word: SizeWord,
    pub block: Span,
}

/// `taken` holds the arenas' regions, sorted.
pub(super) fn find(
    target: &Target,
    format: Format,
    parameters: &Parameters,
    taken: &[Span],
    findings: &mut Findings,
) -> Vec<MappedChunk> {
    let expected = (parameters.n_mmaps, parameters.mmapped_mem);
    let (mut chunks, mut bytes) = (Vec::new(), 0);
    // Taking turns finds chunks that lie first or side by side long before a large foreign mapping
    // has been searched page by page.
    let mut stretches = anonymous_stretches(target, taken);
    while (chunks.len() as u64, bytes) != expected
        && let Some(rest) = stretches.pop_front()
    {
        let Some(page) = first_populated_page(target, rest) else { continue };
        let chunk = read(target, format, page.to(rest.end));
        let end = chunk.as_ref().map_or(page.span(target.page_size).end, |chunk| chunk.mapping.end);
        stretches.push_back(end.to(rest.end));
        bytes += chunk.as_ref().map_or(0, |chunk| chunk.mapping.len());
        chunks.extend(chunk);
    }
    if (chunks.len() as u64, bytes) != expected {
        findings.unchecked.push(format!(
            "malloc counts {} of {}, but {} of {} were found; a header may be overwritten",
            count(expected.0, "mapped chunk"),
            Bytes(expected.1),
            chunks.len(),
            Bytes(bytes),
        ));
    }
    chunks
}

/// `madvise` or `mprotect` on a part of a chunk splits its mapping, so neighbours are joined.
fn anonymous_stretches(target: &Target, taken: &[Span]) -> VecDeque<Span> {
    let anonymous =
        target.mappings.iter().filter(|m| matches!(m.backing, Backing::Anonymous { .. }));
    let mut stretches: Vec<_> = anonymous.map(|mapping| mapping.span).collect();
    stretches.dedup_by(|next, kept| {
        let touch = kept.end == next.start;
        kept.end = if touch { next.end } else { kept.end };
        touch
    });
    stretches.into_iter().flat_map(|stretch| stretch.without(taken)).collect()
}

fn first_populated_page(target: &Target, span: Span) -> Option<Address> {
    let span = span.start.align_up(target.page_size).max(span.start).to(span.end);
    // Asking about all of it would find the end of a long run anew for each page.
    let mut run =
        target.populated(span.intersection(span.start.span(1))).chain(target.populated(span));
    run.next().map(|run| run.start)
}

/// The chunk whose mapping starts `room`, if there is one.
fn read(target: &Target, format: Format, room: Span) -> Option<MappedChunk> {
    let start = room.start;
    let at = |chunk: ChunkAddress| {
        let [prev_size, word] = target.words(chunk.0)?;
        let word = SizeWord(word);
        let end = chunk.0.span(word.size()).end;
        // From 2.43 the size leaves out room for a next header, and a bit marks huge pages.
        let lent = if end.is_aligned(target.page_size) { 0 } else { format.header() };
        let block = format.block(chunk).to(end + lent / 2);
        let sound = prev_size & !1 == chunk.0 - start
            && word.0 == word.size() | IS_MMAPPED
            && !block.is_empty()
            && (end + lent).is_aligned(target.page_size);
        sound.then_some(MappedChunk { mapping: start.to(end + lent), word, block })
    };

    let first = format.first_chunk(start);
    let outer = at(first)?;
    // `memalign` leaves that header behind, and writes the true one before an aligned block.
    let least = format.block(first) + format.min_size();
    let blocks = (format.align.ilog2() + 1..outer.mapping.len().ilog2() + 1)
        .map(|bits| least.align_up(1 << bits));
    let written = |chunk: &ChunkAddress| target.populated(chunk.0.span(1)).next().is_some();
    let inner = blocks.map(|block| format.chunk(block)).filter(written).find_map(at);
    Some(inner.unwrap_or(outer)).filter(|chunk| chunk.mapping.end <= room.end)
}
