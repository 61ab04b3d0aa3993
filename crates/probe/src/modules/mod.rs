//! The modules (the program and its shared libraries) that captured stacks have led into.
//!
//! ```text
//! NEWEST ─▶ plugin 2 ─▶ plugin 1 (unloaded) ─▶ libc ─▶ program      older
//!              └───────────────────────────────▶┘                   shortcut
//! ```
//!
//! A module joins the list when an address in it is first looked up, and stays for good. There is
//! no lock, so signal handlers and the children of `fork` can use the list.
//!
//! The loader announces an unloading to nobody, but it frees the module's `link_map` before it can
//! load another. So that block is watched.

mod elf;
mod loader;
mod store;

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};
use core::{iter, ptr};

use clearheap_alloc::address::{Address, Span};
use clearheap_wire::CodeAddress;

pub use self::loader::{Object, can_find_objects, find_object};
use crate::{unwind, watch};

static NEWEST: Link = Link::new(None);
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// How many modules have been unloaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

/// One loading of one file.
pub struct Module {
    /// Its place in the list, from 1 for the oldest.
    pub number: usize,
    /// Absolute, unless the module has no file.
    pub path: &'static [u8],
    /// Empty if the linker gave it none.
    pub build_id: &'static [u8],
    /// From its first segment to the end of its last.
    pub span: Span,
    /// What the loader added to the addresses in the file.
    pub bias: usize,
    /// Its `.eh_frame_hdr`, or null.
    pub(crate) unwind_index: Address,
    link_map: Address,
    /// The first generation without it, or `u64::MAX`.
    unloaded: AtomicU64,
    older: Option<&'static Module>,
    /// An older module, with only unloaded ones in between.
    shortcut: Link,
}

impl Module {
    /// The first generation without it. An address in its span that was captured in an earlier
    /// generation belongs to the oldest such module.
    pub fn unloaded(&self) -> Option<Generation> {
        Some(self.unloaded.load(Acquire)).filter(|&count| count != u64::MAX).map(Generation)
    }

    fn next_loaded(&self) -> Option<&'static Module> {
        let next = first_loaded(self.shortcut.get());
        self.shortcut.set(next);
        next
    }
}

/// The present generation: it changes whenever a module is unloaded.
#[inline]
pub fn generation() -> Generation {
    Generation(GENERATION.load(Acquire))
}

/// The number of the newest module.
#[inline]
pub fn count() -> usize {
    NEWEST.get().map_or(0, |module| module.number)
}

/// Every module, newest first.
pub fn all() -> impl Iterator<Item = &'static Module> {
    iter::successors(NEWEST.get(), |module| module.older)
}

/// The modules that are still loaded, newest first.
pub fn loaded() -> impl Iterator<Item = &'static Module> {
    loaded_from(NEWEST.get())
}

/// The loaded module whose code has `address`.
pub fn containing(address: CodeAddress) -> Option<&'static Module> {
    let object = find_object(Address(address.0))?;
    loop {
        let newest = NEWEST.get();
        let known = loaded_from(newest).find(|module| module.link_map == object.link_map);
        if known.is_some() {
            return known;
        }
        let module = describe(&object, newest)?;
        watch::insert(module.link_map).then_some(())?;
        if NEWEST.replace(newest, module) {
            return Some(module);
        }
    }
}

/// Takes note that `block` is being freed, and returns whether it was watched.
#[inline(always)]
pub fn notice_free(block: Address) -> bool {
    let was_watched = watch::remove(block);
    if was_watched {
        notice_unloading(block);
    }
    was_watched
}

#[cold]
fn notice_unloading(block: Address) {
    if let Some(module) = loaded().find(|module| module.link_map == block) {
        unwind::forget(module.span);
        module.unloaded.store(GENERATION.fetch_add(1, AcqRel) + 1, Release);
    }
}

fn describe(object: &Object, older: Option<&'static Module>) -> Option<&'static Module> {
    let image = elf::Image::of(object);
    store::keep(Module {
        number: older.map_or(0, |module| module.number) + 1,
        path: object.path()?,
        build_id: store::join(&[image.build_id().unwrap_or_default()])?,
        span: image.span().unwrap_or(object.span),
        bias: object.bias(),
        unwind_index: object.unwind_index,
        link_map: object.link_map,
        unloaded: AtomicU64::new(u64::MAX),
        older,
        shortcut: Link::new(first_loaded(older)),
    })
}

fn loaded_from(newest: Option<&'static Module>) -> impl Iterator<Item = &'static Module> {
    iter::successors(first_loaded(newest), |module| module.next_loaded())
}

fn first_loaded(from: Option<&'static Module>) -> Option<&'static Module> {
    iter::successors(from, |module| module.shortcut.get()).find(|m| m.unloaded().is_none())
}

/// An atomic `Option<&'static Module>`.
struct Link(AtomicPtr<Module>);

impl Link {
    const fn new(module: Option<&'static Module>) -> Self {
        Self(AtomicPtr::new(Self::pointer(module)))
    }

    #[inline]
    fn get(&self) -> Option<&'static Module> {
        // SAFETY: only null and `&'static Module` are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, module: Option<&'static Module>) {
        // Most calls change nothing, and must not take the cache line from other threads.
        if self.0.load(Relaxed) != Self::pointer(module) {
            self.0.store(Self::pointer(module), Release);
        }
    }

    fn replace(&self, old: Option<&'static Module>, new: &'static Module) -> bool {
        let (old, new) = (Self::pointer(old), Self::pointer(Some(new)));
        self.0.compare_exchange(old, new, Release, Relaxed).is_ok()
    }

    const fn pointer(module: Option<&'static Module>) -> *mut Module {
        match module {
            Some(module) => ptr::from_ref(module).cast_mut(),
            None => ptr::null_mut(),
        }
    }
}
