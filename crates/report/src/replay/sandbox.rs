//! The system that a replayed heap sees: real memory, a break of its own, and the trace's clock.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::{Linux, System};

/// The address space that each sandbox prefers. A tree's shape depends on addresses, so the same
/// ones give the same figures in every run. The kernel may still choose others.
const SPACE: usize = 1 << 42;
/// Keeps mappings from touching, which an arena would take for room to grow in one run only.
const GAP: usize = 2 << 20;

/// The headers of blocks up to this size touch enough of a huge page to make it pay.
const MAX_DENSE: usize = 16 << 10;

const KERNEL: Linux<false> = Linux;

/// Dropping it unmaps all that its heap still has.
pub struct Sandbox {
    /// The break starts at the bottom of the space, and mappings in its upper half.
    space: Span,
    program_break: AtomicUsize,
    /// How far into the upper half the next mapping goes.
    offset: AtomicUsize,
    millis: AtomicU64,
    /// The size that was last asked for.
    request: AtomicUsize,
    /// From the start of each run of mapped memory to its end.
    owned: Mutex<BTreeMap<Address, Address>>,
}

impl Sandbox {
    /// Sandboxes that live at the same time need different numbers.
    pub fn new(number: usize) -> Self {
        let space = Span::at(Address((number + 4) * SPACE), SPACE);
        let (offset, millis, request, owned) = Default::default();
        Self {
            space,
            program_break: AtomicUsize::new(space.start.0),
            offset,
            millis,
            request,
            owned,
        }
    }

    pub fn set_clock(&self, millis: u64) {
        self.millis.store(millis, Relaxed);
    }

    pub fn set_request(&self, size: usize) {
        self.request.store(size, Relaxed);
    }

    fn next_hint(&self, len: usize) -> Address {
        let step = len.min(SPACE).next_multiple_of(GAP) + GAP;
        self.space.start + SPACE / 2 + self.offset.fetch_add(step, Relaxed) % (SPACE / 2)
    }

    fn map_exactly(&self, memory: Span) -> bool {
        let Some(start) = self.map(memory.start, memory.len()) else { return false };
        if start != memory.start {
            // SAFETY: it was mapped just now.
            unsafe { self.unmap(Span::at(start, memory.len())) };
        }
        start == memory.start
    }

    fn pages(&self, memory: Span) -> Span {
        Span { start: memory.start, end: memory.end.align_up(self.page_size()) }
    }

    fn own(&self, memory: Span) {
        let Span { start, end } = self.pages(memory);
        self.owned.lock().expect("no holder panics").insert(start, end);
    }

    fn disown(&self, memory: Span) {
        let (memory, mut owned) =
            (self.pages(memory), self.owned.lock().expect("no holder panics"));
        while let Some((&start, &end)) = owned.range(..memory.end).next_back()
            && end > memory.start
        {
            owned.remove(&start);
            let run = Span { start, end };
            let rests = run.around(run.overlap(memory)).into_iter().filter(|rest| !rest.is_empty());
            owned.extend(rests.map(|rest| (rest.start, rest.end)));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        for (&start, &end) in self.owned.get_mut().expect("no holder panics").iter() {
            // SAFETY: only the heap that owns the sandbox has used the memory.
            unsafe { KERNEL.unmap(Span { start, end }) };
        }
    }
}

// SAFETY: all memory comes from `KERNEL`, and the pages below the break are mapped.
unsafe impl System for Sandbox {
    fn page_size(&self) -> usize {
        KERNEL.page_size()
    }

    /// The figures must not depend on the machine that replays.
    fn cpus(&self) -> usize {
        1
    }

    fn now(&self) -> u64 {
        self.millis.load(Relaxed)
    }

    /// No program runs here that could guess it.
    fn random(&self) -> usize {
        0x5eed_c1ea_4ea9_0001
    }

    fn map(&self, hint: Address, len: usize) -> Option<Address> {
        let start = KERNEL.map(if hint.0 == 0 { self.next_hint(len) } else { hint }, len)?;
        self.own(Span::at(start, len));
        Some(start)
    }

    unsafe fn unmap(&self, memory: Span) -> bool {
        // SAFETY: the caller's promise.
        unsafe { KERNEL.unmap(memory) }.then(|| self.disown(memory)).is_some()
    }

    unsafe fn remap(&self, memory: Span, len: usize) -> Option<Address> {
        // SAFETY: the caller's promise.
        let start = unsafe { KERNEL.remap(memory, len) }?;
        self.disown(memory);
        self.own(Span::at(start, len));
        Some(start)
    }

    unsafe fn purge(&self, pages: Span) -> bool {
        // SAFETY: the caller's promise.
        unsafe { KERNEL.purge(pages) }
    }

    /// The heap counts on the program to fill its blocks, but here only headers are written.
    fn advise_huge(&self, memory: Span, wanted: bool) {
        if !wanted || self.request.load(Relaxed) <= MAX_DENSE {
            KERNEL.advise_huge(memory, wanted);
        }
    }

    unsafe fn move_break(&self, bytes: isize) -> Option<Address> {
        let old = Address(self.program_break.load(Relaxed));
        let new = Address(old.0.checked_add_signed(bytes)?);
        let [from, to] = [old, new].map(|end| end.align_up(self.page_size()));
        let has_moved = from == to
            || if from < to {
                self.map_exactly(Span { start: from, end: to })
            } else {
                // SAFETY: the caller's promise.
                unsafe { self.unmap(Span { start: to, end: from }) }
            };
        has_moved.then(|| Address(self.program_break.swap(new.0, Relaxed)))
    }
}
