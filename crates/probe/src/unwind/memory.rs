//! Reads a stack that may be damaged, without ever faulting.

use clearheap_alloc::address::{Address, Span};
use rustix::process::getpid;
use rustix::thread::gettid;

use crate::system::{PAGE, is_readable};

const WORD: usize = size_of::<usize>();

/// A stack pointer further than this below the thread's known stack is on some other stack.
const REACH: usize = 64 << 20;

/// What is known to be readable.
#[derive(Default)]
pub struct StackMemory {
    /// The part of the thread's own stack that has been seen. It lasts as long as the thread.
    own: Span,
    /// The thread's own stack does not reach below this.
    floor: Address,
    /// The last other page that this walk read: a coroutine's or a signal stack's. It may be gone
    /// by the next walk.
    other: Option<Address>,
}

impl StackMemory {
    /// Starts a walk at `sp`.
    #[inline]
    pub fn enter(&mut self, sp: Address) {
        self.other = None;
        if !self.own.contains(sp) {
            self.extend_to(sp);
        }
    }

    /// Whether the walk read nothing but the thread's own stack.
    #[inline]
    pub fn stayed_in_own_stack(&self) -> bool {
        self.other.is_none()
    }

    /// The word at `slot`, if there is one.
    #[inline]
    pub fn read(&mut self, slot: Address) -> Option<usize> {
        let readable = slot.is_aligned(WORD) && (self.own.contains(slot) || self.visit(slot));
        // SAFETY: the word is aligned, so it lies within the one page that is known to be readable.
        readable.then(|| unsafe { load(slot) })
    }

    /// The same, if it lies in the part of the thread's own stack that has been seen.
    #[inline(always)]
    pub fn read_own(&self, slot: Address) -> Option<usize> {
        // SAFETY: the word is aligned, and that part is readable.
        (slot.is_aligned(WORD) && self.own.contains(slot)).then(|| unsafe { load(slot) })
    }

    #[cold]
    fn visit(&mut self, slot: Address) -> bool {
        let page = slot.align_down(PAGE);
        let readable = self.other == Some(page) || is_readable(page);
        if readable {
            self.other = Some(page);
        }
        readable
    }

    /// A stack ends at a guard page or a gap, so `sp` is on the thread's own if neither intervenes.
    #[cold]
    fn extend_to(&mut self, sp: Address) {
        if self.own.end == Address(0) {
            self.own = Span::at(stack_top().align_up(PAGE), 0);
        }
        let start = sp.align_down(PAGE);
        if start < self.floor || self.own.start - start > REACH {
            return;
        }
        // Upwards, because a read just below the main thread's stack would make it grow.
        let mut pages = (start.0..self.own.start.0).step_by(PAGE).map(Address);
        match pages.find(|&page| !is_readable(page)) {
            Some(gap) => self.floor = gap + PAGE,
            None => self.own.start = start,
        }
    }
}

/// An address in this thread's stack mapping, above all of its frames.
fn stack_top() -> Address {
    // SAFETY: neither call has preconditions.
    Address(unsafe {
        if gettid() == getpid() {
            // The kernel puts these bytes above the arguments' pointers.
            libc::getauxval(libc::AT_RANDOM) as usize
        } else {
            // glibc puts a thread's descriptor at the top of its stack.
            libc::pthread_self() as usize
        }
    })
}

/// # Safety
/// `slot` is aligned and readable.
#[inline]
pub unsafe fn load(slot: Address) -> usize {
    // SAFETY: the caller's promise. It is volatile because the word belongs to no Rust value.
    unsafe { slot.as_ptr::<usize>().read_volatile() }
}
