//! Plain sentences about what stands out.

use clearheap_text::{Bytes, count};

use super::Summary;
use super::holes::Pin;
use crate::heap::{Allocator, State};

/// Less than this is never worth a remark.
const LEAST: u64 = 1 << 20;
/// A process of this size is mostly its libraries, and nobody asks why.
const SMALL_PROCESS: u64 = 16 << 20;

pub(super) fn of(summary: &Summary, allocator: Allocator, pins: &[(usize, Pin)]) -> Vec<String> {
    if summary.mapped.count == 0 && summary.arenas.iter().all(|arena| arena.regions.is_empty()) {
        return vec!["The heap is empty: the program has not called malloc yet.".into()];
    }
    let total = summary.total();
    let stands_out = |bytes: u64, one_in: u64| bytes >= LEAST && bytes >= total / one_in;
    let shown = summary.resident.unwrap_or(summary.bytes);
    let mut remarks = Vec::new();

    if stands_out(summary.trimmable, 10) {
        let about = if summary.rss.is_some() { "about" } else { "at most" };
        remarks
            .push(format!("malloc_trim(0) would give back {about} {}.", Bytes(summary.trimmable)));
    }
    // clearheap gives back the pages of a hole wherever it lies.
    let is_light = |pin: &Pin| {
        allocator == Allocator::Glibc && pin.blocks > 0 && pin.bytes <= pin.hole.len() / 16
    };
    let worst = pins.iter().filter(|(_, pin)| is_light(pin)).max_by_key(|(_, pin)| pin.hole.len());
    if let Some((arena, pin)) =
        worst.filter(|(_, pin)| stands_out(pin.hole.len().min(summary.trimmable), 10))
    {
        remarks.push(pinned(*arena, pin));
    }

    let fast = summary.mallinfo.map_or(0, |mallinfo| mallinfo.fsmblks);
    if stands_out(fast, 10) {
        remarks.push(format!(
            "{} waits in fastbins, and serves no other size until a large request or a trim merges it.",
            Bytes(fast)
        ));
    }
    let stuck =
        (shown.free + fast).saturating_sub(summary.trimmable).min(summary.fragmentation.bytes);
    if stands_out(stuck, 5) {
        remarks.push(format!(
            "The heap is fragmented: {} of freed memory shares its pages with blocks in use, so no trim can give it back.",
            Bytes(stuck)
        ));
    }
    let others = summary.arenas.iter().skip(1);
    let spread: u64 = others.map(|arena| arena.resident.unwrap_or(arena.bytes).free).sum();
    if allocator == Allocator::Glibc && summary.arenas.len() > 4 && stands_out(spread, 4) {
        remarks.push(format!(
            "{} is free in {} besides the main one, each for its own threads only. MALLOC_ARENA_MAX limits their number.",
            Bytes(spread),
            count(summary.arenas.len() as u64 - 1, "arena"),
        ));
    }

    if total >= SMALL_PROCESS && summary.outside_heap.is_some_and(|outside| outside > total / 2) {
        remarks.push("Most of RSS is not the heap's. `clearheap layout` shows whose it is.".into());
    } else if total >= SMALL_PROCESS && shown.in_use > total / 3 * 2 {
        remarks.push("Most of this is in use. The `leaks` view tells whether the program can still reach it.".into());
    }
    remarks
}

fn pinned(arena: usize, pin: &Pin) -> String {
    let (hole, bytes, highest) = (Bytes(pin.hole.len()), Bytes(pin.bytes), pin.highest);
    let cached = if pin.highest_state == Some(State::Tcache) {
        ", which is freed but still in a tcache"
    } else {
        ""
    };
    let blocks = match pin.blocks {
        1 => format!("one block of {bytes} at {highest}"),
        blocks => format!("{} of {bytes} in all, the highest at {highest}", count(blocks, "block")),
    };
    format!("The top of arena {arena} is pinned: a hole of {hole} lies below {blocks}{cached}.")
}
