//! Captures stacks without frame pointers, from the unwind tables that C++ exceptions use.
//!
//! ```text
//!            previous stack     this stack
//! outermost  main         ════  main        ┐ shared: met again at the same stack pointer,
//!            parse        ════  parse       ┘ so only their return slots are read again
//!            read_token         make_node   ┐ fresh: unwound, each by a cached rule
//! innermost  malloc             malloc      ┘
//! ```
//!
//! The *quick* walk follows only the stack pointer and the frame pointer. A stack with a frame that
//! needs more, such as a signal's, gets the *general* walk, which interprets the tables.
//!
//! A [`Memo`] spares both walks for a stack that the thread has had before.
//!
//! Nothing here locks or allocates, and no word is read before it is known to be readable.

mod cfi;
mod memo;
mod memory;
mod registers;
mod rule;

use core::hint::select_unpredictable;

use clearheap_alloc::address::Address;
use clearheap_wire::{CodeAddress, MAX_DEPTH};

pub use self::memo::{Memo, Recalled};
use self::memory::StackMemory;
pub use self::registers::Registers;
pub(crate) use self::rule::forget;
use self::rule::{Kind, Rule};
use crate::modules::{self, Generation};

/// One thread's unwinder. All zeroes are a fresh one, and no other thread may use it afterwards.
pub struct Unwinder {
    /// The previous stack, at the end of its arrays so that outer frames never move.
    previous: Frames,
    depth: usize,
    /// Whether `previous` reaches the outermost frame, and lies wholly in the thread's own stack.
    reusable: bool,
    generation: Generation,
    /// The frames of the walk in progress, from the start of its arrays.
    fresh: Frames,
    memory: StackMemory,
}

/// A captured stack. One deeper than [`MAX_DEPTH`] lacks its outer frames.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    /// Innermost first.
    pub addresses: &'a [CodeAddress],
    /// How many of the outermost addresses are those of the previous capture too.
    pub shared: usize,
}

impl Stack<'_> {
    /// The stack from the program's call on.
    #[inline]
    pub fn without_probe(self) -> Self {
        let own = self.addresses.iter().take_while(|&&address| is_in_probe(address)).count();
        let addresses = &self.addresses[own..];
        Self { addresses, shared: self.shared.min(addresses.len()) }
    }
}

#[inline(always)]
fn is_in_probe(address: CodeAddress) -> bool {
    unsafe extern "C" {
        // The linker defines both.
        static __ehdr_start: u8;
        static _etext: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const _etext).addr()).contains(&address.0)
}

/// A frame and its callers, with all the registers that the tables give. It is slow.
pub fn callers(registers: &Registers) -> impl Iterator<Item = Registers> {
    let mut memory = StackMemory::default();
    core::iter::successors(Some(registers.clone()), move |frame| cfi::caller(frame, &mut memory))
}

/// All that the quick walk knows of a frame.
#[derive(Clone, Copy)]
struct Frame {
    address: CodeAddress,
    sp: Address,
    fp: Address,
}

/// What lies outside a frame.
enum Outside {
    Caller(Step, Frame),
    Nothing,
    /// The stack is damaged.
    Unreadable,
    /// Only the general walk can tell.
    Unknown,
}

impl Frame {
    #[inline(always)]
    fn of(registers: &Registers) -> Self {
        Self { address: registers.address, sp: registers.sp(), fp: registers.fp() }
    }

    #[inline(always)]
    fn here() -> Self {
        let [address, sp, fp] = registers::arch::frame();
        Self { address: CodeAddress(address), sp: Address(sp), fp: Address(fp) }
    }

    #[inline(always)]
    fn outside(self, mut read: impl FnMut(Address) -> Option<usize>) -> Outside {
        let Self { address, sp, fp } = self;
        let rule = Rule::at(address);
        let (cfa, relied_fp) = match rule.kind() {
            // One arm for the common kinds, so that they take no indirect jump.
            kind @ (Kind::FromSp | Kind::FromFp) => {
                let (base, relied_fp) =
                    select_unpredictable(kind == Kind::FromFp, (fp, fp), (sp, Step::ANY_FP));
                (rule.cfa(base), relied_fp)
            }
            Kind::Realigned => match read(rule.cfa(fp)) {
                Some(cfa) => (Address(cfa), Step::NO_FP),
                None => return Outside::Unreadable,
            },
            Kind::Outermost => return Outside::Nothing,
            Kind::General => return Outside::Unknown,
        };
        let return_slot = rule.return_slot(cfa);
        let fp_slot = if rule.kind() == Kind::Realigned { fp } else { rule.fp_slot(cfa) };
        let (Some(returns_to @ 1..), Some(saved_fp)) = (read(return_slot), read(fp_slot)) else {
            return Outside::Unreadable;
        };
        let caller = Self {
            address: registers::call_before(returns_to),
            sp: cfa,
            fp: select_unpredictable(fp_slot == return_slot, fp, Address(saved_fp)),
        };
        Outside::Caller(Step { sp, fp: relied_fp, return_slot, fp_slot }, caller)
    }
}

/// Innermost first.
struct Frames {
    addresses: [CodeAddress; MAX_DEPTH],
    steps: [Step; MAX_DEPTH],
}

/// All that the way from a frame to its caller depended on, besides the frame's address.
#[derive(Clone, Copy)]
struct Step {
    sp: Address,
    /// The frame pointer, or [`Step::ANY_FP`].
    fp: Address,
    return_slot: Address,
    /// Where the caller's frame pointer was saved. `return_slot` if it is unchanged.
    fp_slot: Address,
}

impl Step {
    const ANY_FP: Address = Address(0);
    /// No frame pointer equals this, so such a step is never reused.
    const NO_FP: Address = Address(usize::MAX);
}

/// How a walk ended.
struct Walk {
    fresh: usize,
    /// How many outer frames of the previous stack follow the fresh ones.
    reused: usize,
    /// Whether it reached a frame that has no caller, and left a step for each frame.
    whole: bool,
}

impl Unwinder {
    /// The stack that starts at `registers`. A damaged one is cut short.
    #[inline]
    pub fn capture(&mut self, registers: &Registers) -> Stack<'_> {
        let shared = self.capture_from(None, registers);
        self.stack(shared)
    }

    /// The innermost frame outside the probe, if it is plain to see in the thread's own stack.
    #[inline(always)]
    fn leave_probe(&self, mut frame: Frame) -> Option<Frame> {
        while is_in_probe(frame.address) {
            match frame.outside(|slot| self.memory.read_own(slot)) {
                Outside::Caller(_, caller) if caller.sp > frame.sp => frame = caller,
                _ => return None,
            }
        }
        Some(frame)
    }

    /// Makes the stack of `registers` the previous one, and returns how many outer addresses stay
    /// the same. It may leave out the frames inside `start`.
    #[inline]
    fn capture_from(&mut self, start: Option<Frame>, registers: &Registers) -> usize {
        let generation = modules::generation();
        if self.generation != generation {
            // The same addresses may now be another module's.
            (self.generation, self.depth, self.reusable) = (generation, 0, false);
        }
        self.memory.enter(registers.sp());

        let start = start.unwrap_or(Frame::of(registers));
        let walk = self.quick_walk(start).unwrap_or_else(|| self.general_walk(registers));
        self.reusable = walk.whole && self.memory.stayed_in_own_stack();
        self.keep(&walk)
    }

    #[inline]
    fn stack(&self, shared: usize) -> Stack<'_> {
        Stack { addresses: &self.previous.addresses[MAX_DEPTH - self.depth..], shared }
    }

    /// Those of the previous stack, innermost first, if they can be taken again.
    fn steps(&self) -> Option<&[Step]> {
        self.reusable.then(|| &self.previous.steps[MAX_DEPTH - self.depth..MAX_DEPTH - 1])
    }

    /// Makes this a fresh unwinder, for another thread.
    pub fn reset(&mut self) {
        self.depth = 0;
        self.reusable = false;
        self.memory = StackMemory::default();
    }

    /// `None` if a frame needs the general walk.
    #[inline]
    fn quick_walk(&mut self, mut frame: Frame) -> Option<Walk> {
        // The innermost frame of the previous stack that may yet be met.
        let mut next = if self.reusable { MAX_DEPTH - self.depth } else { MAX_DEPTH };

        for fresh in 0..MAX_DEPTH {
            let Frame { address, sp, fp } = frame;
            while next < MAX_DEPTH && self.previous.steps[next].sp < sp {
                next += 1;
            }
            if (fresh..MAX_DEPTH).contains(&next)
                && self.previous.steps[next].sp == sp
                && self.previous.addresses[next] == address
            {
                match self.first_stale_step(next, fp) {
                    None => return Some(Walk { fresh, reused: MAX_DEPTH - next, whole: true }),
                    Some(stale) => next = stale + 1,
                }
            }

            self.fresh.addresses[fresh] = address;
            let ended = |whole| Some(Walk { fresh: fresh + 1, reused: 0, whole });
            match frame.outside(|slot| self.memory.read(slot)) {
                Outside::Caller(step, caller) => (self.fresh.steps[fresh], frame) = (step, caller),
                Outside::Nothing => {
                    self.fresh.steps[fresh].sp = sp;
                    return ended(true);
                }
                Outside::Unreadable => return ended(false),
                Outside::Unknown => return None,
            }
        }
        Some(Walk { fresh: MAX_DEPTH, reused: 0, whole: false })
    }

    /// The first step of the previous stack, from `start` outwards, that would now lead elsewhere.
    ///
    /// A frame that looks the same may have been left and entered again from another caller. These
    /// loads do not wait for one another, which makes them much cheaper than unwinding.
    #[inline]
    fn first_stale_step(&self, start: usize, mut fp: Address) -> Option<usize> {
        for index in start..MAX_DEPTH - 1 {
            let step = &self.previous.steps[index];
            // SAFETY: the previous stack is reusable, so its slots lie in the thread's own stack.
            let (returns_to, saved_fp) =
                unsafe { (memory::load(step.return_slot), memory::load(step.fp_slot)) };
            let fp_differs = (step.fp != Step::ANY_FP) & (step.fp != fp);
            if fp_differs
                | (registers::call_before(returns_to) != self.previous.addresses[index + 1])
            {
                return Some(index);
            }
            fp = select_unpredictable(step.fp_slot == step.return_slot, fp, Address(saved_fp));
        }
        None
    }

    #[cold]
    fn general_walk(&mut self, registers: &Registers) -> Walk {
        let mut frame = Some(registers.clone());
        let mut fresh = 0;
        while let Some(registers) = frame.filter(|_| fresh < MAX_DEPTH) {
            self.fresh.addresses[fresh] = registers.address;
            fresh += 1;
            frame = cfi::caller(&registers, &mut self.memory);
        }
        Walk { fresh, reused: 0, whole: false }
    }

    /// Makes the walk the previous stack, and returns how many outer addresses stay the same.
    #[inline]
    fn keep(&mut self, walk: &Walk) -> usize {
        let mut shared = walk.reused;
        for (depth, from) in (walk.reused..).zip((0..walk.fresh).rev()) {
            let (to, address) = (MAX_DEPTH - 1 - depth, self.fresh.addresses[from]);
            let same = (shared == depth) & (depth < self.depth);
            shared += usize::from(same & (self.previous.addresses[to] == address));
            self.previous.addresses[to] = address;
            self.previous.steps[to] = self.fresh.steps[from];
        }
        self.depth = walk.reused + walk.fresh;
        shared
    }
}
