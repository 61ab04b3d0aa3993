//! The time of a message, as cheaply as its purpose allows.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_wire::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// Whether the times of different rings have to order their messages. A thread that has got a block
/// or an address from another has also seen what that one did before, which was to set this.
static ORDERS_RINGS: AtomicBool = AtomicBool::new(false);

/// While the coarse clock will do, the fine one is still read this often, to fill in its ticks.
const FINE_EVERY: u32 = 64;

/// A ring's clock. It never goes back.
#[derive(Default)]
pub struct Clock {
    latest: Timestamp,
    readings: u32,
}

impl Clock {
    #[inline(always)]
    pub fn now(&mut self) -> Timestamp {
        let is_fine = ORDERS_RINGS.load(Relaxed) || self.readings.is_multiple_of(FINE_EVERY);
        self.readings = self.readings.wrapping_add(1);
        let time =
            clock_gettime(if is_fine { ClockId::Monotonic } else { ClockId::MonotonicCoarse });
        let nanoseconds = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        self.latest = self.latest.max(Timestamp(nanoseconds));
        self.latest
    }
}

/// Says that the process is about to have a second ring.
pub fn order_rings() {
    ORDERS_RINGS.store(true, Relaxed);
}
