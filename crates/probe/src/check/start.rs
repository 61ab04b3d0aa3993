//! Starts the checker, in a new program and in the child of a `fork`.

use core::mem::transmute;

use clearheap_alloc::address::Address;
use clearheap_alloc::os::keeping_errno;
use clearheap_malloc::{Entry, cxx};
use clearheap_wire::CodeAddress;
use clearheap_wire::check::{GapKind, Level, Obstacle, Options};

use super::local::{self, Local};
use super::machine::{Shadow, natively};
use super::send::sender;
use super::settings::{self, Settings};
use super::{block_at, children, exits, fork, signals, stacks, threads};

/// Runs at the process's first call, which may come before any constructor.
///
/// # Safety
/// It runs once, while the process has one thread.
pub unsafe fn start(mut options: Options) {
    keeping_errno(|| {
        let translated = (options.level == Level::Accesses).then(start_translation).transpose();
        match options.level {
            Level::Leaks => options.quarantine_kib = 0,
            _ if translated.is_err() => options.level = Level::Contents,
            _ => {}
        }
        let (shadow, obstacle) = (translated.unwrap_or(None), translated.err());
        // SAFETY: the caller's promise.
        unsafe { settings::set(Settings { options, obstacle, shadow }) };
        local::own_process();
        threads::start();
        signals::start();
        fork::register();
        Local::current().visit(&mut |_| drop(sender()));
    });
}

fn start_translation() -> Result<Shadow, Obstacle> {
    #[cfg(target_arch = "x86_64")]
    return super::translation::start();
    #[cfg(not(target_arch = "x86_64"))]
    Err(Obstacle::Architecture)
}

/// The rest of the start, which calls on libc, and so waits for the probe's constructor.
pub fn construct() {
    exits::register();
    children::start();
    let own_malloc = cxx::rival(Entry::Malloc).filter(|&malloc| !leads_here(malloc));
    natively(|| {
        Local::current().enter(|_| {
            if let Some(malloc) = own_malloc {
                let frame = stacks::frame_at(CodeAddress(malloc.0));
                sender().gap(GapKind::OwnMalloc, Some(frame));
            }
            if cxx::is_bypassed() {
                sender().gap(GapKind::OwnOperators, None);
            }
            0
        })
    });
}

/// Whether the program's own `malloc` is only a wrapper.
fn leads_here(malloc: Address) -> bool {
    let before = local::allocated().blocks;
    // SAFETY: these are the functions' types. Without a `free` of the program's, the block is kept.
    unsafe {
        let block = transmute::<Address, extern "C" fn(usize) -> Address>(malloc)(1);
        if let Some(free) = cxx::rival(Entry::Free) {
            transmute::<Address, extern "C" fn(Address)>(free)(block);
        } else if block_at(block).is_some() {
            libc::free(block.as_ptr());
        }
    }
    local::allocated().blocks != before
}
