//! The command's end of the probe's rings: it reads them in rounds, and hands a [`Listener`] each
//! process's messages in the order in which they happened.
//!
//! A round notes the time, takes in new rings, and then empties all of them. If one call led to
//! another, its message was in its ring before the other's was stamped. So of the messages older
//! than the round, none can have a cause that is still missing. Younger ones wait for the next.

mod affinity;
mod process;
mod socket;

use std::io;
use std::num::NonZeroU8;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use clearheap_wire::{BySize, Message, Mode, Setup, Timestamp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::time::{ClockId, Timespec, clock_gettime};

use self::affinity::Affinity;
use self::process::Process;
use self::socket::Socket;

/// Rounds come as often as it takes to find the busiest ring about this full.
const FULLNESS: f64 = 0.25;
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
/// While messages come. A process takes about as long to exit, so little is left to do afterwards.
const LONGEST_BUSY_PAUSE: Duration = Duration::from_millis(2);
/// Also how often each process is looked at, unless there are many.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE_PER_LOOK: Duration = Duration::from_micros(500);

/// Whatever makes use of the messages.
pub trait Listener {
    /// What it keeps for each process.
    type Process;

    /// A process has come up, by `fork` or by `exec`.
    fn start(&mut self, identity: Identity) -> Self::Process;

    /// The process's next message.
    fn hear(
        &mut self,
        process: &mut Self::Process,
        ring: RingId,
        time: Timestamp,
        message: Message,
    );

    /// The status with which the process is to end, when it next waits to be heard.
    fn exit_status(&self, _process: &Self::Process) -> Option<NonZeroU8> {
        None
    }

    /// For how many bytes the process is to send one sample, from the round of `time` on.
    /// It has `spent` so long on samples since the last round.
    fn intervals<'a>(
        &mut self,
        _process: &'a mut Self::Process,
        _time: Timestamp,
        _spent: Duration,
    ) -> Option<&'a BySize<usize>> {
        None
    }

    /// A look at the process, between messages: every few milliseconds, and before its end.
    fn look(&mut self, _process: &mut Self::Process, _look: Look) {}

    /// No more will be heard of the process.
    fn end(&mut self, process: Self::Process, end: End);

    /// All that was due in this round has been heard.
    fn end_round(&mut self) {}

    /// Whether it wants no more messages. The programs then run on without sending any.
    fn is_done(&self) -> bool {
        false
    }
}

/// Who a process is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// As this command sees it.
    pub pid: u32,
    /// As the process sees it.
    pub parent: u32,
    /// When it first called the probe.
    pub birth: Timestamp,
    /// The first 2 KiB of them.
    pub arguments: Vec<String>,
}

/// A ring's number in its process, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RingId(pub usize);

/// How a process is doing.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    /// When.
    pub time: Timestamp,
    /// How much of its memory is rings that it has written to.
    pub ring_bytes: u64,
    /// How many of its calls no ring could take.
    pub missed: u32,
    /// Whether its end comes next. Its id may then be another's.
    pub is_last: bool,
}

/// Why no more is heard of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It exited or was killed.
    Exited,
    /// It executed another program, which starts as a process of its own.
    Executed,
    /// It still runs, but nobody listens.
    Abandoned,
    /// It wrote over one of its rings.
    Garbled,
}

/// The rings of a program and of all its descendants.
pub struct Collector<L: Listener> {
    socket: Socket,
    /// Oldest first.
    processes: Vec<Process<L>>,
    /// Only a recorder works while the program does. Other modes take turns with it.
    affinity: Option<Affinity>,
    pause: Duration,
    /// A sample leaves little to do, however long the pause.
    is_sampled: bool,
    next_look: Timestamp,
}

impl<L: Listener> Collector<L> {
    /// Listens where a probe with this setup will call.
    pub fn new(setup: Setup) -> io::Result<Self> {
        let (socket, pause) = (Socket::bind(setup)?, SHORTEST_PAUSE);
        let affinity = (setup.mode == Mode::Record).then(Affinity::new).flatten();
        let is_sampled = setup.sample.is_some();
        Ok(Self {
            socket,
            processes: Vec::new(),
            affinity,
            pause,
            is_sampled,
            next_look: Timestamp(0),
        })
    }

    /// Sleeps until it is time for a round, or `other` is readable.
    pub fn wait(&self, other: BorrowedFd) -> io::Result<()> {
        let mut files =
            [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&other, PollFlags::IN)];
        let pause = Timespec::try_from(self.pause).expect("a short pause");
        retry_on_intr(|| poll(&mut files, Some(&pause)))?;
        Ok(())
    }

    /// Reads all rings once.
    pub fn round(&mut self, listener: &mut L) -> io::Result<()> {
        let time = now();
        let looks = time >= self.next_look;
        if looks {
            let pause = LONGEST_PAUSE.max(PAUSE_PER_LOOK * self.processes.len() as u32);
            self.next_look = Timestamp(time.0 + pause.as_nanos() as u64);
            // Before the socket is read, so that every ring of a dead process is known.
            self.processes.iter_mut().for_each(Process::check_alive);
        }
        let had_none = self.processes.is_empty();
        while let Some((pid, memory)) = self.socket.receive()? {
            process::attach(&mut self.processes, pid, memory, listener);
        }

        // The first stacks bring the most work: their modules' debug data.
        if let Some(affinity) = self.affinity.as_mut().filter(|_| looks || had_none) {
            affinity.make_way(self.processes.iter().flat_map(Process::take_cpus));
        }

        let mut fullness: f64 = 0.0;
        for process in &mut self.processes {
            if listener.is_done() {
                process.end.get_or_insert(End::Abandoned);
            }
            fullness = fullness.max(process.read(time, listener));
            if looks && process.end.is_none() {
                process.look(listener);
            }
        }
        for process in self.processes.extract_if(.., |process| process.end.is_some()) {
            process.finish(listener);
        }
        listener.end_round();

        let stretch = (FULLNESS / fullness).min(2.0);
        let longest =
            if fullness > 0.0 && !self.is_sampled { LONGEST_BUSY_PAUSE } else { LONGEST_PAUSE };
        self.pause = self.pause.mul_f64(stretch).clamp(SHORTEST_PAUSE, longest);
        if fullness > 2.0 * FULLNESS {
            self.pause = SHORTEST_PAUSE;
        }
        Ok(())
    }

    /// Reads what is left, and lets the processes that still run go on alone.
    pub fn finish(mut self, listener: &mut L) -> io::Result<()> {
        self.round(listener)?;
        for mut process in self.processes {
            process.check_alive();
            process.finish(listener);
        }
        Ok(())
    }
}

/// The present, on the clock of the messages.
pub fn now() -> Timestamp {
    let time = clock_gettime(ClockId::Monotonic);
    Timestamp(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
