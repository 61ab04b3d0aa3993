//! Turns the probe's messages into a trace.
//!
//! ```text
//! rings ─▶ Recorder ─ packets ─────────────────────▶ a thread that packs and writes
//!              └───── new locations ─▶ a thread that finds their names ──┘
//! ```
//!
//! Names are found while the program runs, because its files may be gone afterwards.

mod blocks;
mod code;
mod namer;
mod near;
mod output;
mod pace;
mod process;
mod stacks;

use std::fs::File;
use std::io;
use std::time::{Duration, SystemTime};

use clearheap_wire::{BySize, Message, Setup, Timestamp};

use self::code::Code;
use self::output::Output;
use self::pace::Pace;
use self::process::Process;
use crate::collect::{self, End, Identity, Listener, Look, RingId};
use crate::trace::packet::NO_PROCESS;
use crate::trace::{Ending, ProcessNumber, Time, schema};

/// A batch ends at this many bytes, which pack well, or at this age, which is what a reader of the
/// growing file lags by.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_AGE: Duration = Duration::from_millis(250);

/// A [`Listener`] that writes a trace.
pub struct Recorder {
    output: Output,
    code: Code,
    start: Timestamp,
    setup: Setup,
    summary: Summary,
}

/// What a recording holds.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// Each `exec` makes one more.
    pub processes: u32,
    /// In all processes; an estimate under sampling.
    pub allocations: u64,
    /// Calls that could not be recorded.
    pub missed_calls: u64,
    /// Processes that wrote over the probe's memory.
    pub garbled: u32,
    /// The size of the trace, or `None` if a write failed.
    pub file_bytes: Option<u64>,
}

impl Recorder {
    /// Starts a trace. If a write fails, the recording ends and `on_failure` is called at once.
    pub fn new(
        file: File,
        setup: &Setup,
        on_failure: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<Self> {
        let output = Output::new(file, on_failure)?;
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start = schema::Start {
            recorder: concat!("clearheap ", env!("CARGO_PKG_VERSION")).into(),
            unix_nanoseconds: since_1970.as_nanos() as u64,
            sample_interval: setup.sample.map_or(0, |bytes| bytes.get() as u64),
            system_malloc: setup.system_malloc,
        };
        output.packets.send(NO_PROCESS, &start);
        let code = Code::new(output.packets.clone(), setup.sample.is_some())?;
        Ok(Self { output, code, start: collect::now(), setup: *setup, summary: Summary::default() })
    }

    /// Waits for the last names, and ends the trace.
    pub fn finish(self) -> Summary {
        self.code.finish();
        self.output.packets.send(NO_PROCESS, &schema::Finish {});
        Summary { file_bytes: self.output.finish(), ..self.summary }
    }

    #[inline]
    fn time(&self, stamp: Timestamp) -> Time {
        Time(stamp.0.saturating_sub(self.start.0) / 1000)
    }

    #[inline(never)]
    fn flush(&mut self, process: &mut Process, ending: Ending) {
        self.code.ask_for_names();
        self.code.flush();
        self.output.packets.send_parts(process.number, &process.take_batch());
        self.output.packets.send(process.number, &process.news(ending));
    }
}

impl Listener for Recorder {
    type Process = Process;

    fn start(&mut self, Identity { pid, parent, birth, arguments }: Identity) -> Process {
        self.summary.processes += 1;
        let (number, start) = (ProcessNumber(self.summary.processes), self.time(birth));
        let news = schema::Process {
            pid,
            parent_pid: parent,
            arguments,
            start_time: start.0,
            ..Default::default()
        };
        self.output.packets.send(number, &news);
        Process::new(number, pid, Pace::new(&self.setup, start))
    }

    #[inline(always)]
    fn hear(&mut self, process: &mut Process, ring: RingId, stamp: Timestamp, message: Message) {
        process.hear(ring, self.time(stamp), message, &mut self.code);
        if process.batch_bytes() >= BATCH_BYTES {
            self.flush(process, Ending::Unknown);
        }
    }

    fn intervals<'a>(
        &mut self,
        process: &'a mut Process,
        time: Timestamp,
        spent: Duration,
    ) -> Option<&'a BySize<usize>> {
        process.choose_intervals(self.time(time), spent)
    }

    fn look(&mut self, process: &mut Process, look: Look) {
        let time = self.time(look.time);
        process.look(time, look);
        let [since, now] = [process.batch_start, time].map(|time| Duration::from_micros(time.0));
        if process.batch_bytes() > 0 && now >= since + output::patience(now, BATCH_AGE) {
            self.flush(process, Ending::Unknown);
        }
    }

    fn end(&mut self, mut process: Process, end: End) {
        let ending = match end {
            End::Exited => Ending::Exited,
            End::Executed => Ending::Executed,
            End::Abandoned => Ending::Running,
            End::Garbled => Ending::Garbled,
        };
        self.flush(&mut process, ending);
        let news = process.news(ending);
        self.summary.allocations += news.allocations;
        self.summary.missed_calls += news.missed_calls;
        self.summary.garbled += u32::from(end == End::Garbled);
    }

    fn end_round(&mut self) {
        self.code.ask_for_names();
    }

    fn is_done(&self) -> bool {
        self.output.has_failed()
    }
}
