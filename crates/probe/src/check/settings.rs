//! How this process is checked. It is settled by the first call, while there is one thread.

use core::cell::UnsafeCell;

use clearheap_wire::check::{Level, Listing, Obstacle, Options};

use super::machine::Shadow;

pub struct Settings {
    /// With the level that is in force.
    pub options: Options,
    pub obstacle: Option<Obstacle>,
    /// There is one at [`Level::Accesses`].
    pub shadow: Option<Shadow>,
}

struct Shared(UnsafeCell<Settings>);

// SAFETY: it is written while the process has one thread.
unsafe impl Sync for Shared {}

static SETTINGS: Shared = Shared(UnsafeCell::new(Settings {
    options: Options {
        level: Level::Leaks,
        listing: Listing::Nothing,
        depth: 1,
        quarantine_kib: 0,
    },
    obstacle: None,
    shadow: None,
}));

#[inline(always)]
pub fn get() -> &'static Settings {
    // SAFETY: `set` has run, or cannot run while the caller keeps the reference.
    unsafe { &*SETTINGS.0.get() }
}

#[inline(always)]
pub fn level() -> Level {
    get().options.level
}

/// # Safety
/// The process has one thread, which holds no result of [`get`].
pub unsafe fn set(settings: Settings) {
    // SAFETY: the caller's promise.
    unsafe { SETTINGS.0.get().write(settings) }
}
