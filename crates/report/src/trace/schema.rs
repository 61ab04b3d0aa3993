//! The protocol buffers in the packets. A field keeps its number and meaning for good.

use prost::Message;

use crate::symbols;

/// A packet's kind. A reader skips those that it does not know.
pub trait Body: Message + Default {
    const KIND: u32;
}

macro_rules! kinds {
    ($($body:ty = $kind:literal),*) => {
        $(impl Body for $body { const KIND: u32 = $kind; })*
    };
}

kinds!(Start = 1, Process = 2, Code = 3, Symbols = 4, Batch = 5, Finish = 6);

/// The first packet.
#[derive(Message)]
pub struct Start {
    #[prost(string, tag = "1")]
    pub recorder: String,
    #[prost(uint64, tag = "2")]
    pub unix_nanoseconds: u64,
    #[prost(uint64, tag = "3")]
    pub sample_interval: u64,
    #[prost(bool, tag = "4")]
    pub system_malloc: bool,
}

/// News of a process. Later packets are merged into the first, as protocol buffers are.
#[derive(Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub parent_pid: u32,
    #[prost(string, repeated, tag = "3")]
    pub arguments: Vec<String>,
    #[prost(uint64, tag = "4")]
    pub start_time: u64,
    #[prost(uint64, tag = "5")]
    pub allocations: u64,
    #[prost(uint64, tag = "6")]
    pub peak_bytes: u64,
    #[prost(uint64, tag = "7")]
    pub missed_calls: u64,
    /// An [`Ending`](super::Ending).
    #[prost(uint32, tag = "8")]
    pub ending: u32,
}

/// The next modules and locations.
#[derive(Message)]
pub struct Code {
    #[prost(message, repeated, tag = "1")]
    pub modules: Vec<Module>,
    #[prost(message, repeated, tag = "2")]
    pub locations: Vec<Location>,
}

#[derive(Message)]
pub struct Module {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    #[prost(uint64, tag = "2")]
    pub address: u64,
}

/// The names of some locations, which need not have been defined yet.
#[derive(Message)]
pub struct Symbols {
    #[prost(message, repeated, tag = "1")]
    pub symbols: Vec<Symbol>,
}

#[derive(Message)]
pub struct Symbol {
    #[prost(uint32, tag = "1")]
    pub location: u32,
    /// Innermost first.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
}

#[derive(Message)]
pub struct Frame {
    /// Mangled.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, optional, tag = "2")]
    pub file: Option<String>,
    #[prost(uint32, optional, tag = "3")]
    pub line: Option<u32>,
}

impl From<symbols::Frame> for Frame {
    fn from(frame: symbols::Frame) -> Self {
        Self { name: frame.symbol, file: frame.file, line: frame.line }
    }
}

/// A process's next stacks, and then its next events.
#[derive(Message)]
pub struct Batch {
    /// For each stack, its number less its parent's.
    #[prost(uint32, repeated, tag = "1")]
    pub parent_distances: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub locations: Vec<u32>,
    #[prost(bytes = "vec", tag = "3")]
    pub events: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    pub sizes: Option<Column>,
    /// The ages and steps that name the freed blocks.
    #[prost(message, optional, tag = "5")]
    pub freed: Option<Column>,
}

/// Varints, cut after their first bytes.
#[derive(Message)]
pub struct Column {
    #[prost(bytes = "vec", tag = "1")]
    pub firsts: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub rests: Vec<u8>,
}

/// The last packet.
#[derive(Message)]
pub struct Finish {}
