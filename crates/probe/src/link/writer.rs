//! The writing end of a ring.

use core::ptr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use clearheap_alloc::address::{Address, Span};
use clearheap_wire::{Message, Ring};
use rustix::fd::AsFd;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex::{self, Timespec};
use rustix::thread::sched_getcpu;

use super::clock::Clock;
use super::socket;
use crate::setup;

/// How long a writer waits before it asks again whether the command is still there.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

pub struct Writer {
    pub ring: Ring<'static>,
    /// Words that are known to be free. Looking at the reader's count would cost a cache miss.
    room: usize,
    clock: Clock,
    /// The reader's, at the last message.
    round: u32,
    is_closed: bool,
}

impl Writer {
    /// Makes the process's ring of that number, from 0, and hands it to the command.
    pub fn open(number: usize, first: &Message) -> Result<Self, Errno> {
        let len = Ring::size(capacity(number)?);
        let file = memfd_create(c"clearheap-ring", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, len as u64)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &file, 0) }?;

        // SAFETY: the mapping stays for good, unless this fails.
        let ring = unsafe { Ring::over(Span::at(Address::of(start), len)) }.ok_or(Errno::INVAL)?;
        let mut writer =
            Self { ring, room: 0, clock: Clock::default(), round: u32::MAX, is_closed: false };
        writer.write(first);

        // SAFETY: a child makes rings of its own.
        let shared = unsafe { madvise(start, len, Advice::LinuxDontFork) }
            .and_then(|()| socket::hand_over(file.as_fd()));
        shared.map(|()| writer).inspect_err(|_| {
            // SAFETY: the writer is gone, and nothing else refers to the mapping.
            let _ = unsafe { munmap(start, len) };
        })
    }

    #[inline(always)]
    pub fn write(&mut self, message: &Message) {
        let words = message.words();
        if words <= self.room || self.wait_for_room(words) {
            self.room -= words;
            if self.round != self.ring.header.round.load(Relaxed) {
                self.enter_round();
            }
            self.ring.write(self.clock.stamp(), message);
        }
    }

    #[cold]
    fn enter_round(&mut self) {
        self.round = self.ring.header.round.load(Relaxed);
        self.clock.expire();
        self.ring.header.tell_cpu(sched_getcpu());
    }

    /// Whether the command has stopped reading.
    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// False if the command has stopped reading.
    pub fn wait_until_heard(&mut self) -> bool {
        let (header, written) = (self.ring.header, self.ring.written());
        header.is_awaited.store(true, SeqCst);
        let heard = self.wait_for(&header.heard, |heard| heard == written);
        header.is_awaited.store(false, Relaxed);
        heard.is_some()
    }

    #[cold]
    fn wait_for_room(&mut self, words: usize) -> bool {
        let ring = self.ring;
        let read = self.wait_for(ring.read_count(), |read| words <= ring.room(read));
        read.inspect(|&read| self.room = ring.room(read)).is_some()
    }

    /// Waits until one of the reader's counts is enough, or the reader is gone.
    fn wait_for(&mut self, count: &AtomicU32, is_enough: impl Fn(u32) -> bool) -> Option<u32> {
        // A program in another network namespace cannot knock either, but its rings are still read.
        let mut has_stalled = false;
        while !self.is_closed {
            // A reader may answer and then leave at once, and that answer still holds.
            let has_left = self.ring.header.closed.load(SeqCst);
            let seen = count.load(SeqCst);
            if is_enough(seen) {
                return Some(seen);
            }
            self.is_closed = has_left || socket::knock() == Err(socket::GONE) && has_stalled;
            if !self.is_closed {
                let waited = futex::wait(count, futex::Flags::empty(), seen, Some(&PATIENCE));
                // A timer's signals may never let the wait run out.
                has_stalled = matches!(waited, Err(Errno::TIMEDOUT | Errno::INTR));
            }
        }
        (self.is_closed, self.room) = (true, 0);
        None
    }
}

/// In words. The first few rings hold a millisecond of the busiest program. A process with many
/// threads gets smaller ones, and so does a sampled one, which has each page to fault in.
fn capacity(number: usize) -> Result<usize, Errno> {
    let is_sampled = setup::get().is_some_and(|setup| setup.sample.is_some());
    let wanted: usize = if number < 4 && !is_sampled { 128 << 10 } else { 32 << 10 };
    // The limit on files holds for shared memory too, and the kernel kills for passing it.
    let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let mut choices = (Ring::MIN_CAPACITY.ilog2()..=wanted.ilog2()).rev().map(|log| 1 << log);
    choices.find(|&capacity| Ring::size(capacity) as u64 <= limit).ok_or(Errno::FBIG)
}
