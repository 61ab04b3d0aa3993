//! The observer of the probe's heap, which passes each step to the command while `explain` asks.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::observer::{Observer, Step};
use clearheap_wire::Note;

use crate::{link, setup};

static IS_WATCHING: AtomicBool = AtomicBool::new(false);

/// Silent until [`Witness::watch`].
pub struct Witness;

impl Witness {
    /// Starts or stops the passing on of steps, in all threads.
    pub fn watch(is_wanted: bool) {
        IS_WATCHING.store(is_wanted, Relaxed);
    }

    /// Sends a note from the calling thread.
    pub fn tell(note: Note) {
        note.encode(link::send);
    }
}

impl Observer for Witness {
    #[inline(always)]
    fn is_watching() -> bool {
        // A sample's fast path has asked the first already, and so has no trace of the observer.
        !setup::samples_own_heap() && IS_WATCHING.load(Relaxed)
    }

    #[cold]
    #[inline(never)]
    fn observe(step: Step) {
        Self::tell(Note::Step(step));
    }
}
