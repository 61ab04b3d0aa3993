//! What keeps watch over redzones and freed blocks: the shadow, or else a pattern in the bytes.

use clearheap_alloc::address::{Address, Span};
use clearheap_wire::check::Level;
use rustix::mm::{Advice, MprotectFlags, madvise, mprotect};

use super::run::{Cell, Tenant};
use crate::check::machine::{self, Shadow};
use crate::check::memory::bytes_of;
use crate::check::memory::pages::Pages;
use crate::check::memory::units::UNIT;
use crate::check::settings;

/// As a pointer it is wild, and no text has it.
const PATTERN: u8 = 0xfb;
/// How much of a redzone has the pattern.
const PATTERNED: usize = 64;
/// Of a freed block, this much at each end gets a shadow. The rest is made inaccessible.
const SHADOWED: usize = 64 << 20;

/// # Safety
/// `span` is the caller's part of the heap, and starts at a multiple of 8.
#[inline(always)]
unsafe fn forbid(shadow: Shadow, span: Span) {
    // SAFETY: the caller's promise.
    unsafe { shadow.forbid(span.start.0 as u64, span.len() as u64) }
}

/// Starts the watch over new memory, which the caller has just mapped.
pub fn watch(memory: Span) {
    if let Some(shadow) = settings::get().shadow {
        // SAFETY: the memory is the caller's.
        unsafe { forbid(shadow, memory) }
    }
}

/// Prepares for much more memory next to `memory`.
pub fn expect_dense(memory: Span) {
    if let Some(shadow) = settings::get().shadow {
        shadow.use_huge_pages(memory.start.0 as u64..memory.end.0 as u64);
    }
}

/// Starts to fetch a byte that will soon be in use, and its shadow.
#[inline(always)]
pub fn prefetch(address: Address) {
    machine::prefetch(address);
    if let Some(shadow) = settings::get().shadow {
        shadow.prefetch(address.0 as u64);
    }
}

/// Ends the watch over a large run's memory, which the caller is about to unmap.
pub fn unwatch(memory: Span) {
    if let Some(shadow) = settings::get().shadow {
        // SAFETY: the memory is the caller's, and consists of units.
        unsafe { shadow.release(memory.start.0 as u64..memory.end.0 as u64) }
    }
}

/// Opens `block` to the program, of which the first `kept` bytes are open already.
#[inline(always)]
pub fn admit(cell: Cell, block: Span, kept: usize) {
    // SAFETY: the cell is the caller's, and all that is touched lies in it.
    unsafe {
        if let Some(shadow) = settings::get().shadow {
            let mut open = block.start + kept / 8 * 8;
            if cell.run.class.is_none() && kept == 0 {
                // The shadow of new memory allows it all, and costs nothing until it is written.
                open = block.end.align_down(8);
                let near = Span { start: block.start - UNIT, end: open + 4 * UNIT };
                let around = cell.span().overlap(near).around(Span { end: open, ..block });
                around.into_iter().for_each(|redzone| forbid(shadow, redzone));
            }
            shadow.allow(open.0 as u64, (block.end - open) as u64);
        } else if settings::level() == Level::Contents {
            redzones(cell, block).into_iter().for_each(|redzone| redzone.fill(PATTERN));
        }
    }
}

/// Closes a freed block.
#[inline(always)]
pub fn dismiss(cell: Cell, block: Span) {
    if cell.run.class.is_none() {
        return dismiss_large(cell, block);
    }
    // SAFETY: the block is the caller's.
    unsafe {
        if let Some(shadow) = settings::get().shadow {
            forbid(shadow, block);
        } else if settings::level() == Level::Contents {
            block.fill(PATTERN);
        }
    }
}

/// Its pages go back to the kernel, and then read as zeros.
#[cold]
fn dismiss_large(cell: Cell, block: Span) {
    let memory = cell.span();
    let middle = Span { start: block.start + SHADOWED, end: block.end - SHADOWED }.whole(UNIT);
    let middle = if block.len() > 2 * SHADOWED { middle } else { Span::EMPTY };
    // SAFETY: the memory is the caller's, and needs no contents.
    unsafe {
        // The kernel refuses for locked pages.
        if madvise(memory.start.as_ptr(), memory.len(), Advice::LinuxDontNeed).is_err() {
            memory.fill(0);
        }
        if let Some(shadow) = settings::get().shadow {
            block.around(middle).into_iter().for_each(|end| forbid(shadow, end));
            if !middle.is_empty() {
                let _ = mprotect(middle.start.as_ptr(), middle.len(), MprotectFlags::empty());
            }
        }
    }
}

fn redzones(cell: Cell, block: Span) -> [Span; 2] {
    let near = Span { start: block.start - PATTERNED, end: block.end + PATTERNED };
    let Span { start, end } = cell.span().overlap(near);
    [Span { start, end: block.start }, Span { start: block.end, end }]
}

/// The first byte that the program has changed and should not have. Only [`Level::Contents`] asks.
pub fn first_changed(cell: Cell, tenant: &Tenant) -> Option<Address> {
    let changed = |span: Span, expected: u8| {
        // SAFETY: the span lies in the cell, outside any block in use.
        let bytes = unsafe { bytes_of(span) };
        // This loop has no early end, and so is vectorised.
        let any = bytes.iter().fold(0, |any, byte| any | byte ^ expected) != 0;
        any.then(|| bytes.iter().position(|&byte| byte != expected))?.map(|at| span.start + at)
    };
    let [before, after] = redzones(cell, tenant.span);
    match tenant.freed {
        None => changed(after, PATTERN).or_else(|| changed(before, PATTERN)),
        Some(_) if cell.run.class.is_some() => changed(tenant.span, PATTERN),
        Some(_) => {
            let mut first = None;
            Pages::open().each_touched(tenant.span, |part| first = first.or(changed(part, 0)));
            first
        }
    }
}
