//! The regions of the arenas.
//!
//! ```text
//!  main:   sbrk_base | chunks | fence | foreign | chunks | top |   and, once brk has failed,
//!                    | chunks | fence |   ...   | chunks | top |   mappings that no list records
//!  other:  | heap_info | arena | chunks | fence |  <-  | heap_info | chunks | top |
//! ```

use std::collections::HashSet;

use clearheap_text::Bytes;

use super::format::{ChunkAddress, Format, Header};
use super::state::{ArenaState, Parameters, SMALLEST_PAGE};
use crate::address::{Address, Span};
use crate::heap::chunk::{NON_MAIN_ARENA, PREV_INUSE};
use crate::heap::{Cause, Chunk, Findings, SizeWord};
use crate::target::{Reader, Target};

/// A region of an arena.
#[derive(Clone, Copy)]
pub(super) struct ArenaRegion {
    pub span: Span,
    pub arena: usize,
    pub first: ChunkAddress,
    /// If it is the arena's newest, and the arena's pointer makes sense.
    pub top: Option<ChunkAddress>,
    pub format: Format,
}

/// What a header announces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Chunk,
    Top,
    /// The headers that close a stretch of chunks, and where they end.
    Fence(Address),
    Broken,
}

impl ArenaRegion {
    fn new(format: Format, arena: usize, span: Span, first: Address, top: Address) -> Self {
        let first = format.first_chunk(first);
        let fits = first.0 <= top && top.span(format.header()).end < span.end;
        let top = Some(ChunkAddress(top)).filter(|&top| fits && format.is_aligned(top));
        Self { span, arena, first, top, format }
    }

    #[inline]
    pub fn shape(&self, reader: &mut Reader, chunk: ChunkAddress, word: SizeWord) -> Shape {
        // No chunk runs over top, and a fence needs more room than its last header.
        let limit = self.top.map_or(self.span.end - self.format.header() - 1, |top| top.0);
        let flag_fits = self.arena != 0 || !word.has(NON_MAIN_ARENA);
        if self.format.is_plausible(word, chunk.0.to(limit).len()) && flag_fits {
            return Shape::Chunk;
        }
        self.rare_shape(reader, chunk, word)
    }

    #[cold]
    fn rare_shape(&self, reader: &mut Reader, chunk: ChunkAddress, word: SizeWord) -> Shape {
        let format = self.format;
        if word == SizeWord((self.span.end - chunk.0) | PREV_INUSE)
            && self.top.is_none_or(|top| top == chunk)
        {
            return Shape::Top;
        }
        // A fence is a chunk too small to use, or two, then a last header at the end of a page.
        let end = (chunk.0 + 1).align_up(SMALLEST_PAGE);
        let last = ChunkAddress((end - format.header()).align_down(format.align));
        let last_word = SizeWord(if self.arena == 0 { format.header() } else { 0 } | PREV_INUSE);
        let room = chunk.0.to(last.0).len();
        let is_fence = (format.header()..=format.min_size()).contains(&room)
            && [format.header(), room].contains(&(word.0 & !PREV_INUSE))
            && end <= self.top.map_or(self.span.end, |top| top.0)
            && (self.arena == 0 || end == self.span.end)
            && Header::read(reader, last).is_some_and(|header| header.word == last_word);
        if is_fence { Shape::Fence(end) } else { Shape::Broken }
    }

    /// Follows up to `steps` sound headers from `chunk`. Returns where it stopped, and at what.
    pub fn follow(
        &self,
        reader: &mut Reader,
        mut chunk: ChunkAddress,
        steps: usize,
    ) -> (ChunkAddress, Shape) {
        let mut size = None;
        for _ in 0..steps {
            let header =
                Header::read(reader, chunk).filter(|h| size.is_none_or(|size| h.can_follow(size)));
            let Some(header) = header else { return (chunk, Shape::Broken) };
            match self.shape(reader, chunk, header.word) {
                Shape::Chunk => chunk = chunk.after(*size.insert(header.word.size())),
                shape => return (chunk, shape),
            }
        }
        (chunk, Shape::Chunk)
    }

    /// The first header at or after `from` that starts a run of sound ones, or else top.
    pub fn resume(&self, target: &Target, from: Address) -> Option<ChunkAddress> {
        let (mut scanner, mut prober) = (Reader::new(target), Reader::new(target));
        let rest = from.to(self.top.map_or(self.span.end, |top| top.0));
        let runs =
            target.populated(rest).map(|run| self.format.first_chunk(run.start).0.to(run.end));
        let mut places = runs.flat_map(|run| run.step_by(self.format.align)).map(ChunkAddress);
        let found = places.find(|&chunk| {
            Header::read(&mut scanner, chunk).is_some_and(|header| {
                self.shape(&mut scanner, chunk, header.word) != Shape::Broken
                    && self.follow(&mut prober, chunk, Chunk::CONVINCING_RUN).1 != Shape::Broken
            })
        });
        found.or(self.top.filter(|top| top.0 >= from))
    }
}

pub(super) fn find(
    target: &Target,
    format: Format,
    arenas: &[ArenaState],
    parameters: &Parameters,
    findings: &mut Findings,
) -> Vec<ArenaRegion> {
    let mut all = Vec::new();
    for (index, arena) in arenas.iter().enumerate().filter(|(_, arena)| arena.system_mem > 0) {
        let (base, top) = (parameters.sbrk_base, arena.top.value);
        let mut regions = match index {
            0 if arena.contiguous => {
                vec![ArenaRegion::new(format, 0, base.span(arena.system_mem), base, top)]
            }
            0 => scattered(target, format, base, top),
            _ => chained(target, format, index, arena),
        };
        regions.retain(|region| region.first.0 < region.span.end && target.is_mapped(region.span));
        let found: u64 = regions.iter().map(|region| region.span.len()).sum();
        if found != arena.system_mem {
            let (has, found) = (Bytes(arena.system_mem), Bytes(found));
            findings
                .unchecked
                .push(format!("arena {index} says that it has {has}, but {found} were found"));
        } else if regions.iter().all(|region| region.top.is_none()) {
            let problem =
                format!("the top of arena {index} is at {top}, which is no place for a chunk");
            findings.damage.push(Cause::StrayWrite.at(arena.top.at, problem));
        }
        all.extend(regions);
    }
    all
}

/// Each region of an arena other than the main one is aligned to its largest size, and starts with
/// the arena, the previous region and its size.
fn chained(target: &Target, format: Format, index: usize, arena: &ArenaState) -> Vec<ArenaRegion> {
    let (address, top) = (arena.span.start, arena.top.value);
    let oldest = address.align_down(SMALLEST_PAGE);
    let read = |start: Address| {
        let [owner, previous, size] = target.words(start)?;
        (owner == address.0).then_some((start.span(size), Address(previous)))
    };
    // Huge pages change the largest size. The usual one goes first, as no data can lie there.
    let usual = if format.word == 8 { 64 << 20 } else { 1 << 20 };
    let alignments = [usual].into_iter().chain((20..=36).map(|bits| 1 << bits));
    let newest = alignments
        .filter_map(|size| read(top.align_down(size)))
        .find(|(span, _)| span.contains(top));

    let mut seen = HashSet::new();
    std::iter::successors(newest.or_else(|| read(oldest)), |&(_, previous)| read(previous))
        .take_while(|(span, _)| seen.insert(span.start))
        .map(|(span, _)| {
            let first =
                if span.start == oldest { arena.span.end } else { span.start + (address - oldest) };
            ArenaRegion::new(format, index, span, first, top)
        })
        .collect()
}

/// Looks at `sbrk_base` and at each page for chunks that lead to a fence or to top.
fn scattered(target: &Target, format: Format, base: Address, top: Address) -> Vec<ArenaRegion> {
    let mut reader = Reader::new(target);
    let top_size =
        Header::read(&mut reader, ChunkAddress(top)).map_or(0, |header| header.word.size());
    let mut try_at = |start: Address| {
        // Every region ends below the end of the address space, and at most with top.
        let end = if start <= top { top.span(top_size).end } else { Address(u64::MAX) };
        let trial = ArenaRegion::new(format, 0, start.to(end), start, top);
        let header = Header::read(&mut reader, trial.first);
        if header.is_none_or(|header| header.prev_size != 0 || header.follows_free()) {
            return Err(start);
        }
        match trial.follow(&mut reader, trial.first, usize::MAX) {
            (_, Shape::Top) => Ok(trial),
            (_, Shape::Fence(end)) => Ok(ArenaRegion::new(format, 0, start.to(end), start, top)),
            // Data that passes for one huge chunk says nothing about the pages that it would cover.
            _ if trial.follow(&mut reader, trial.first, 4).1 == Shape::Broken => Err(start),
            (stop, _) => Err(stop.0 - 1),
        }
    };

    let mut regions = Vec::from_iter(try_at(base).ok());
    let known = Vec::from_iter(regions.first().map(|region| region.span));
    let anonymous = target.mappings.iter().filter(|mapping| mapping.is_anonymous());
    let runs = anonymous
        .flat_map(|mapping| mapping.span.without(&known))
        .flat_map(|span| target.populated(span));
    let mut done = Address::NULL;
    for page in runs
        .flat_map(|run| run.start.align_up(target.page_size).to(run.end).step_by(target.page_size))
    {
        if page >= done {
            done = match try_at(page) {
                Ok(region) => {
                    regions.push(region);
                    region.span.end
                }
                Err(stop) => stop,
            };
        }
    }
    regions
}

/// The first mapping that starts with a run of sound chunks of the main arena.
pub(super) fn salvage(target: &Target, format: Format) -> Option<ArenaRegion> {
    let mut reader = Reader::new(target);
    let spans =
        target.mappings.iter().filter(|mapping| mapping.is_anonymous()).map(|mapping| mapping.span);
    let mut regions =
        spans.map(|span| ArenaRegion::new(format, 0, span, span.start, Address::NULL));
    regions.find(|region| {
        matches!(region.follow(&mut reader, region.first, 3).1, Shape::Chunk | Shape::Top)
    })
}
