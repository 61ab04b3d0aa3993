//! Every stack that a block or a fault has had, kept once and known by a number.
//!
//! ```text
//! store   | header | c | b | main | end |  header | d | link |
//!                        ▲                                │      the second stack is d, b, main
//!                        └────────────────────────────────┘
//! ```
//!
//! A stack is looked up by a 64-bit hash alone. The hash is a polynomial, so a capture pays only for
//! the frames that differ from the thread's previous one.

use core::ptr::null_mut;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::lock::{Lock, RawLock};
use clearheap_malloc::Entry;
use clearheap_wire::check::Frame;
use clearheap_wire::{CodeAddress, MAX_DEPTH};

use super::memory::{Stock, Table, mix};
use super::settings;
use crate::modules::{self, Generation, Module};
use crate::unwind::{Memo, Recalled, Registers, Stack, Unwinder};

/// A stack, with the function that was called from it. It is the place of its header in the store.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct StackId(pub u32);

impl StackId {
    /// Stands for every stack that the store had no room for.
    pub const UNKNOWN: Self = Self(1);
    /// Stands for that of a free, where it was not taken.
    pub const UNTRACED_FREE: Self = Self(2);
    /// The first that is a place.
    const FIRST: u32 = 3;
    /// All are below this.
    pub const LIMIT: u32 = 1 << 31;
}

const FACTOR: u64 = 0xd6e8_feb8_6659_fd93;
const CHUNK: usize = 1 << 15;
/// No code has such an address, so a frame with this bit is free to name a place in the store.
const LINK: usize = 1 << 62;
const END: u32 = 0;

#[derive(Clone, Copy)]
struct Header {
    function: Entry,
    /// When its frames were last known to be those of its addresses.
    generation: u32,
}

#[derive(Clone, Copy)]
union Word {
    header: Header,
    frame: Frame,
}

struct Store {
    ids: Table<StackId>,
    stock: Stock,
    /// The next free place. It is 0 if there is no chunk yet.
    next: u32,
    chunks: [*mut Word; StackId::LIMIT as usize / CHUNK],
}

// SAFETY: the chunks are the store's own.
unsafe impl Send for Store {}

static STORE: Lock<Store> =
    Lock::new(Store { ids: Table::EMPTY, stock: Stock::EMPTY, next: 0, chunks: [null_mut(); _] });

pub fn lock() -> &'static RawLock {
    &STORE.raw
}

/// One thread's way to the store. All zeroes are a fresh one.
#[repr(C)]
pub struct Tracer {
    namer: Namer,
    unwinder: Unwinder,
    /// For each of the memo's ids, its stack and the function that was called.
    recalled: [(StackId, u8); Memo::IDS],
    memo: Memo,
}

impl Tracer {
    /// Makes it ready for a thread.
    pub fn reset(&mut self) {
        self.namer.power = FACTOR.wrapping_pow(settings::get().options.depth.into());
        self.unwinder.reset();
        self.memo.clear();
    }

    /// The program's part of the stack that starts at `registers`.
    #[inline(always)]
    pub fn capture(&mut self, registers: &Registers, function: Entry) -> StackId {
        let (stack, place) = match self.memo.capture(&mut self.unwinder, registers) {
            Recalled::Known(place) => match self.recalled[place.index()] {
                (id, called) if called == function as u8 => return id,
                // One indirect call can reach several functions.
                _ => return self.capture_afresh(registers, function),
            },
            Recalled::New(stack, place) => (stack, place),
        };
        let id = self.namer.name(stack, function);
        place.inspect(|place| self.recalled[place.index()] = (id, function as u8));
        id
    }

    #[cold]
    fn capture_afresh(&mut self, registers: &Registers, function: Entry) -> StackId {
        self.namer.name(self.unwinder.capture(registers).without_probe(), function)
    }
}

/// Finds the ids of the stacks that one unwinder gives.
struct Namer {
    generation: Generation,
    /// How many of the previous stack's outer frames have their place in `places`.
    placed: usize,
    /// `FACTOR` to the power of the depth that is kept.
    power: u64,
    /// The hashes of the previous stack's 0, 1, 2 … outermost frames.
    hashes: [u64; MAX_DEPTH + 1],
    /// Where its frames are stored, outermost first.
    places: [u32; MAX_DEPTH],
    recent: [(u64, StackId); 1024],
}

impl Namer {
    #[inline(never)]
    fn name(&mut self, stack: Stack, function: Entry) -> StackId {
        let generation = modules::generation();
        if self.generation != generation {
            (self.generation, self.placed) = (generation, 0);
            self.recent.fill_with(Default::default);
        }
        let (len, depth) = (stack.addresses.len(), usize::from(settings::get().options.depth));
        let mut hash = self.hashes[stack.shared];
        let fresh = stack.addresses[..len - stack.shared].iter().rev();
        for (address, slot) in fresh.zip(&mut self.hashes[stack.shared + 1..]) {
            hash = hash.wrapping_mul(FACTOR).wrapping_add(mix(address.0 as u64));
            *slot = hash;
        }
        self.placed = self.placed.min(stack.shared);

        let dropped = self.hashes[len.saturating_sub(depth)].wrapping_mul(self.power);
        let key = (hash.wrapping_sub(dropped) ^ (function as u64) << 56).max(1);
        let recent = &mut self.recent[(key >> 24) as usize % 1024];
        if recent.0 != key {
            let header = Header { function, generation: generation.0 as u32 };
            let shared = Shared { places: &mut self.places, placed: &mut self.placed };
            let id = STORE.lock().find(key, header, stack.addresses, shared);
            *recent = (key, id.unwrap_or(StackId::UNKNOWN));
        }
        recent.1
    }
}

/// The outer frames that are in the store already.
struct Shared<'a> {
    places: &'a mut [u32; MAX_DEPTH],
    placed: &'a mut usize,
}

impl Store {
    fn word(&self, place: u32) -> *mut Word {
        self.chunks[place as usize / CHUNK].wrapping_add(place as usize % CHUNK)
    }

    #[inline(never)]
    fn find(
        &mut self,
        key: u64,
        header: Header,
        addresses: &[CodeAddress],
        shared: Shared,
    ) -> Option<StackId> {
        let known = *self.ids.entry(key)?;
        if known != StackId::default() {
            // SAFETY: an id is the place of a header.
            let stored = unsafe { &mut (*self.word(known.0)).header };
            // After an unloading, the same addresses may be another module's.
            let is_same = || self.frames(known).zip(frames_of(addresses)).all(|(a, b)| a == b);
            if header.generation == 0 || stored.generation == header.generation || is_same() {
                if header.generation != 0 {
                    stored.generation = header.generation;
                }
                return Some(known);
            }
        }
        let id = self.add(header, addresses, shared)?;
        *self.ids.entry(key)? = id;
        Some(id)
    }

    fn add(
        &mut self,
        header: Header,
        addresses: &[CodeAddress],
        shared: Shared,
    ) -> Option<StackId> {
        let Shared { places, placed } = shared;
        let (len, depth) = (addresses.len(), usize::from(settings::get().options.depth));
        let fresh = &addresses[..(len - *placed).min(depth)];
        let is_whole = fresh.len() == len - *placed;
        let outer = if is_whole && *placed > 0 { places[*placed - 1] } else { END };

        let start = self.reserve(fresh.len() + 2)?;
        let link = Frame::loose(CodeAddress(LINK | outer as usize));
        let frames = frames_of(fresh).chain([link]).map(|frame| Word { frame });
        for (place, word) in (start..).zip([Word { header }].into_iter().chain(frames)) {
            // SAFETY: the place has just been reserved.
            unsafe { self.word(place).write(word) };
        }
        if is_whole {
            places[*placed..len].iter_mut().rev().zip(start + 1..).for_each(|(to, at)| *to = at);
            *placed = len;
        }
        Some(StackId(start))
    }

    /// Room for `words` in one chunk. The first few places of each stay empty, for their numbers
    /// have other meanings in the first.
    fn reserve(&mut self, words: usize) -> Option<u32> {
        let mut start = self.next as usize;
        if start == 0 || start % CHUNK + words >= CHUNK {
            start = start.next_multiple_of(CHUNK) + StackId::FIRST as usize;
            let chunk = self.chunks.get_mut(start / CHUNK)?;
            *chunk = self.stock.take(CHUNK * size_of::<Word>())?.start.as_ptr();
        }
        self.next = (start + words) as u32;
        Some(start as u32)
    }

    fn frames(&self, id: StackId) -> impl Iterator<Item = Frame> {
        let mut place = if id.0 < StackId::FIRST { END } else { id.0 + 1 };
        let frames = core::iter::from_fn(move || {
            while place != END {
                // SAFETY: a header is followed by frames up to a link, which leads to a frame.
                let frame = unsafe { (*self.word(place)).frame };
                match frame.place() {
                    Err(CodeAddress(word)) if word & LINK != 0 => place = word as u32,
                    _ => {
                        place += 1;
                        return Some(frame);
                    }
                }
            }
            None
        });
        frames.take(settings::get().options.depth.into())
    }
}

/// The probe's own frames, such as that of its signal handler, become the default.
fn frames_of(addresses: &[CodeAddress]) -> impl Iterator<Item = Frame> {
    let mut last: Option<&Module> = None;
    addresses.iter().map(move |&address| {
        if probe().contains(Address(address.0)) {
            return Frame::default();
        }
        last = last.filter(|module| module.span.contains(Address(address.0)));
        last = last.or_else(|| modules::containing(address));
        frame_in(last, address)
    })
}

fn frame_in(module: Option<&Module>, address: CodeAddress) -> Frame {
    let inside = |module: &Module| Frame::in_module(module.number as u32, address.0 - module.bias);
    module.and_then(inside).unwrap_or(Frame::loose(CodeAddress(address.0 & !LINK)))
}

pub fn frame_at(address: CodeAddress) -> Frame {
    frame_in(modules::containing(address), address)
}

/// The module of a stack's innermost frame, if it is still loaded.
pub fn calling_module(id: StackId) -> Option<&'static Module> {
    let (number, _) = STORE.lock().frames(id).next()?.place().ok()?;
    modules::loaded().find(|module| module.number == number as usize)
}

/// All of the probe's library.
pub fn probe() -> Span {
    unsafe extern "C" {
        // The linker defines both.
        static __ehdr_start: u8;
        static _end: u8;
    }
    Span { start: Address::of(&raw const __ehdr_start), end: Address::of(&raw const _end) }
}

/// Room for the frames of a stack.
pub struct Frames([Frame; MAX_DEPTH]);

impl Frames {
    pub fn new() -> Self {
        Self([Frame::default(); _])
    }

    /// The function that was called, and the frames, innermost first.
    pub fn read(&mut self, id: StackId) -> (Entry, &mut [Frame]) {
        let store = STORE.lock();
        let frames = store.frames(id).filter(|&frame| frame != Frame::default());
        let len = frames.zip(&mut self.0).map(|(frame, slot)| *slot = frame).count();
        let function = match id {
            StackId::UNKNOWN => Entry::Malloc,
            StackId::UNTRACED_FREE => Entry::Free,
            // SAFETY: any other id is the place of a header.
            _ => unsafe { (*store.word(id.0)).header.function },
        };
        (function, &mut self.0[..len])
    }
}
