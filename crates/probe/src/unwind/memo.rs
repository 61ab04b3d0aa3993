//! Recognises a stack that the thread has had before, without unwinding it.
//!
//! Where a walk leads depends only on the frame that it starts at, and on the words that it reads.
//! An *entry* holds both. Its words can be read again all at once, where a walk waits for each.
//!
//! ```text
//! index ─▶ | start | check, check, check, check | check, …        a check: | value: 48 | place: 16 |
//!   ▲                         │ differs
//!   └── the word that is there┘
//! ```
//!
//! Stacks that start alike part at some word, whose value leads to the next entry to try.

use clearheap_alloc::address::Address;
use clearheap_wire::{MAX_DEPTH, MemoId};

use super::{Frame, Registers, Stack, Step, Unwinder, memory};
use crate::modules::{self, Generation};

const WORD: usize = size_of::<usize>();
/// Room for about 2,000 stacks. A full memo starts afresh.
const LINES: usize = 1 << 14;
const INDEX_BITS: u32 = 13;
/// After so many entries, unwinding would have been as quick.
const MAX_TRIES: usize = 12;

const _: () = assert!(LINES <= 1 << u16::BITS && 2 * MAX_DEPTH / CHECKS + 2 < LINES);

/// One thread's memo. All zeroes are an empty one.
#[repr(C)]
pub struct Memo {
    generation: Generation,
    /// The last line that is in use. The first never is.
    last: usize,
    index: [Option<MemoId>; 1 << INDEX_BITS],
    /// An entry is a head and then its checks. Its id is the place of its head.
    lines: [Line; LINES],
}

/// The program's part of a stack.
pub enum Recalled<'a> {
    /// It is the one that was last given this id.
    Known(MemoId),
    /// It has been unwound, and has this id from now on if it can be recognised.
    New(Stack<'a>, Option<MemoId>),
}

/// Where in the index the stack that was not found belongs.
#[derive(Clone, Copy)]
struct Vacancy {
    start: Frame,
    place: usize,
}

const CHECKS: usize = 4;

#[derive(Clone, Copy)]
#[repr(align(32))]
union Line {
    head: Head,
    checks: [Check; CHECKS],
}

#[derive(Clone, Copy)]
struct Head {
    /// Its `fp` is [`Step::ANY_FP`] unless the walk depended on it.
    start: Frame,
    /// How many lines of checks follow.
    lines: usize,
}

/// A word of the stack, by its distance from the start's `sp`, and its low 48 bits.
#[derive(Clone, Copy)]
struct Check(usize);

impl Check {
    fn new(sp: Address, slot: Address) -> Option<Self> {
        let place = u16::try_from((slot - sp) / WORD).ok()?;
        // SAFETY: the walk has just read this slot.
        Some(Self(unsafe { memory::load(slot) } << 16 | usize::from(place)))
    }

    /// Zero if the word is the same as it was.
    ///
    /// # Safety
    /// The check was made at `sp`, in this thread's own stack.
    #[inline(always)]
    unsafe fn change(self, sp: Address) -> usize {
        // SAFETY: the caller's promise; that stack lasts as long as the thread.
        let word = unsafe { memory::load(sp + usize::from(self.0 as u16) * WORD) };
        (word ^ self.0 >> 16) << 16
    }
}

impl Memo {
    /// The index of each id is below this.
    pub const IDS: usize = LINES;

    /// The stack that starts at `registers`. It and `unwinder` must serve the same thread.
    #[inline(always)]
    pub fn capture<'a>(
        &mut self,
        unwinder: &'a mut Unwinder,
        registers: &Registers,
    ) -> Recalled<'a> {
        match self.recall(unwinder, Frame::of(registers)) {
            Ok(id) => Recalled::Known(id),
            Err(vacancy) => self.unwind(unwinder, registers, vacancy),
        }
    }

    /// The same for the calling function's own stack. Most calls need only three registers.
    #[inline(always)]
    pub fn capture_here<'a>(&mut self, unwinder: &'a mut Unwinder) -> Recalled<'a> {
        match self.recall(unwinder, Frame::here()) {
            Ok(id) => Recalled::Known(id),
            Err(vacancy) => self.unwind(unwinder, &Registers::here(), vacancy),
        }
    }

    /// Forgets all stacks, as it must for another thread.
    #[cold]
    pub fn clear(&mut self) {
        if self.last != 0 {
            self.index.fill(None);
        }
        (self.generation, self.last) = (modules::generation(), 0);
    }

    #[inline(always)]
    fn recall(&mut self, unwinder: &Unwinder, frame: Frame) -> Result<MemoId, Option<Vacancy>> {
        if self.generation != modules::generation() {
            self.clear();
        }
        let start = unwinder.leave_probe(frame).ok_or(None)?;
        self.find(start).map_err(|place| Some(Vacancy { start, place }))
    }

    /// The entry, or else the place in the index that is to lead to it.
    #[inline(always)]
    fn find(&self, start: Frame) -> Result<MemoId, usize> {
        let mut key = first_key(start);
        for _ in 1..MAX_TRIES {
            let id = self.index[place(key)].ok_or(place(key))?;
            match self.difference(id, start) {
                None => return Ok(id),
                Some(difference) => key = mix(key ^ difference),
            }
        }
        let last = self.index[place(key)];
        last.filter(|&id| self.difference(id, start).is_none()).ok_or(place(key))
    }

    /// A number that depends on where the present stack first parts from an entry, if it does.
    #[inline(always)]
    fn difference(&self, id: MemoId, Frame { address, sp, fp }: Frame) -> Option<usize> {
        // SAFETY: the index has only the places of heads.
        let Head { start, lines } = unsafe { self.lines.get_unchecked(id.index()).head };
        if (start.address != address) | (start.sp != sp) {
            return Some(0);
        }
        if start.fp != Step::ANY_FP && start.fp != fp {
            return Some(fp.0);
        }
        // SAFETY: that many lines of checks follow a head, and they were made at this `sp`.
        unsafe {
            let lines = self.lines.get_unchecked(id.index() + 1..id.index() + 1 + lines);
            lines.iter().find_map(|line| {
                let changes = line.checks.map(|check| check.change(sp));
                // The words beyond the first that differs may be anything.
                let first =
                    || changes.into_iter().rfold(0, |later, it| if it != 0 { it } else { later });
                (changes.into_iter().fold(0, |all, change| all | change) != 0).then(first)
            })
        }
    }

    #[inline(never)]
    fn unwind<'a>(
        &mut self,
        unwinder: &'a mut Unwinder,
        registers: &Registers,
        vacancy: Option<Vacancy>,
    ) -> Recalled<'a> {
        let shared = unwinder.capture_from(vacancy.map(|it| it.start), registers);
        let id = vacancy.and_then(|vacancy| self.add(vacancy, unwinder.steps()?));
        Recalled::New(unwinder.stack(shared).without_probe(), id)
    }

    fn add(&mut self, mut vacancy: Vacancy, steps: &[Step]) -> Option<MemoId> {
        let start = vacancy.start;
        if self.last + 2 + 2 * steps.len() / CHECKS >= LINES {
            self.clear();
            vacancy.place = place(first_key(start));
        }
        let (at, mut count) = (self.last + 1, 0);
        let mut head = Head { start: Frame { fp: Step::ANY_FP, ..start }, lines: 0 };
        let mut push = |slot| {
            let (line, check) =
                (&mut self.lines[at + 1 + count / CHECKS], Check::new(start.sp, slot)?);
            // SAFETY: any bytes are checks. Repeating the newest fills the last line.
            unsafe { line.checks[count % CHECKS..].fill(check) };
            count += 1;
            Some(())
        };
        // Where the present frame pointer was read, unless it is still the start's.
        let mut fp_slot = None;
        for step in steps {
            match (step.fp, fp_slot) {
                (Step::ANY_FP, _) => {}
                (Step::NO_FP, _) => return None,
                (fp, None) => head.start.fp = fp,
                (_, Some(slot)) => push(slot)?,
            }
            push(step.return_slot)?;
            if step.fp_slot != step.return_slot {
                fp_slot = Some(step.fp_slot);
            }
        }
        head.lines = count.div_ceil(CHECKS);
        self.lines[at] = Line { head };
        self.last = at + head.lines;
        self.index[vacancy.place] = MemoId::new(at as u16);
        self.index[vacancy.place]
    }
}

#[inline(always)]
fn first_key(start: Frame) -> usize {
    mix(start.address.0 ^ start.sp.0.rotate_left(24))
}

#[inline(always)]
fn mix(key: usize) -> usize {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn place(key: usize) -> usize {
    key >> (usize::BITS - INDEX_BITS)
}
