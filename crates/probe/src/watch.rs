//! The few blocks whose `free` matters, when most must pass at full speed.
//!
//! A table of counts answers "certainly not" with one load. Behind it, buckets hold the addresses.
//! Neither has a lock.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use clearheap_alloc::address::Address;

static COUNTS: [AtomicU8; 1 << 16] = [const { AtomicU8::new(0) }; _];
static BUCKETS: [Bucket; 1 << BUCKET_BITS] =
    [const { Bucket([const { AtomicUsize::new(0) }; _]) }; _];
const BUCKET_BITS: u32 = 13;

/// A count that has lost track, and from then on stands for every block.
const STUCK: u8 = u8::MAX;

#[repr(align(64))]
struct Bucket([AtomicUsize; 8]);

/// False if `block` is not watched, and seldom true if it is not.
#[inline(always)]
pub fn may_hold(block: Address) -> bool {
    count(block).load(Relaxed) != 0
}

/// Starts to watch `block`, which is in use.
pub fn insert(block: Address) {
    if replace(block, 0, block.0) {
        adjust(block, 1);
    } else {
        count(block).store(STUCK, Relaxed);
    }
}

/// Stops watching `block`. False if it certainly was not watched.
pub fn remove(block: Address) -> bool {
    let mut found = false;
    // A block that is watched for two reasons is there twice.
    while block.0 != 0 && replace(block, block.0, 0) {
        adjust(block, -1);
        found = true;
    }
    found || count(block).load(Relaxed) == STUCK
}

/// Neighbouring blocks have neighbouring counts, so the table takes little of the CPU's cache.
#[inline(always)]
fn count(block: Address) -> &'static AtomicU8 {
    &COUNTS[(block.0 >> 4 ^ block.0 >> 20) % COUNTS.len()]
}

fn adjust(block: Address, by: i8) {
    let adjusted = |count: u8| (count != STUCK).then(|| count.wrapping_add_signed(by));
    let _ = count(block).fetch_update(Relaxed, Relaxed, adjusted);
}

fn replace(block: Address, old: usize, new: usize) -> bool {
    let hash = block.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let Bucket(slots) = &BUCKETS[hash >> (usize::BITS - BUCKET_BITS)];
    let mut matching = slots.iter().filter(|slot| slot.load(Relaxed) == old);
    matching.any(|slot| slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_watched_block_is_missed_when_buckets_overflow() {
        let blocks = || (1..200_000).map(|number| Address(number * 48));
        insert(Address(16));
        assert!(remove(Address(16)));
        assert!(!may_hold(Address(16)) && !remove(Address(16)));

        blocks().for_each(insert);
        assert!(blocks().all(|block| may_hold(block) && remove(block)));
    }
}
