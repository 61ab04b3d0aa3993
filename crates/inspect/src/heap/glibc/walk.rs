//! The walk by address. A chunk is free if the next header says so, cached if a list has marked it,
//! and otherwise in use.

use super::format::{ChunkAddress, Header};
use super::lists::Lists;
use super::regions::{ArenaRegion, Shape};
use super::{Glibc, Part};
use crate::address::{Address, Span};
use crate::heap::chunk::{NON_MAIN_ARENA, PREV_INUSE};
use crate::heap::marks::Marks;
use crate::heap::{Cause, Chunk, Damage, Depth, Findings, Mallinfo, SizeWord, State, Usage};
use crate::target::{Reader, Target};

impl Glibc {
    pub(in crate::heap) fn walk(
        &self,
        target: &Target,
        depth: Depth,
        visit: impl FnMut(&Chunk),
    ) -> Findings {
        let mut findings = self.findings.clone();
        let mut marks = Marks::new(self.format.min_size());
        let mut lists = Lists { target, glibc: self, marks: &mut marks, findings: &mut findings };
        lists.follow_caches();
        if depth >= Depth::Links {
            lists.follow_bins();
        }

        let mut tcaches: Vec<_> = self.tcaches.iter().map(|tcache| tcache.block).collect();
        tcaches.sort_by(|a, b| b.cmp(a));
        let lists_are_whole = findings.is_clean();
        let mut walk = Walk {
            target,
            reader: Reader::new(target),
            visit,
            marks,
            tcaches,
            all_listed: depth >= Depth::Links && lists_are_whole,
            region: 0,
            balance: LinkBalance::default(),
            totals: Mallinfo::default(),
            findings,
        };
        for (region, part) in self.parts.iter().enumerate() {
            walk.region = region;
            walk.part(part);
        }

        let Walk { marks, mut balance, totals, mut findings, .. } = walk;
        for bin in self.arenas.iter().flat_map(|arena| &arena.bins) {
            balance.add(bin.address, [bin.forward.0.0, bin.back.0.0]);
        }
        if findings.is_clean() {
            if let Some(block) = marks.first_left() {
                let problem = format!("a list leads to {block}, which lies inside another chunk");
                findings.damage.push(Cause::Overflow.at(block - self.format.word, problem));
            } else if depth == Depth::Headers && !balance.is_even() {
                findings.damage = self.find_damage(target);
            }
        }
        findings.mallinfo = self.mallinfo(totals);
        findings
    }

    fn find_damage(&self, target: &Target) -> Vec<Damage> {
        self.walk(target, Depth::Links, (|_| ()) as fn(&Chunk)).damage
    }

    /// Completes what the walk has counted. Each arena has a top, even before it has memory.
    fn mallinfo(&self, totals: Mallinfo) -> Option<Mallinfo> {
        let arena = self.arenas.iter().map(|arena| arena.system_mem).reduce(u64::wrapping_add)?;
        let unused = self.arenas.iter().filter(|arena| arena.system_mem == 0).count() as u64;
        Some(Mallinfo { ordblks: totals.ordblks + unused, ..totals.of(arena) })
    }
}

/// Checks the bins' links without following them. If all is well, each forward link from A to B has
/// a back link from B to A, so adding a hash of the one and subtracting that of the other gives 0.
#[derive(Default)]
struct LinkBalance(u64);

impl LinkBalance {
    #[inline]
    fn add(&mut self, chunk: ChunkAddress, [forward, back]: [u64; 2]) {
        let hash = |from: u64, to: u64| {
            let product =
                u128::from(from ^ 0x9e37_79b9_7f4a_7c15) * u128::from(to ^ 0xc2b2_ae3d_27d4_eb4f);
            product as u64 ^ (product >> 64) as u64
        };
        self.0 = self.0.wrapping_add(hash(chunk.0.0, forward)).wrapping_sub(hash(back, chunk.0.0));
    }

    fn is_even(&self) -> bool {
        self.0 == 0
    }
}

struct Walk<'a, V> {
    target: &'a Target,
    reader: Reader<'a>,
    visit: V,
    marks: Marks,
    /// The blocks that hold the tcaches and are still to come, the lowest last.
    tcaches: Vec<Address>,
    /// Every list was followed to its end, so a free chunk must have a mark.
    all_listed: bool,
    region: usize,
    balance: LinkBalance,
    totals: Mallinfo,
    findings: Findings,
}

impl<V: FnMut(&Chunk)> Walk<'_, V> {
    fn part(&mut self, part: &Part) {
        match part {
            Part::Mapped(chunk) => {
                self.totals.add_mapped(chunk.mapping.len());
                let state = self.marks.take(chunk.block.start).unwrap_or(State::InUse);
                self.emit(chunk.mapping, chunk.block, chunk.word, state);
            }
            Part::Arena(region) => {
                self.fill(region.span.start.to(region.first.0), State::Bookkeeping);
                let mut next = Some(region.first);
                while let Some(chunk) = next {
                    next = self.stretch(region, chunk);
                }
            }
        }
    }

    /// Walks up to a fence, top or a broken header. Returns where the region's chunks go on.
    fn stretch(&mut self, region: &ArenaRegion, mut chunk: ChunkAddress) -> Option<ChunkAddress> {
        let format = region.format;
        let mut found = self.header(region, chunk);
        while let Some((header, Shape::Chunk)) = found {
            let next = chunk.after(header.word.size());
            let links = self.reader.words(format.block(chunk)).unwrap_or_default();
            found = self.header(region, next);
            let state = self.state(region, chunk, header.word, found);
            if state.usage() == Usage::Free {
                self.balance.add(chunk, links);
            }
            self.totals.add_chunk(state, header.word.size(), region.arena == 0);
            self.emit(
                chunk.0.to(next.0),
                format.usable(chunk, header.word.size()),
                header.word,
                state,
            );
            chunk = next;
        }
        self.end_stretch(region, chunk, found)
    }

    #[inline]
    fn header(&mut self, region: &ArenaRegion, chunk: ChunkAddress) -> Option<(Header, Shape)> {
        let header = Header::read(&mut self.reader, chunk)?;
        Some((header, region.shape(&mut self.reader, chunk, header.word)))
    }

    #[inline]
    fn state(
        &mut self,
        region: &ArenaRegion,
        chunk: ChunkAddress,
        word: SizeWord,
        next: Option<(Header, Shape)>,
    ) -> State {
        let block = region.format.block(chunk);
        let mark = self.marks.take(block);
        let used = match mark {
            Some(state) => state,
            None if self.tcaches.last().is_some_and(|&tcache| tcache <= block) => {
                self.used_or_tcache(block)
            }
            None => State::InUse,
        };
        // A broken header says nothing about the chunk before it.
        let Some((next, _)) = next.filter(|&(_, shape)| shape != Shape::Broken) else {
            return used;
        };
        if !next.follows_free()
            && used.usage() != Usage::Free
            && word.has(NON_MAIN_ARENA) == (region.arena != 0)
        {
            return used;
        }
        if next.follows_free() && next.prev_size == word.size() && word.has(PREV_INUSE) {
            match mark {
                Some(state) if state.usage() == Usage::Free => return state,
                None if !self.all_listed => return State::Free,
                _ => {}
            }
        }
        self.disagree(region, chunk, word, next, mark)
    }

    #[cold]
    fn used_or_tcache(&mut self, block: Address) -> State {
        let passed = self.tcaches.partition_point(|&tcache| tcache > block);
        if self.tcaches.drain(passed..).any(|tcache| tcache == block) {
            State::Bookkeeping
        } else {
            State::InUse
        }
    }

    /// Says how a chunk's header, the next header and the lists contradict each other.
    #[cold]
    fn disagree(
        &mut self,
        region: &ArenaRegion,
        chunk: ChunkAddress,
        word: SizeWord,
        next: Header,
        mark: Option<State>,
    ) -> State {
        let (format, size) = (region.format, word.size());
        let (block, after) = (format.block(chunk), chunk.after(size));
        let binned = mark.is_some_and(|state| state.usage() == Usage::Free);
        let (cause, at, problem) = match (next.follows_free(), mark) {
            (false, Some(state)) if binned => (
                Cause::WriteAfterFree,
                format.size_field(after),
                format!("is listed as {state}, but the next header says that it is in use"),
            ),
            (false, _) => (
                Cause::Overflow,
                format.size_field(chunk),
                format!("has the size word {word}, which lacks NON_MAIN_ARENA"),
            ),
            (true, _) if next.prev_size != size && binned => (
                Cause::WriteAfterFree,
                after.0,
                format!("has {size:#x} bytes, but the copy of its size says {:#x}", next.prev_size),
            ),
            (true, _) if next.prev_size != size => {
                let problem = format!(
                    "has {size:#x} bytes, but the next header says that a free chunk of {:#x} comes before it",
                    next.prev_size
                );
                (Cause::Overflow, format.size_field(after), problem)
            }
            (true, Some(state)) if !binned => {
                (Cause::DoubleFree, block, format!("is free, and is also listed as {state}"))
            }
            (true, None) if self.all_listed => (
                Cause::Overflow,
                format.size_field(after),
                "is free by the next header, but is in no bin".into(),
            ),
            (true, _) => (
                Cause::Overflow,
                format.size_field(chunk),
                "is free, and its header says that the chunk before it is too".into(),
            ),
        };
        self.findings.add_damage(cause.at(at, format!("the chunk {block} {problem}")));
        mark.unwrap_or(State::InUse)
    }

    #[cold]
    fn end_stretch(
        &mut self,
        region: &ArenaRegion,
        chunk: ChunkAddress,
        found: Option<(Header, Shape)>,
    ) -> Option<ChunkAddress> {
        let (format, end) = (region.format, region.span.end);
        let block = format.block(chunk);
        let Some((Header { word, .. }, shape)) = found else {
            self.findings
                .unchecked
                .push(format!("the region {} could not be read from {} on", region.span, chunk.0));
            self.fill(chunk.0.to(end), State::Unknown);
            return None;
        };
        if shape == Shape::Top || region.top == Some(chunk) {
            if shape != Shape::Top {
                let problem = format!(
                    "top has the size word {word}, but {:#x} bytes are left in its region",
                    end - chunk.0
                );
                self.findings.add_damage(Cause::Overflow.at(format.size_field(chunk), problem));
            }
            self.totals.add_chunk(State::Top, end - chunk.0, region.arena == 0);
            self.emit(chunk.0.to(end), block.to(end), word, State::Top);
            return None;
        }
        let start = |next: Option<ChunkAddress>| next.map_or(end, |next| next.0);
        if let Shape::Fence(fence_end) = shape {
            self.emit(chunk.0.to(fence_end), block.span(0), word, State::Fence);
            let next = self.resume(region, fence_end.max(block));
            self.fill(fence_end.to(start(next)), State::Foreign);
            return next;
        }
        let problem = format!("the chunk {block} has the size word {word}, which cannot be right");
        self.findings.add_damage(Cause::Overflow.at(format.size_field(chunk), problem));
        let next = self.resume(region, block);
        (self.visit)(&Chunk::broken(chunk.0.to(start(next)), block, word, self.region));
        next
    }

    fn resume(&self, region: &ArenaRegion, from: Address) -> Option<ChunkAddress> {
        self.findings.has_room().then(|| region.resume(self.target, from)).flatten()
    }

    #[inline]
    fn emit(&mut self, extent: Span, block: Span, word: SizeWord, state: State) {
        (self.visit)(&Chunk { extent, block, size_word: Some(word), state, region: self.region });
    }

    fn fill(&mut self, extent: Span, state: State) {
        Chunk::filler(extent, state, self.region).inspect(&mut self.visit);
    }
}
