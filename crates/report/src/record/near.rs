//! A hash map that keeps near keys near.
//!
//! Blocks that are allocated together are mostly freed together. Scattering their entries over a
//! large table would cost a cache miss for each.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

/// This many low bits of a key choose its place within a run of entries.
const RUN_BITS: u32 = 3;

pub type NearMap<T> = HashMap<u64, T, Near>;

#[derive(Default)]
pub struct Near(RandomState);

pub struct NearHasher {
    state: RandomState,
    hash: u64,
}

impl BuildHasher for Near {
    type Hasher = NearHasher;

    #[inline]
    fn build_hasher(&self) -> NearHasher {
        NearHasher { state: self.0.clone(), hash: 0 }
    }
}

impl Hasher for NearHasher {
    /// The table takes the place from a hash's low bits, and a tag from its top seven.
    #[inline]
    fn write_u64(&mut self, key: u64) {
        let within_run = key % (1 << RUN_BITS);
        self.hash =
            self.state.hash_one(key >> RUN_BITS).wrapping_add(within_run << 57 | within_run);
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are `u64`");
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.hash
    }
}
