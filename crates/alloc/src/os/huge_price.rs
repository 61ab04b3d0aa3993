//! What a huge page costs here and now.
//!
//! Its fault is mostly ten times as cheap as those of its small pages. But a hypervisor may take
//! free huge pages away from its guest, and a kernel may compact memory to find one, and then it is
//! several times as dear. So a growing heap times a fault of each kind, and after a dear one it
//! pauses its use of huge pages. Races only blur the figures.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::System;
use crate::address::{Address, HUGE_PAGE, Span};

/// So many small faults are timed.
const SAMPLE_PAGES: usize = 16;
/// A huge page is worth this many times its small pages, for it also spares misses of the TLB.
const WORTH: u64 = 2;
/// A pause is this many times as long as the fault, which bounds the share of time that is lost.
const PAUSE: u64 = 32;
/// A fault that seems dearer than this many times its small pages was interrupted.
const MOST: u64 = 8;

/// What has been seen of the faults, in [`System::ticks`].
#[derive(Default)]
pub struct HugePrice {
    /// Of faulting in a huge page's bytes as small pages. Zero until it is known.
    small: AtomicU64,
    pause_end: AtomicU64,
}

impl HugePrice {
    /// Nothing is known yet.
    pub const fn new() -> Self {
        Self { small: AtomicU64::new(0), pause_end: AtomicU64::new(0) }
    }

    /// Whether a huge page has lately been too dear.
    pub fn is_paused(&self, system: &impl System) -> bool {
        let end = self.pause_end.load(Relaxed);
        end != 0 && system.ticks().is_some_and(|now| now < end)
    }

    /// Whether to take small pages for now, and time them.
    pub fn prefers_small(&self, system: &impl System) -> bool {
        self.is_paused(system) || self.small.load(Relaxed) == 0 && system.ticks().is_some()
    }

    /// Times the first pages of `memory`.
    ///
    /// # Safety
    /// It is fresh, and nobody else has it yet.
    pub unsafe fn time_small(&self, system: &impl System, memory: Span) {
        let page = system.page_size();
        let pages = memory.whole(page);
        let starts = (0..SAMPLE_PAGES).map(|number| pages.start + number * page);
        if pages.len() >= SAMPLE_PAGES * page
            // SAFETY: the caller's promise.
            && let Some((took, _)) = unsafe { time_faults(system, starts) }
        {
            self.small.store(took.max(1) * (HUGE_PAGE / page / SAMPLE_PAGES) as u64, Relaxed);
        }
    }

    /// Times the huge page at `start`, and says whether a pause has begun.
    ///
    /// # Safety
    /// As for [`HugePrice::time_small`].
    pub unsafe fn time_huge(&self, system: &impl System, start: Address) -> bool {
        let small = self.small.load(Relaxed);
        // SAFETY: the caller's promise.
        let timed = unsafe { time_faults(system, [start]) };
        let dear = timed.filter(|&(took, _)| took > WORTH * small);
        dear.inspect(|&(took, now)| {
            self.pause_end.store(now + PAUSE * took.min(MOST * small), Relaxed)
        })
        .is_some()
    }
}

/// How long it takes to write a zero at each address, and when that was done.
///
/// # Safety
/// Each address may be written.
unsafe fn time_faults(
    system: &impl System,
    addresses: impl IntoIterator<Item = Address>,
) -> Option<(u64, u64)> {
    let start = system.ticks()?;
    for address in addresses {
        // SAFETY: the caller's promise.
        unsafe { address.as_ptr::<u8>().write_volatile(0) };
    }
    let end = system.ticks()?;
    Some((end.saturating_sub(start), end))
}
