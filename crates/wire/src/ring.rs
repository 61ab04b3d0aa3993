//! A queue of words in shared memory, with one writer and one reader.
//!
//! ```text
//! | header | . . . . | unread words | . . . . |
//!                    ^ read         ^ written       both count up for ever, and wrap
//! ```

use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use clearheap_alloc::address::{Address, Span};

use crate::{BySize, Message, Timestamp};

const WORD: usize = size_of::<usize>();
/// In words: enough messages to hide the way from another core.
const AHEAD: u32 = 96;

/// The start of a ring. All zeroes are an empty one.
#[repr(C)]
pub struct RingHeader {
    written: OwnLine<AtomicU32>,
    read: OwnLine<AtomicU32>,
    /// In a process's first ring: the calls that no ring could take.
    pub missed: AtomicU32,
    /// Set by the reader when it will read no more.
    pub closed: AtomicBool,
    /// The count of words that the reader has also acted on. It is a futex.
    pub heard: AtomicU32,
    /// Whether the writer waits on `heard`.
    pub is_awaited: AtomicBool,
    /// Unless it is 0, the reader wants the process to end with this status. It is set before `heard`.
    pub exit_status: AtomicU32,
    /// It changes with each of the reader's rounds, and so tells the writer that time has passed.
    pub round: AtomicU32,
    /// The nanoseconds that the writer has spent on samples, since the reader last took them.
    pub sampling_time: AtomicU64,
    /// One more than the writer's CPU, or 0.
    cpu: AtomicU32,
    /// Unless it is 0, the reader wants one sample for this many bytes.
    pub intervals: BySize<AtomicUsize>,
}

impl RingHeader {
    /// For the reader. An interval that stays the same stays in the writer's cache.
    pub fn set_intervals(&self, wanted: &BySize<usize>) {
        for (interval, &wanted) in self.intervals.0.iter().zip(&wanted.0) {
            if interval.load(Relaxed) != wanted {
                interval.store(wanted, Relaxed);
            }
        }
    }

    /// For the writer: says where it runs.
    pub fn tell_cpu(&self, cpu: usize) {
        self.cpu.store(cpu as u32 + 1, Relaxed);
    }

    /// For the reader: where the writer runs, if it has told since the last time.
    pub fn take_cpu(&self) -> Option<usize> {
        (self.cpu.swap(0, Relaxed) as usize).checked_sub(1)
    }
}

/// Keeps the two sides from writing to one cache line.
#[repr(C, align(128))]
struct OwnLine<T>(T);

/// One side's view of a ring.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    /// What both sides share besides the words.
    pub header: &'a RingHeader,
    /// A power of two in number.
    words: &'a [AtomicUsize],
}

impl<'a> Ring<'a> {
    /// The least capacity: it takes the longest message.
    pub const MIN_CAPACITY: usize = Message::MAX_WORDS.next_power_of_two();

    /// How many bytes a ring takes that has room for `capacity` words.
    pub const fn size(capacity: usize) -> usize {
        size_of::<RingHeader>() + capacity * WORD
    }

    /// The ring that fills `memory`, unless no ring has that size.
    ///
    /// # Safety
    /// `memory` is page-aligned, and stays readable and writable for `'a`.
    pub unsafe fn over(memory: Span) -> Option<Self> {
        let capacity = memory.len().checked_sub(Self::size(0))? / WORD;
        let valid = capacity.is_power_of_two() && (Self::MIN_CAPACITY..1 << 30).contains(&capacity);
        // SAFETY: both parts lie in `memory`, and consist of atomics, which may change at any time.
        valid.then(|| unsafe {
            let words = slice::from_raw_parts((memory.start + Self::size(0)).as_ptr(), capacity);
            Self { header: &*memory.start.as_ptr(), words }
        })
    }

    /// In words.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.words.len()
    }

    /// The count of words read. A writer that lacks room waits on it as a futex.
    pub fn read_count(&self) -> &'a AtomicU32 {
        &self.header.read.0
    }

    /// For the writer: the count of words written.
    pub fn written(&self) -> u32 {
        self.header.written.0.load(Relaxed)
    }

    /// For the writer: how many words it may write, when [`Self::read_count`] is `read`.
    pub fn room(&self, read: u32) -> usize {
        let unread = self.written().wrapping_sub(read);
        self.capacity().saturating_sub(unread as usize)
    }

    /// For the writer: appends a message, for which there must be room.
    #[inline(always)]
    pub fn write(self, time: Timestamp, message: &Message) {
        let mut written = self.header.written.0.load(Relaxed);
        // The reader has these lines in its cache, and stores wait for them in order.
        Address::of(self.word(written.wrapping_add(AHEAD))).prefetch_for_write();
        message.encode(time, |word| {
            self.word(written).store(word, Relaxed);
            written = written.wrapping_add(1);
        });
        self.header.written.0.store(written, Release);
    }

    /// For the reader: moves all whole messages to `to`, and returns their length in words.
    pub fn read(&self, to: &mut impl Extend<usize>) -> usize {
        let (read, written) =
            (self.read_count().load(Relaxed), self.header.written.0.load(Acquire));
        // A program may write over its rings, as over any of its memory.
        let len = (written.wrapping_sub(read) as usize).min(self.capacity());
        if len > 0 {
            let (before, from) = self.words.split_at(read as usize % self.capacity());
            let first = len.min(from.len());
            for part in [&from[..first], &before[..len - first]] {
                to.extend(part.iter().map(|word| word.load(Relaxed)));
            }
            self.read_count().store(written, Release);
        }
        len
    }

    #[inline(always)]
    fn word(&self, count: u32) -> &AtomicUsize {
        // SAFETY: the capacity is a power of two, so the masked index is below it.
        unsafe { self.words.get_unchecked(count as usize & (self.capacity() - 1)) }
    }
}
