//! One process's calls on one fresh heap.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use clearheap_alloc::Fit;
use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::heap::{self, Tcache};
use clearheap_alloc::setting::Setting;

use super::Error;
use super::meter::Meter;
use super::sandbox::Sandbox;
use super::timeline::Timeline;
use crate::trace::Fault;
use crate::trace::{Allocation, BlockTable, Event, Process, Trace};

type Heap = heap::Heap<Sandbox, Meter>;

/// What a run has measured. Sizes are in bytes.
#[derive(Default)]
pub struct Outcome {
    pub fit: Option<Fit>,
    pub calls: u64,
    pub allocations: u64,
    /// What the program has asked for, and not freed.
    pub in_use: Timeline,
    /// The footprint without the arenas' tops.
    pub extent: Timeline,
    pub peak_footprint: usize,
    pub most_holes: usize,
    pub probes: usize,
}

impl Outcome {
    /// The part of the peak extent that the program's own peak does not account for.
    pub fn fragmentation(&self) -> f64 {
        let extent = self.extent.peak();
        extent.saturating_sub(self.in_use.peak()) as f64 / extent.max(1) as f64
    }

    pub fn probes_per_allocation(&self) -> f64 {
        self.probes as f64 / self.allocations.max(1) as f64
    }
}

/// It must be the calling thread's only run. Runs at the same time need different numbers.
pub fn run(
    trace: &Trace,
    process: &Process,
    number: usize,
    fit: Option<Fit>,
    progress: impl FnMut(f64),
) -> Result<Outcome, Error> {
    let heap = Box::new(Heap::new(Sandbox::new(number)));
    let mut run = Run::new(&heap, fit);
    let read = trace.events(process, progress, |event| run.hear(event));
    run.refused.map_or(read.map_err(Error::Trace), |size| Err(Error::NoMemory(size)))?;
    Ok(run.finish())
}

/// What calls use until the trace has named a thread.
static NO_TCACHE: Tcache = Tcache::unowned();

struct Run<'heap> {
    heap: &'heap Heap,
    /// Each thread of the program has its own, and so its own arena, as when it ran.
    tcaches: HashMap<u32, &'heap Tcache>,
    tcache: &'heap Tcache,
    /// Each with the size that was asked for.
    blocks: BlockTable<(Block, usize)>,
    in_use: usize,
    /// The size of the request that the heap has failed.
    refused: Option<u64>,
    outcome: Outcome,
}

impl<'heap> Run<'heap> {
    fn new(heap: &'heap Heap, fit: Option<Fit>) -> Self {
        if let Some(fit) = fit {
            heap.set(&NO_TCACHE, Setting::Fit, fit as usize);
        }
        Self {
            heap,
            tcaches: HashMap::new(),
            tcache: &NO_TCACHE,
            blocks: BlockTable::default(),
            in_use: 0,
            refused: None,
            outcome: Outcome { fit, ..Outcome::default() },
        }
    }

    #[inline]
    fn hear(&mut self, event: Event) -> Result<(), Fault> {
        match event {
            Event::Allocated(allocation) => self.allocate(allocation)?,
            Event::Freed(number) => {
                let (block, size) = self.blocks.remove(number)?;
                self.in_use -= size;
                self.free(block);
            }
            other => {
                self.follow(other);
                return Ok(());
            }
        }
        let outcome = &mut self.outcome;
        outcome.calls += 1;
        outcome.in_use.push(self.in_use);
        Meter::read(|meter| {
            outcome.extent.push(meter.footprint.get() - meter.top.get());
            outcome.most_holes = outcome.most_holes.max(meter.holes.get());
        });
        Ok(())
    }

    /// Keeps up with the program's clock and threads.
    fn follow(&mut self, event: Event) {
        let identity = |id: u32| Address(id as usize + 1);
        match event {
            Event::Time(time) => self.heap.system().set_clock(time.0 / 1000),
            Event::Thread(id) => {
                self.tcache = match self.tcaches.entry(id) {
                    Entry::Occupied(known) => known.get(),
                    Entry::Vacant(new) => {
                        // SAFETY: the identity is not attached, and one thread makes all the calls.
                        let tcache = unsafe { self.heap.attach(identity(id), id as i32) };
                        new.insert(tcache.unwrap_or(&NO_TCACHE))
                    }
                };
            }
            Event::ThreadEnded(id) => {
                if self.tcaches.remove(&id).is_some_and(|ended| std::ptr::eq(ended, self.tcache)) {
                    self.tcache = &NO_TCACHE;
                }
                // SAFETY: no reference to its tcache is left.
                unsafe { self.heap.detach(identity(id)) };
            }
            _ => {}
        }
    }

    /// Like `free`, it takes the paths of the C function in their order.
    #[inline]
    fn allocate(&mut self, allocation: Allocation) -> Result<(), Fault> {
        let (heap, tcache, size) = (self.heap, self.tcache, allocation.size as usize);
        let align = allocation.align.map_or(ALIGN, |align| align.get() as usize).max(ALIGN);
        if !align.is_power_of_two() {
            return Err("has an alignment that is no power of two");
        }
        let block = if let Some(number) = allocation.replaces {
            let (old, old_size) = self.blocks.remove(number)?;
            self.in_use -= old_size;
            // SAFETY: the block has just left the table of those in use.
            unsafe { heap.reallocate(tcache, old, size, ALIGN) }
        } else {
            heap.allocate_cached(tcache, size, align).or_else(|| heap.allocate(tcache, size, align))
        };
        let Some(block) = block else {
            self.refused = Some(allocation.size);
            return Err("asks for more memory than there is");
        };
        self.blocks.push((block, size));
        self.in_use += size;
        self.outcome.allocations += 1;
        Ok(())
    }

    #[inline]
    fn free(&self, block: Block) {
        let Self { heap, tcache, .. } = *self;
        // SAFETY: the block has just left the table of those in use.
        unsafe {
            if !heap.free_slot(tcache, block.address()) && !heap.free_cached_chunk(tcache, block) {
                heap.free(tcache, block);
            }
        }
    }

    fn finish(self) -> Outcome {
        let (peak_footprint, probes) =
            Meter::read(|meter| (meter.peak_footprint.get(), meter.probes.get()));
        Outcome { peak_footprint, probes, ..self.outcome }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;
    use std::thread;

    use super::*;
    use crate::trace::{BlockNumber, StackId, Time};

    fn random_event(random: &mut fastrand::Rng, live: &mut Vec<BlockNumber>, next: u64) -> Event {
        let mut take = |random: &mut fastrand::Rng| {
            (!live.is_empty()).then(|| live.swap_remove(random.usize(..live.len())))
        };
        let replaces = match random.u8(..100) {
            0 => return Event::Thread(random.u32(..3)),
            1 => return Event::ThreadEnded(random.u32(..30)),
            2 => return Event::Time(Time(next * 300)),
            3..45 => match take(random) {
                Some(block) => return Event::Freed(block),
                None => None,
            },
            45..55 => take(random),
            _ => None,
        };
        let (block, bits) = (BlockNumber(next), random.u32(..20));
        let align = NonZeroU64::new(256).filter(|_| random.u8(..20) == 0);
        live.push(block);
        let size = random.u64(..1 << bits);
        Event::Allocated(Allocation {
            block,
            stack: StackId::EMPTY,
            size,
            align,
            weight: None,
            replaces,
        })
    }

    #[test]
    fn the_meter_agrees_with_the_heaps_own_figures() {
        let check = |fit| {
            let heap = Box::new(Heap::new(Sandbox::new(0)));
            let (mut run, mut live) = (Run::new(&heap, fit), Vec::new());
            let mut random = fastrand::Rng::with_seed(1);
            for round in 0..10_000 {
                run.hear(random_event(&mut random, &mut live, run.outcome.allocations)).unwrap();
                if round % 100 == 0 {
                    let heap::Figures { arenas, mapped, .. } = heap.figures();
                    let tops = heap.arena_figures().filter(|arena| arena.top > 0).count();
                    let read = |it: &Meter| [it.footprint.get(), it.top.get(), it.holes.get()];
                    let figures =
                        [arenas.footprint + mapped, arenas.top, arenas.free_chunks - tops];
                    assert_eq!(Meter::read(read), figures, "under {fit:?}");
                }
            }
            assert!(run.finish().most_holes > 100);
        };
        for fit in [None, Some(Fit::Worst)] {
            thread::spawn(move || check(fit)).join().unwrap();
        }
    }
}
