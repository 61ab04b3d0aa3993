//! Blocks that are too large to share a run. Each has a mapping of its own.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::{Linux, System};

use super::run::{Origin, Run};
use super::runs::{RUNS, unmap};
use super::{Request, guard};
use crate::check::memory::units::{self, UNIT};
use crate::check::memory::{HUGE_PAGE, mix, use_huge_pages};

/// The least on each side.
pub const REDZONE: usize = 4096;

/// Where a stack is noted if its last large block was filled. A large block never gets used pages,
/// so its next ones had better get huge ones.
fn filler(origin: Origin) -> &'static AtomicU32 {
    static FILLERS: [AtomicU32; 64] = [const { AtomicU32::new(0) }; _];
    &FILLERS[mix(origin.stack.0.into()) as usize % FILLERS.len()]
}

#[cold]
pub fn note_filling(block: Span, allocated: Origin) {
    let is_filled = |eighths: usize| {
        Linux::<false>.is_resident(block.start + block.len() / 8 * eighths) == Some(true)
    };
    let stack = if is_filled(3) && is_filled(7) { allocated.stack.0 } else { 0 };
    filler(allocated).store(stack, Relaxed);
}

#[cold]
pub fn allocate(Request { size, align, family, origin, grows }: Request) -> Option<Address> {
    let lead = align.max(REDZONE);
    let spare = if grows { size / 8 } else { 0 } + REDZONE;
    let len = size.checked_add(lead)?.checked_add(spare)?;
    let is_dense = size >= HUGE_PAGE && filler(origin).load(Relaxed) == origin.stack.0;
    let memory = units::map(len, align.max(if is_dense { HUGE_PAGE } else { UNIT }))?;
    if is_dense {
        use_huge_pages(memory);
    }
    let Some(run) = RUNS.lock().take_closed(None) else {
        unmap(memory);
        return None;
    };
    let block = Span::at(memory.start + lead, size);
    run.open_large(memory, block);
    guard::admit(run.cell(0), block, 0);
    run.cell(0).admit(block, family, origin);
    Some(block.start)
}

/// Takes back the run of a block that has left the quarantine.
#[cold]
pub fn take_back(run: &'static Run) {
    unmap(run.close());
    RUNS.lock().take_back_large(run);
}
