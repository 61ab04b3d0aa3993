//! The walk by address, with each slab opened into its slots.

use std::collections::BTreeMap;

use clearheap_alloc::chunk::{self, ALIGN, HEADER, WORD};
use clearheap_alloc::observer::Place;
use clearheap_alloc::walk::{self as own, ArenaView, ChunkState, ChunkView, SlabView};

use super::memory::CachedMemory;
use super::{Clearheap, record};
use crate::address::{Address, Span};
use crate::heap::marks::Marks;
use crate::heap::{Bin, Cause, Chunk, Depth, Findings, Heap, Mallinfo, Owner, SizeWord, State};

impl Clearheap {
    pub(in crate::heap) fn walk(
        &self,
        heap: &Heap,
        depth: Depth,
        visit: impl FnMut(&Chunk),
    ) -> Findings {
        let memory = CachedMemory::new(heap.target, &heap.regions);
        let own = own::Walk::new(&memory, self.address.into());
        let mut walk = Walk {
            heap,
            own: &own,
            visit,
            marks: Marks::new(ALIGN as u64),
            all_listed: false,
            region: 0,
            totals: Mallinfo::default(),
            findings: self.findings.clone(),
        };
        walk.follow_lists(&self.arenas, depth);
        walk.all_listed = depth >= Depth::Links && walk.findings.is_clean();
        for (index, (region, block)) in heap.regions.iter().zip(&self.mapped_blocks).enumerate() {
            walk.region = index;
            if let Some(arena) = region.arena {
                walk.chunks(&self.arenas[arena], region.span);
            } else if let Some(block) = *block {
                walk.mapped(region.span, block);
            }
        }
        if depth == Depth::Records {
            walk.check(own.verify());
        }
        let arena =
            self.arenas.iter().map(|arena| arena.footprint as u64).fold(0, u64::wrapping_add);
        Findings { mallinfo: Some(walk.totals.of(arena)), ..walk.findings }
    }
}

struct Walk<'a, V> {
    heap: &'a Heap<'a>,
    own: &'a own::Walk<'a, CachedMemory<'a>>,
    visit: V,
    marks: Marks,
    /// Every list was followed to its end, so a free chunk must have a mark.
    all_listed: bool,
    region: usize,
    totals: Mallinfo,
    findings: Findings,
}

impl<V: FnMut(&Chunk)> Walk<'_, V> {
    fn follow_lists(&mut self, arenas: &[ArenaView], depth: Depth) {
        let (own, target) = (self.own, self.heap.target);
        let (mut bins, mut results) = (BTreeMap::new(), Vec::new());
        let mut enter = |owner, kind, number: usize, block: Address, size: usize| {
            let bin = bins.entry((owner, kind, number)).or_insert_with(|| Bin::new(owner, kind));
            if let Err(damage) = self.marks.enter(bin, block, size as u64) {
                self.findings.add_damage(damage);
            }
            Ok(())
        };
        for tcache in own.tcaches() {
            results.push(tcache.and_then(|tcache| {
                own.cached(&tcache, |cached| {
                    let number = 2 * cached.size + usize::from(cached.is_slot);
                    let block = Address::from(cached.block.address());
                    // A class of chunks holds a range of sizes, and only the list of bins shows them.
                    let has_header = depth >= Depth::Links && !cached.is_slot;
                    let word = has_header.then(|| target.word(block - WORD as u64)).flatten();
                    let size =
                        word.map_or(cached.size, |word| chunk::SizeWord(word as usize).size());
                    enter(Owner::Thread(tcache.tid as u32), State::Tcache, number, block, size)
                })
            }));
        }
        for (index, arena) in arenas.iter().enumerate() {
            let enter = |place, number, chunk: clearheap_alloc::address::Span| {
                let block = (chunk.start + HEADER).into();
                enter(Owner::Arena(index), state_in(place), number, block, chunk.len())
            };
            results.push(match depth {
                Depth::Headers => own.unmerged(arena, enter),
                _ => own.binned(arena, enter),
            });
        }
        self.findings.bins.extend(bins.into_values().filter(|bin| bin.count > 0));
        for result in results {
            self.check(result);
        }
    }

    fn mapped(&mut self, mapping: Span, block: Address) {
        let size_word = self.heap.target.word(block - WORD as u64).map(SizeWord);
        self.totals.add_mapped(mapping.len());
        (self.visit)(&Chunk {
            extent: mapping,
            block: block.to(mapping.end),
            size_word,
            state: State::InUse,
            region: self.region,
        });
    }

    fn chunks(&mut self, arena: &ArenaView, region: Span) {
        let own = self.own;
        let tiled = Span::from(own::tiled(region.into()));
        self.fill(region.start.to(tiled.start), State::Bookkeeping);
        let mut at = tiled.start;
        while at < tiled.end {
            for chunk in own.chunks_from(arena, region.into(), at.into()) {
                if let Some(chunk) = self.check(chunk) {
                    self.chunk(arena, chunk);
                    at = chunk.span.end.into();
                }
            }
            let next =
                self.resume(arena, region, (at + ALIGN as u64).to(tiled.end)).unwrap_or(tiled.end);
            match self.heap.target.word(at + WORD as u64).filter(|_| at < next) {
                Some(word) => {
                    let block = at + HEADER as u64;
                    (self.visit)(&Chunk::broken(at.to(next), block, SizeWord(word), self.region));
                }
                None => self.fill(at.to(next), State::Unknown),
            }
            at = next;
        }
        self.fill(tiled.end.to(region.end), State::Fence);
    }

    /// The first place in `rest` that starts a run of sound headers.
    fn resume(&self, arena: &ArenaView, region: Span, rest: Span) -> Option<Address> {
        let runs = self.heap.target.populated(rest).take_while(|_| self.findings.has_room());
        runs.flat_map(|run| run.step_by(ALIGN as u64)).find(|&place| {
            let mut chunks = self
                .own
                .chunks_from(arena, region.into(), place.into())
                .take(Chunk::CONVINCING_RUN);
            chunks.all(|chunk| chunk.is_ok())
        })
    }

    #[inline]
    fn chunk(&mut self, arena: &ArenaView, view: ChunkView) {
        let extent = Span::from(view.span);
        let block = extent.start + HEADER as u64;
        let state = match view.state {
            ChunkState::Slab => return self.slab(extent, block),
            ChunkState::Top => State::Top,
            ChunkState::Free => self.free_state(extent, block),
            ChunkState::InUse => self.marks.take(block).unwrap_or(State::InUse),
        };
        self.totals.add_chunk(state, extent.len(), arena.number == 0);
        let block = if state == State::Top {
            block.to(extent.end)
        } else {
            block.span(view.word.usable() as u64)
        };
        (self.visit)(&Chunk {
            extent,
            block,
            size_word: Some(SizeWord(view.word.0 as u64)),
            state,
            region: self.region,
        });
    }

    /// The state of a chunk that the next header calls free.
    fn free_state(&mut self, extent: Span, block: Address) -> State {
        let mark = self.marks.take(block);
        if self.check(self.own.check_copy_of_size(extent.into())).is_none() {
            return mark.unwrap_or(State::InUse);
        }
        if mark.is_none() && self.all_listed {
            let problem = format!("the chunk {block} is free by the next header, but is in no bin");
            self.findings.add_damage(Cause::Overflow.at(extent.end + WORD as u64, problem));
            return State::InUse;
        }
        mark.unwrap_or(State::Free)
    }

    fn slab(&mut self, extent: Span, base: Address) {
        let fits =
            |slab: &SlabView| base.span((slab.slots * slab.slot_size) as u64).end <= extent.end;
        let Some(slab) = self.check(self.own.slab(base.into())).flatten().filter(fits) else {
            return self.fill(extent, State::Unknown);
        };
        self.fill(extent.start.to(base), State::Bookkeeping);
        let mut slot = base.span(0);
        for number in 0..slab.slots {
            slot = slot.end.span(slab.slot_size as u64);
            let state = if slab.is_free(number) {
                State::Free
            } else {
                self.marks.take(slot.start).unwrap_or(State::InUse)
            };
            (self.visit)(&Chunk {
                extent: slot,
                block: slot,
                size_word: None,
                state,
                region: self.region,
            });
        }
        self.totals.fordblks += (slab.free() * slab.slot_size) as u64;
        self.fill(slot.end.to(extent.end), State::Bookkeeping);
    }

    fn fill(&mut self, extent: Span, state: State) {
        Chunk::filler(extent, state, self.region).inspect(&mut self.visit);
    }

    #[inline]
    fn check<T>(&mut self, result: Result<T, own::Damage>) -> Option<T> {
        result
            .map_err(|damage| {
                record(&mut self.findings, self.heap.target, &self.heap.regions, damage)
            })
            .ok()
    }
}

fn state_in(place: Place) -> State {
    match place {
        Place::Tcache => State::Tcache,
        Place::Fastbin => State::Fastbin,
        Place::Depot => State::Depot,
        Place::Unsorted => State::Unsorted,
        Place::SmallBin => State::SmallBin,
        Place::LargeBin => State::LargeBin,
        Place::Tree => State::Tree,
        Place::Top => State::Top,
        Place::Slab => State::Free,
    }
}
