//! One process's rings, and their merging.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::num::NonZeroU8;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use clearheap_alloc::address::{Address, Span};
use clearheap_wire::{Message, Ring, Timestamp};
use memmap2::MmapRaw;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use rustix::thread::futex;

use super::{End, Identity, Listener, Look, RingId, now};

const NEVER: Timestamp = Timestamp(u64::MAX);

pub struct Process<L: Listener> {
    pid: Pid,
    birth: Timestamp,
    readers: Vec<Reader>,
    heard: L::Process,
    pub end: Option<End>,
}

/// The reading end of a ring.
struct Reader {
    memory: MmapRaw,
    /// Messages that are out of the ring, which is free to fill again while they are heard.
    words: Vec<usize>,
    /// The start of the next message.
    next: usize,
    /// The end of those that have waited a round. They are due whatever their time, which a process
    /// in another time namespace takes from another clock.
    waited: usize,
    is_new: bool,
    last_len: usize,
    total_words: usize,
}

/// Adds a ring to its process, which may be new.
pub fn attach<L: Listener>(
    processes: &mut Vec<Process<L>>,
    pid: Pid,
    memory: MmapRaw,
    listener: &mut L,
) {
    let Some((reader, identity)) = Reader::open(pid, memory) else { return };
    let birth = identity.birth;
    if let Some(index) = processes.iter().rposition(|process| process.pid == pid) {
        if processes[index].birth == birth {
            return processes[index].readers.push(reader);
        }
        let mut replaced = processes.remove(index);
        replaced.end = Some(End::Executed);
        replaced.finish(listener);
    }
    let heard = listener.start(identity);
    processes.push(Process { pid, birth, readers: vec![reader], heard, end: None });
}

impl<L: Listener> Process<L> {
    pub fn check_alive(&mut self) {
        if test_kill_process(self.pid) == Err(Errno::SRCH) {
            self.end.get_or_insert(End::Exited);
        }
    }

    /// Empties the rings, and passes on the messages from before `time`. Returns how full the
    /// fullest was, from 0 to 1.
    pub fn read(&mut self, time: Timestamp, listener: &mut L) -> f64 {
        let fullness = self.readers.iter_mut().map(Reader::fill).fold(0.0, f64::max);

        let due = |(index, reader): (usize, &Reader)| Some(Reverse((reader.due(time)?, index)));
        let mut queue: BinaryHeap<_> = self.readers.iter().enumerate().filter_map(due).collect();
        while let Some(Reverse((mut stamp, index))) = queue.pop() {
            let rival = queue.peek().map_or(NEVER, |Reverse((stamp, _))| *stamp);
            let reader = &mut self.readers[index];
            loop {
                let Some((message, len)) = Message::decode(&reader.words[reader.next..]) else {
                    self.end = Some(End::Garbled);
                    return fullness;
                };
                listener.hear(&mut self.heard, RingId(index), stamp, message);
                reader.next += len;
                match reader.due(time) {
                    Some(next) if next <= rival => stamp = next,
                    later => break queue.extend(later.map(|next| Reverse((next, index)))),
                }
            }
        }
        let exit_status = listener.exit_status(&self.heard).map_or(0, NonZeroU8::get);
        let spent = |reader: &Reader| reader.ring().header.sampling_time.swap(0, Relaxed);
        let spent = self.readers.iter().map(spent).map(Duration::from_nanos).sum();
        if let Some(intervals) = listener.intervals(&mut self.heard, time, spent) {
            self.readers.iter().for_each(|reader| reader.ring().header.set_intervals(intervals));
        }
        self.readers.iter().for_each(|reader| reader.acknowledge(exit_status));
        fullness
    }

    /// The CPUs of the threads that have written since the last time.
    pub fn take_cpus(&self) -> impl Iterator<Item = usize> {
        self.readers.iter().filter_map(|reader| reader.ring().header.take_cpu())
    }

    pub fn look(&mut self, listener: &mut L) {
        let touched =
            |reader: &Reader| Ring::size(reader.total_words).min(reader.memory.len()) as u64;
        let missed = |reader: &Reader| reader.ring().header.missed.load(Relaxed);
        let look = Look {
            time: now(),
            is_last: self.end.is_some(),
            ring_bytes: self.readers.iter().map(touched).sum(),
            missed: self.readers.iter().map(missed).fold(0, u32::saturating_add),
        };
        listener.look(&mut self.heard, look);
    }

    pub fn finish(mut self, listener: &mut L) {
        if self.end != Some(End::Garbled) {
            self.read(NEVER, listener);
        }
        let end = *self.end.get_or_insert(End::Abandoned);
        self.look(listener);
        listener.end(self.heard, end);
    }
}

impl Reader {
    fn open(pid: Pid, memory: MmapRaw) -> Option<(Self, Identity)> {
        ring_in(&memory)?;
        let mut reader = Self {
            memory,
            words: Vec::new(),
            next: 0,
            waited: 0,
            is_new: false,
            last_len: 0,
            total_words: 0,
        };
        reader.fill();
        let (Message::Process { birth, parent, arguments }, len) = Message::decode(&reader.words)?
        else {
            return None;
        };
        let arguments = arguments.strip_suffix(&[0]).unwrap_or(arguments).split(|&byte| byte == 0);
        let arguments = arguments.map(|word| String::from_utf8_lossy(word).into_owned()).collect();
        reader.next = len;
        // What else came with it has not waited: the rings that it depends on are yet to be read.
        reader.is_new = true;
        Some((reader, Identity { pid: pid.as_raw_pid() as u32, parent, birth, arguments }))
    }

    fn ring(&self) -> Ring<'_> {
        ring_in(&self.memory).expect("`open` has checked the size")
    }

    fn fill(&mut self) -> f64 {
        self.words.drain(..self.next);
        self.next = 0;
        self.waited = if mem::take(&mut self.is_new) { 0 } else { self.words.len() };

        let ring = ring_in(&self.memory).expect("`open` has checked the size");
        let len = ring.read(&mut self.words);
        self.total_words += len;
        // A writer waits only on a nearly full ring, which it may have seen during the last fill.
        if mem::replace(&mut self.last_len, len) + len + Message::MAX_WORDS > ring.capacity() {
            wake(ring.read_count());
        }
        len as f64 / ring.capacity() as f64
    }

    /// Tells the writer how far its messages have been heard.
    fn acknowledge(&self, exit_status: u8) {
        let header = self.ring().header;
        header.exit_status.store(exit_status.into(), Relaxed);
        header.round.fetch_add(1, Relaxed);
        let heard = (self.total_words - (self.words.len() - self.next)) as u32;
        if header.heard.swap(heard, SeqCst) != heard && header.is_awaited.load(SeqCst) {
            wake(&header.heard);
        }
    }

    /// The time of the next message, if it is to be heard in the round of `time`.
    #[inline]
    fn due(&self, time: Timestamp) -> Option<Timestamp> {
        Message::time(&self.words[self.next..])
            .filter(|&stamp| stamp < time || self.next < self.waited)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.ring().header.closed.store(true, SeqCst);
        wake(self.ring().read_count());
        wake(&self.ring().header.heard);
    }
}

fn ring_in(memory: &MmapRaw) -> Option<Ring<'_>> {
    // SAFETY: the mapping is readable and writable for as long as it is borrowed.
    unsafe { Ring::over(Span::at(Address::of(memory.as_ptr()), memory.len())) }
}

fn wake(count: &AtomicU32) {
    // If this fails, the writer's wait runs out.
    let _ = futex::wake(count, futex::Flags::empty(), 1);
}
