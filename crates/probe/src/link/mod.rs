//! Each thread's way to the command.
//!
//! A thread gets a *seat* on its first call: a ring, an unwinder, a memo and a countdown. It never gives it
//! back, for a thread frees memory after its last destructor. Instead, a new thread takes over the
//! seat of a dead one. The child of a `fork` finds all seats zeroed, and starts afresh.

mod clock;
mod countdown;
mod seat;
mod socket;
mod writer;

use core::num::NonZeroUsize;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_wire::{Message, Module, Stack, Timestamp};

pub use self::countdown::Countdown;
pub use self::seat::count_missed;
use self::seat::{Seat, State};
use self::writer::Writer;
use crate::unwind::{Memo, Recalled, Unwinder};
use crate::{modules, setup};

/// Reading the clock twice takes half as long as a cheap sample.
const TIMED_EVERY: u64 = 8;
/// In nanoseconds.
const LONGEST_SAMPLE: u64 = 20_000;

/// What a thread sends with. The writer comes first, on the page that the seat's state is on.
#[repr(C)]
pub struct Thread {
    writer: Writer,
    /// The number of the newest module that the ring has announced.
    announced: usize,
    /// If the thread sends stacks, every capture must go through [`Self::send_with_stack`].
    pub unwinder: Unwinder,
    memo: Memo,
}

/// Runs `work` with the calling thread's link. It does not run once the command has stopped
/// listening, nor in a signal handler that has interrupted other such work.
#[inline(always)]
pub fn with_thread<T>(work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    let mut seat = Seat::current();
    if seat.state.get() != State::Ready {
        seat = seat.make_ready()?;
    }
    Some(seat.while_busy(work))
}

/// One thread's seat, for a process whose threads take turns with it and have no others. Then a
/// child of `vfork` can send too, which must not open a ring in its parent's name.
pub struct Line(Option<&'static Seat>);

impl Line {
    /// As [`with_thread`]. All zeroes are a line that takes the seat of its first user.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
        self.0 = self.0.or_else(|| Seat::current().make_ready());
        Some(self.0.filter(|seat| seat.state.get() == State::Ready)?.while_busy(work))
    }
}

/// Sends one message.
#[inline(always)]
pub fn send(message: &Message) {
    with_thread(
        #[inline(always)]
        |thread| thread.send(message),
    );
}

impl Thread {
    /// Waits while the ring is full.
    #[inline(always)]
    pub fn send(&mut self, message: &Message) {
        self.writer.write(message);
    }

    /// Sends the message that `with` makes of the program's stack.
    #[inline(always)]
    pub fn send_with_stack(&mut self, with: impl for<'a> Fn(Stack<'a>) -> Message<'a>) {
        match self.memo.capture_here(&mut self.unwinder) {
            Recalled::Known(id) => self.writer.write(&with(Stack::Known(id))),
            Recalled::New(stack, id) => {
                if self.announced != modules::count() {
                    announce_modules(&mut self.writer, &mut self.announced);
                }
                let fresh = &stack.addresses[..stack.addresses.len() - stack.shared];
                self.writer.write(&with(Stack::New { shared: stack.shared as u16, fresh, id }));
            }
        }
    }

    /// Counts a block off, and returns the bytes that it stands for if it is in the sample.
    #[inline]
    pub fn weigh(&self, size: usize) -> Option<NonZeroUsize> {
        let wanted = NonZeroUsize::new(self.writer.ring.header.intervals.of(size).load(Relaxed));
        let wanted = wanted.or_else(|| setup::get()?.shortest_interval())?;
        Countdown::of_thread().weigh(size, wanted)
    }

    /// The time, if this is one of the samples whose cost is measured.
    #[inline]
    pub fn start_sample(&self) -> Option<Timestamp> {
        Countdown::of_thread().random().is_multiple_of(TIMED_EVERY).then(clock::now)
    }

    /// Tells the command what sampling costs. A sample that takes very long has been preempted.
    #[inline]
    pub fn end_sample(&self, start: Option<Timestamp>) {
        if let Some(start) = start {
            let nanoseconds = (clock::now().0 - start.0).min(LONGEST_SAMPLE);
            self.writer.ring.header.sampling_time.fetch_add(TIMED_EVERY * nanoseconds, Relaxed);
        }
    }

    /// Announces the loaded modules that stacks have led into since the last time.
    pub fn announce_modules(&mut self) {
        announce_modules(&mut self.writer, &mut self.announced);
    }

    /// Waits until the command has acted on all that was sent. False if it has stopped listening.
    pub fn wait_until_heard(&mut self) -> bool {
        self.writer.wait_until_heard()
    }

    /// The status that the command wants the process to end with, or 0.
    pub fn exit_status(&self) -> u32 {
        self.writer.ring.header.exit_status.load(Relaxed)
    }

    /// Has the command read the rings now, and not within a few milliseconds.
    pub fn knock(&self) {
        let _ = socket::knock();
    }
}

#[cold]
fn announce_modules(writer: &mut Writer, announced: &mut usize) {
    let known = core::mem::replace(announced, modules::count());
    for module in modules::loaded().take_while(|module| module.number > known) {
        let &modules::Module { number, span, bias, path, build_id, .. } = module;
        writer.write(&Message::Module(Module {
            number: number as u32,
            span,
            bias,
            path,
            build_id,
        }));
    }
}
