//! Tells which blocks will be freed soon, so that they can be kept apart.
//!
//! Without a quarantine such blocks would reuse a few places. With one, they would spread the
//! lasting blocks thinly, and no run would ever be idle.

use crate::check::stacks::StackId;

const PLACES: usize = 4096;
/// A stack that has more blocks in use keeps them for long.
const FEW: u32 = 64;

/// How many blocks each stack has in use, as far as one thread has seen. Stacks may share a count.
/// All zeroes are a fresh one.
pub struct Census([u32; PLACES]);

impl Census {
    /// Counts a new block, and says whether it is likely to be brief.
    #[inline(always)]
    pub fn add(&mut self, stack: StackId) -> bool {
        let count = &mut self.0[stack.0 as usize % PLACES];
        *count = count.saturating_add(1);
        *count <= FEW
    }

    #[inline(always)]
    pub fn remove(&mut self, stack: StackId) {
        let count = &mut self.0[stack.0 as usize % PLACES];
        *count = count.saturating_sub(1);
    }
}
