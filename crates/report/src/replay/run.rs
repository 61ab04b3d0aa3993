//! One process's calls on one fresh heap.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use clearheap_alloc::Fit;
use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::{ALIGN, WORD};
use clearheap_alloc::heap::{self, Tcache};
use clearheap_alloc::setting::Setting;

use super::Error;
use super::meter::Meter;
use super::sandbox::Sandbox;
use super::script::{Cue, Handle, Script};
use super::timeline::Timeline;
use crate::trace::{Process, Trace};

type Heap = heap::Heap<Sandbox, Meter>;

/// The cues that are played at once. They stay in the first-level cache.
const BATCH: usize = 512;
/// Calls that together take longer than a cache miss.
const LOOKAHEAD: usize = 8;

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
    let (mut run, mut script, mut played) = (Run::new(&heap, fit), Script::default(), Ok(()));
    let read = trace.events(process, progress, |event| {
        script.add(event)?;
        if script.cues.len() == BATCH {
            played = run.play(&mut script);
        }
        played.as_ref().map_err(|_| "asks for more memory than there is").copied()
    });
    played?;
    read.map_err(Error::Trace)?;
    run.play(&mut script)?;
    Ok(run.finish())
}

/// What calls use until the trace has named a thread.
static NO_TCACHE: Tcache = Tcache::unowned();

struct Run<'heap> {
    heap: &'heap Heap,
    /// Each thread of the program has its own, and so its own arena, as when it ran.
    tcaches: HashMap<u32, &'heap Tcache>,
    tcache: &'heap Tcache,
    /// By their handles, each with the size that was asked for.
    blocks: Vec<Option<(Block, usize)>>,
    in_use: usize,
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
            blocks: Vec::new(),
            in_use: 0,
            outcome: Outcome { fit, ..Outcome::default() },
        }
    }

    /// Plays the script's cues, and clears them.
    fn play(&mut self, script: &mut Script) -> Result<(), Error> {
        self.blocks.resize(script.handles as usize, None);
        for (index, &cue) in script.cues.iter().enumerate() {
            self.prefetch(&script.cues[index..]);
            match cue {
                Cue::Allocate { handle, size, align, resizes } => {
                    self.allocate(handle, size, align, resizes)?;
                }
                Cue::Free(handle) => self.free(handle),
                Cue::Time(time) => self.heap.system().set_clock(time.0 / 1000),
                Cue::Thread(id) => self.switch_to(id),
                Cue::ThreadEnded(id) => self.end_thread(id),
            }
        }
        script.cues.clear();
        Ok(())
    }

    /// Starts to fetch one coming call's block from the table, and a nearer one's two headers.
    #[inline]
    fn prefetch(&self, coming: &[Cue]) {
        let entry = |ahead: usize| self.blocks.get(coming.get(ahead)?.given()?.0 as usize);
        if let Some(entry) = entry(2 * LOOKAHEAD) {
            Address::of(entry).prefetch_for_write();
        }
        if let Some(&Some((block, size))) = entry(LOOKAHEAD) {
            (block.address() - WORD).prefetch_for_write();
            (block.address() + size + WORD).prefetch_for_write();
        }
    }

    fn switch_to(&mut self, thread: u32) {
        self.tcache = match self.tcaches.entry(thread) {
            Entry::Occupied(known) => known.get(),
            Entry::Vacant(new) => {
                // SAFETY: the identity is not attached, and one thread makes all the calls.
                let tcache = unsafe { self.heap.attach(identity(thread), thread as i32) };
                new.insert(tcache.unwrap_or(&NO_TCACHE))
            }
        };
    }

    fn end_thread(&mut self, thread: u32) {
        if self.tcaches.remove(&thread).is_some_and(|ended| std::ptr::eq(ended, self.tcache)) {
            self.tcache = &NO_TCACHE;
        }
        // SAFETY: no reference to its tcache is left.
        unsafe { self.heap.detach(identity(thread)) };
    }

    /// Like `free`, it takes the paths of the C function in their order.
    #[inline]
    fn allocate(
        &mut self,
        handle: Handle,
        size: usize,
        align: usize,
        resizes: bool,
    ) -> Result<(), Error> {
        let Self { heap, tcache, .. } = *self;
        heap.system().set_request(size);
        let block = if resizes {
            // SAFETY: the block has just left the table of those in use.
            unsafe { heap.reallocate(tcache, self.take(handle), size, ALIGN) }
        } else {
            heap.allocate_cached(tcache, size, align).or_else(|| heap.allocate(tcache, size, align))
        };
        let Some(block) = block else { return Err(Error::NoMemory(size as u64)) };
        self.blocks[handle.0 as usize] = Some((block, size));
        self.in_use += size;
        self.outcome.allocations += 1;
        self.measure();
        Ok(())
    }

    #[inline]
    fn free(&mut self, handle: Handle) {
        let (heap, tcache, block) = (self.heap, self.tcache, self.take(handle));
        // SAFETY: the block has just left the table of those in use.
        unsafe {
            if !heap.free_slot(tcache, block.address()) && !heap.free_hot(tcache, block.address()) {
                heap.free(tcache, block);
            }
        }
        self.measure();
    }

    #[inline]
    fn take(&mut self, handle: Handle) -> Block {
        let (block, size) = self.blocks[handle.0 as usize].take().expect("the script knows it");
        self.in_use -= size;
        block
    }

    /// Notes how the heap stands after a call.
    #[inline(always)]
    fn measure(&mut self) {
        let (extent, holes) =
            Meter::read(|meter| (meter.footprint.get() - meter.top.get(), meter.holes.get()));
        let outcome = &mut self.outcome;
        outcome.calls += 1;
        outcome.in_use.push(self.in_use);
        outcome.extent.push(extent);
        outcome.most_holes = outcome.most_holes.max(holes);
    }

    fn finish(self) -> Outcome {
        let (peak_footprint, probes) =
            Meter::read(|meter| (meter.peak_footprint.get(), meter.probes.get()));
        Outcome { peak_footprint, probes, ..self.outcome }
    }
}

fn identity(thread: u32) -> Address {
    Address(thread as usize + 1)
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;
    use std::thread;

    use super::*;
    use crate::trace::{Allocation, BlockNumber, Event, StackId, Time};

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
            let (mut script, mut random) = (Script::default(), fastrand::Rng::with_seed(1));
            for round in 0..10_000 {
                script.add(random_event(&mut random, &mut live, run.outcome.allocations)).unwrap();
                run.play(&mut script).unwrap();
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
