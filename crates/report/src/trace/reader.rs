//! Opens a trace. It reads everything but the batches at once, and those as a stream.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use serde::Serialize;

use super::decoder::Decoder;
use super::packet::{self, Packet};
use super::schema::{self, Body};
use super::{Error, Event, Fault, LocationId, ModuleId, ProcessNumber, Time};
use crate::symbols::{FileAddress, Module};

/// As much of a trace as was whole when it was opened.
pub struct Trace {
    file: File,
    version: u32,
    start: schema::Start,
    /// False if the file is cut off, or is still being written.
    pub is_complete: bool,
    /// By number.
    pub processes: Vec<Process>,
    modules: Vec<Module>,
    locations: Vec<Location>,
    symbols: HashMap<LocationId, Vec<schema::Frame>>,
}

/// What one process did between a `fork` or an `exec`, and the next `exec` or its end.
pub struct Process {
    /// Its place in the trace.
    pub number: ProcessNumber,
    news: schema::Process,
    /// The part of the file that has its batches.
    batches: Option<Range<u64>>,
}

/// How a process left the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The trace stops first.
    Unknown = 0,
    /// It exited or was killed.
    Exited = 1,
    /// It executed another program.
    Executed = 2,
    /// The recording was ended while it ran.
    Running = 3,
    /// It wrote over the probe's memory.
    Garbled = 4,
}

/// A place in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Whose code it is.
    pub module: ModuleId,
    /// Outside all modules, the address in memory.
    pub address: FileAddress,
}

impl Trace {
    /// Opens a regular file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Before opening it, which for a pipe would wait.
        if !path.metadata()?.is_file() {
            return Err(Error::Foreign("not a regular file"));
        }
        let file = File::open(path)?;
        let (mut offset, end) = (packet::FIRST, file.metadata()?.len());
        let version = packet::read_version(&file)?;
        let mut trace = Self {
            file,
            version,
            start: schema::Start::default(),
            is_complete: false,
            processes: Vec::new(),
            modules: vec![Module::default()],
            locations: Vec::new(),
            symbols: HashMap::new(),
        };
        while let Some(packet) = Packet::at(&trace.file, offset, end)? {
            trace.take_in(&packet)?;
            offset = packet.end();
        }
        Ok(trace)
    }

    fn take_in(&mut self, packet: &Packet) -> Result<(), Error> {
        if self.is_complete
            || (packet.offset == packet::FIRST) != (packet.kind == schema::Start::KIND)
        {
            return Err(packet.damaged("is out of place"));
        }
        let index = (packet.process.0 as usize).wrapping_sub(1);
        let no_process = || packet.damaged("belongs to an unknown process");
        match packet.kind {
            schema::Start::KIND => self.start = packet.body(&self.file)?,
            schema::Process::KIND => {
                if index == self.processes.len() {
                    let news = schema::Process::default();
                    self.processes.push(Process { number: packet.process, news, batches: None });
                }
                let process = self.processes.get_mut(index).ok_or_else(no_process)?;
                packet.merge_into(&self.file, &mut process.news)?;
            }
            schema::Batch::KIND => {
                let process = self.processes.get_mut(index).ok_or_else(no_process)?;
                process.batches.get_or_insert(packet.offset..0).end = packet.end();
            }
            schema::Code::KIND => {
                let schema::Code { modules, locations } = packet.body(&self.file)?;
                self.modules.extend(modules.into_iter().map(
                    |schema::Module { path, build_id }| Module {
                        path: OsString::from_vec(path).into(),
                        build_id,
                    },
                ));
                for schema::Location { module, address } in locations {
                    if module as usize >= self.modules.len() {
                        return Err(packet.damaged("has a location in an unknown module"));
                    }
                    self.locations
                        .push(Location { module: ModuleId(module), address: FileAddress(address) });
                }
            }
            schema::Symbols::KIND => {
                let schema::Symbols { symbols } = packet.body(&self.file)?;
                self.symbols
                    .extend(symbols.into_iter().map(|s| (LocationId(s.location), s.frames)));
            }
            schema::Finish::KIND => {
                packet.body::<schema::Finish>(&self.file)?;
                self.is_complete = true;
            }
            _ => {}
        }
        Ok(())
    }

    /// The most bytes that there was one sample for, unless every block was recorded.
    pub fn sample_interval(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.start.sample_interval)
    }

    /// Whether the programs ran on their own malloc.
    pub fn is_system_malloc(&self) -> bool {
        self.start.system_malloc
    }

    /// When the recording began, since 1970.
    pub fn unix_nanoseconds(&self) -> u64 {
        self.start.unix_nanoseconds
    }

    /// The process of that number, or else the one with the highest peak.
    pub fn choose(&self, number: Option<u32>) -> Result<&Process, Error> {
        let mut processes = self.processes.iter();
        match number {
            Some(number) => processes.find(|process| process.number.0 == number),
            None => processes.max_by_key(|process| process.peak_bytes()),
        }
        .ok_or(Error::NoProcess(number))
    }

    /// Gives `hear` each event of `process`. It may refuse one, with words that complete "the
    /// packet …". After each batch, `progress` gets the part that is done, from 0 to 1.
    pub fn events(
        &self,
        process: &Process,
        mut progress: impl FnMut(f64),
        mut hear: impl FnMut(Event) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let Some(Range { start, end }) = process.batches else { return Ok(()) };
        let (mut offset, mut decoder) = (start, Decoder::new(self.version, self.sample_interval()));
        while let Some(packet) = Packet::at(&self.file, offset, end)? {
            offset = packet.end();
            if packet.kind == schema::Batch::KIND && packet.process == process.number {
                let batch = packet.body(&self.file)?;
                let decoded = decoder.decode(&batch, self.locations.len(), &mut hear);
                decoded.map_err(|fault| packet.damaged(fault))?;
                progress((offset - start) as f64 / (end - start) as f64);
            }
        }
        Ok(())
    }

    /// The location that an event has named.
    pub fn location(&self, id: LocationId) -> Location {
        self.locations[id.0 as usize]
    }

    /// The module that a location has named. That of code outside all modules has an empty path.
    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }

    /// The frames that the recorder found at a location, unless it did not get to it.
    pub(crate) fn frames(&self, id: LocationId) -> Option<&[schema::Frame]> {
        self.symbols.get(&id).map(Vec::as_slice)
    }
}

impl Process {
    /// As the recorder saw it.
    pub fn pid(&self) -> u32 {
        self.news.pid
    }

    /// As the process saw it.
    pub fn parent_pid(&self) -> u32 {
        self.news.parent_pid
    }

    /// From `argv[0]` on.
    pub fn arguments(&self) -> &[String] {
        &self.news.arguments
    }

    /// When it first called the probe.
    pub fn start(&self) -> Time {
        Time(self.news.start_time)
    }

    /// As the recorder last counted them.
    pub fn allocations(&self) -> u64 {
        self.news.allocations
    }

    /// As the recorder last counted them.
    pub fn peak_bytes(&self) -> u64 {
        self.news.peak_bytes
    }

    /// The calls that are known to be missing from its events.
    pub fn missed_calls(&self) -> u64 {
        self.news.missed_calls
    }

    /// Why it has no more events.
    pub fn ending(&self) -> Ending {
        let known = [Ending::Exited, Ending::Executed, Ending::Running, Ending::Garbled];
        known
            .into_iter()
            .find(|&ending| ending as u32 == self.news.ending)
            .unwrap_or(Ending::Unknown)
    }
}
