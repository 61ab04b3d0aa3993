//! A [`System`] that keeps to the letter of its contract, and holds the heap to its own.
//!
//! ```text
//!  space:  | the break's area ->        | mappings, from the top down or where hinted |
//! ```
//!
//! Memory that was handed back faults, and whatever the contract leaves open holds poison.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::{Linux, System};
use fastrand::Rng;

use super::ranges::Ranges;
use super::space::Space;
use super::{KIB, MIB};

const BREAK_AREA: usize = 256 * MIB;
/// Aligning both ends of what the break gives, to the largest page, drops less than this.
const MAX_OFFCUT: usize = 2 * 64 * KIB;
const POISON: u8 = 0xdb;

/// The ways in which real machines and processes differ.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub page: usize,
    pub cpus: usize,
    /// How far the break can rise.
    pub break_room: usize,
    /// Whether other code raises the break now and then, even between two calls of the heap's.
    pub shares_break: bool,
    pub honours_hints: bool,
    pub seed: u64,
}

impl Machine {
    pub const PLAIN: Self = Self {
        page: 4 * KIB,
        cpus: 4,
        break_room: BREAK_AREA - MIB,
        shares_break: false,
        honours_hints: true,
        seed: 0,
    };

    pub fn random(rng: &mut Rng) -> Self {
        Self {
            page: rng.choice([4, 4, 16, 64]).unwrap() * KIB,
            cpus: rng.usize(1..=4),
            break_room: rng.choice([0, MIB, Self::PLAIN.break_room]).unwrap(),
            shares_break: rng.bool(),
            honours_hints: rng.bool(),
            seed: rng.u64(..),
        }
    }
}

/// The calls that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Map,
    Unmap,
    Remap,
    Purge,
    MoveBreak,
}

impl Call {
    pub const ALL: [Self; 5] = [Self::Map, Self::Unmap, Self::Remap, Self::Purge, Self::MoveBreak];
}

pub struct Kernel {
    machine: Machine,
    space: Space,
    /// Runs before and after each call, for a scheduler to switch threads.
    pub pause: fn(),
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    now: u64,
    rng: Rng,
    /// What can still be mapped.
    vacant: Ranges,
    /// What the heap has from `map` and `remap`, and from the break.
    mapped: Ranges,
    from_break: Ranges,
    /// What the heap tried to hand back in vain.
    refused: usize,
    wished_huge: usize,
    break_start: usize,
    break_end: usize,
    /// What other code has from the break. It holds poison.
    foreign: Ranges,
    /// For each call, how often it has been made, and which turns are to fail.
    made: [usize; Call::ALL.len()],
    failing: [Range<usize>; Call::ALL.len()],
    /// An arena that went on in a mapping starts a new region if it comes back to the break.
    break_ran_out: bool,
    has_failed: [bool; Call::ALL.len()],
    limit: Option<usize>,
}

impl Kernel {
    pub fn new(mut machine: Machine) -> Self {
        machine.page = machine.page.max(Linux::<false>.page_size());
        let (space, mut rng) = (Space::reserve(), Rng::with_seed(machine.seed));
        let Range { start, end } = space.range();
        let break_start = start + rng.usize(..8) * machine.page;
        let mut state = State { rng, break_start, break_end: break_start, ..State::default() };
        state.vacant.insert(start + BREAK_AREA..end);
        Self { machine, space, pause: || (), state: Mutex::new(state) }
    }

    pub fn let_time_pass(&self, milliseconds: u64) {
        self.state().now += milliseconds;
    }

    /// How often `call` has been made.
    pub fn made(&self, call: Call) -> usize {
        self.state().made[call as usize]
    }

    /// The bytes for which the heap has ever asked for huge pages.
    pub fn wished_huge(&self) -> usize {
        self.state().wished_huge
    }

    /// Makes `call` fail on these `turns`, which count from its first ever.
    pub fn fail(&self, call: Call, turns: Range<usize>) {
        self.state().failing[call as usize] = turns;
    }

    /// Refuses what would give the heap more than `bytes` in all.
    pub fn set_limit(&self, bytes: Option<usize>) {
        self.state().limit = bytes;
    }

    /// Everything that the heap has, and how much of it the kernel refused to take back.
    pub fn handed_out(&self) -> (Ranges, usize) {
        let state = self.state();
        let mut all = state.mapped.clone();
        state.from_break.iter().for_each(|run| all.insert(run));
        (all, state.refused)
    }

    /// Raises the break as other code would.
    pub fn foreign_sbrk(&self, bytes: usize) {
        self.raise_for_other(&mut self.state(), bytes);
    }

    /// Whether trouble with the break excuses the heap for not using `run`. It is an offcut
    /// from aligning, or memory that could neither get its records mapped nor be handed back.
    pub fn is_stranded(&self, run: &Range<usize>) -> bool {
        let state = self.state();
        let is_troubled = state.foreign.bytes() > 0 || state.has_failed[Call::MoveBreak as usize];
        let starts_region = is_troubled || state.break_ran_out || run.start == state.break_start;
        let is_offcut = starts_region && run.len() < MAX_OFFCUT;
        state.from_break.covers(run)
            && (is_offcut || is_troubled && state.has_failed[Call::Map as usize])
    }

    /// Checks that the heap has not written to what other code has from the break.
    pub fn check_foreign(&self) {
        for run in self.state().foreign.iter() {
            // SAFETY: the break never falls below foreign memory, and only the kernel writes there.
            let bytes = unsafe { std::slice::from_raw_parts(pointer(run.start), run.len()) };
            assert!(bytes.iter().all(|&byte| byte == POISON), "the heap wrote to {run:x?}");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Does the work of one call, which is told whether it is to fail.
    fn serve<T>(&self, call: Call, work: impl FnOnce(&mut State, bool) -> T) -> T {
        (self.pause)();
        let result = {
            let state = &mut *self.state();
            let turn = state.made[call as usize];
            state.made[call as usize] += 1;
            let fails = state.failing[call as usize].contains(&turn);
            state.has_failed[call as usize] |= fails;
            work(state, fails)
        };
        (self.pause)();
        result
    }

    #[track_caller]
    fn pages(&self, span: Span) -> Range<usize> {
        assert!(!span.is_empty() && span.whole(self.machine.page) == span, "{span:?} is not pages");
        span.start.0..span.end.0
    }

    /// Where a new mapping goes. A hint outside the space asks for room to grow.
    fn place(&self, state: &State, hint: usize, len: usize) -> Option<usize> {
        if self.machine.honours_hints && hint != 0 {
            if state.vacant.covers(&(hint..hint + len)) {
                return Some(hint);
            }
            let widest = state.vacant.iter().max_by_key(Range::len)?;
            if !self.space.range().contains(&hint) && widest.len() / 4 >= len {
                return Some(widest.start.midpoint(widest.end).next_multiple_of(self.machine.page));
            }
        }
        state.vacant.iter().rev().find(|run| run.len() >= len).map(|run| run.end - len)
    }

    fn open(&self, state: &mut State, pages: Range<usize>) {
        state.vacant.remove(pages.clone());
        state.mapped.insert(pages.clone());
        // SAFETY: they were vacant.
        unsafe { self.space.open(pages) };
    }

    /// # Safety
    /// The heap has given `pages` up.
    unsafe fn close(&self, state: &mut State, pages: Range<usize>) {
        state.mapped.remove(pages.clone());
        state.vacant.insert(pages.clone());
        // SAFETY: the caller's promise.
        unsafe { self.space.close(pages) };
    }

    fn raise_break(&self, state: &mut State, bytes: usize) -> Option<Range<usize>> {
        let (old, page) = (state.break_end, self.machine.page);
        let new = old.checked_add(bytes)?;
        if new - state.break_start > self.machine.break_room {
            state.break_ran_out = true;
            return None;
        }
        state.break_end = new;
        // SAFETY: all of it lay above the break.
        unsafe {
            self.space.open(old.next_multiple_of(page)..new.next_multiple_of(page));
            poison(old..old.next_multiple_of(page));
        }
        Some(old..new)
    }

    fn raise_for_other(&self, state: &mut State, bytes: usize) {
        if let Some(taken) = self.raise_break(state, bytes) {
            state.foreign.insert(taken.clone());
            // SAFETY: it was taken just now.
            unsafe { poison(taken) };
        }
    }
}

impl State {
    fn may_add(&self, bytes: usize) -> bool {
        self.limit
            .is_none_or(|limit| self.mapped.bytes() + self.from_break.bytes() + bytes <= limit)
    }

    /// Notes that `bytes` stay with the heap against its will, if the call `fails`.
    fn refuses(&mut self, fails: bool, bytes: usize) -> bool {
        self.refused += if fails { bytes } else { 0 };
        fails
    }
}

fn pointer(address: usize) -> *mut u8 {
    Address(address).as_ptr()
}

/// # Safety
/// `range` is open, and nobody needs what is in it.
unsafe fn poison(range: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { pointer(range.start).write_bytes(POISON, range.len()) };
}

// SAFETY: memory is handed out only from `vacant` or above the break, freshly opened.
unsafe impl System for Kernel {
    fn page_size(&self) -> usize {
        self.machine.page
    }

    fn cpus(&self) -> usize {
        self.machine.cpus
    }

    fn now(&self) -> u64 {
        self.state().now
    }

    fn random(&self) -> usize {
        self.state().rng.usize(..)
    }

    fn map(&self, hint: Address, len: usize) -> Option<Address> {
        self.pages(Span::at(hint, len));
        self.serve(Call::Map, |state, fails| {
            let is_refused = fails || !state.may_add(len);
            state.has_failed[Call::Map as usize] |= is_refused;
            let start = self.place(state, hint.0, len).filter(|_| !is_refused)?;
            self.open(state, start..start + len);
            Some(Address(start))
        })
    }

    unsafe fn unmap(&self, memory: Span) -> bool {
        let pages = self.pages(memory);
        self.serve(Call::Unmap, |state, fails| {
            assert!(state.mapped.covers(&pages), "unmap of {memory:?}, which is not the heap's");
            if !state.refuses(fails, pages.len()) {
                // SAFETY: the caller's promise.
                unsafe { self.close(state, pages) };
            }
            !fails
        })
    }

    unsafe fn remap(&self, memory: Span, len: usize) -> Option<Address> {
        let (old, new) = (self.pages(memory), self.pages(Span::at(memory.start, len)));
        self.serve(Call::Remap, |state, fails| {
            assert!(state.mapped.covers(&old), "remap of {memory:?}, which is not the heap's");
            if fails || len > old.len() && !state.may_add(len - old.len()) {
                return None;
            }
            if new.end < old.end {
                // SAFETY: the caller's promise.
                unsafe { self.close(state, new.end..old.end) };
            } else if state.vacant.covers(&(old.end..new.end)) {
                self.open(state, old.end..new.end);
            } else {
                let start = self.place(state, 0, len)?;
                self.open(state, start..start + len);
                // SAFETY: both are open and apart, and the caller gives the old one up.
                unsafe {
                    pointer(start).copy_from_nonoverlapping(pointer(old.start), old.len());
                    self.close(state, old);
                }
                return Some(Address(start));
            }
            Some(memory.start)
        })
    }

    unsafe fn purge(&self, memory: Span) -> bool {
        let pages = self.pages(memory);
        self.serve(Call::Purge, |state, fails| {
            let is_owned = state.mapped.covers(&pages) || state.from_break.covers(&pages);
            assert!(is_owned, "purge of {memory:?}, which is not the heap's");
            // SAFETY: the caller's promise.
            unsafe { if fails { poison(pages) } else { self.space.open(pages) } };
            !fails
        })
    }

    fn advise_huge(&self, memory: Span, wanted: bool) {
        let pages = self.pages(memory);
        self.state().wished_huge += if wanted { pages.len() } else { 0 };
    }

    fn is_resident(&self, _: Address) -> Option<bool> {
        self.state().rng.choice([None, Some(false), Some(true), Some(true), Some(true)]).unwrap()
    }

    unsafe fn move_break(&self, bytes: isize) -> Option<Address> {
        self.serve(Call::MoveBreak, |state, fails| {
            if bytes < 0 {
                let (old, page) = (state.break_end, self.machine.page);
                let new = old - bytes.unsigned_abs();
                if state.refuses(fails, old - new) {
                    return None;
                }
                state.from_break.remove(new..old);
                state.break_end = new;
                // SAFETY: the caller's promise.
                unsafe { self.space.close(new.next_multiple_of(page)..old.next_multiple_of(page)) };
                return Some(Address(old));
            }
            // No malloc can guard against a move between its last look and lowering the break.
            if self.machine.shares_break && state.rng.u8(..6) == 0 {
                let most = state.rng.choice([64, 64, 10 * KIB]).unwrap();
                let foreign = state.rng.usize(1..=most);
                self.raise_for_other(state, foreign);
            }
            if fails || bytes > 0 && !state.may_add(bytes as usize) {
                return None;
            }
            let taken = self.raise_break(state, bytes as usize)?;
            if !taken.is_empty() {
                state.from_break.insert(taken.clone());
            }
            Some(Address(taken.start))
        })
    }
}
