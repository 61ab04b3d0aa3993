//! The time of a message, as cheaply as its purpose allows.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_wire::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// Whether the times of different rings have to order their messages. A thread that has got a block
/// or an address from another has also seen what that one did before, which was to set this.
static ORDERS_RINGS: AtomicBool = AtomicBool::new(false);

/// Otherwise a reading serves for this many messages, unless it expires.
const USES: u32 = 64;

/// A ring's clock.
#[derive(Default)]
pub struct Clock {
    reading: Timestamp,
    uses_left: u32,
}

impl Clock {
    /// The time for a message.
    #[inline(always)]
    pub fn stamp(&mut self) -> Timestamp {
        if self.uses_left == 0 || ORDERS_RINGS.load(Relaxed) {
            *self = Self { reading: now(), uses_left: USES };
        }
        self.uses_left -= 1;
        self.reading
    }

    /// Makes the next stamp a new reading.
    pub fn expire(&mut self) {
        self.uses_left = 0;
    }
}

#[inline(never)]
pub fn now() -> Timestamp {
    let time = clock_gettime(ClockId::Monotonic);
    Timestamp(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Says that the process is about to have a second ring.
pub fn order_rings() {
    ORDERS_RINGS.store(true, Relaxed);
}
