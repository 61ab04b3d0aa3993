//! The profile as pprof's `profile.proto` has it, with the sample types of Go's heap profiles.

use std::hash::Hash;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use crate::profile::stacks::{Call, CallId, NodeId, Stacks};
use crate::profile::{Measure, Profile};

/// Writes the packed file. pprof starts with the sample type of `first`.
pub fn pprof(out: &mut dyn Write, profile: &Profile, first: Measure) -> io::Result<()> {
    // `inuse_objects` goes with `inuse_space`, and is the one that no measure ranks by.
    let mut types: Vec<_> =
        profile.measures().map(|m| (type_name(m), m, m.counts_blocks())).collect();
    types.push(("inuse_objects", Measure::Unfreed, true));

    let mut tables = Tables::default();
    tables.string("");
    for (stack, amounts) in &profile.stacks.rows {
        let values = types.iter().map(|&(_, measure, counts_blocks)| {
            let amount = amounts.get(measure);
            (if counts_blocks { amount.blocks } else { amount.bytes }).round() as i64
        });
        let values: Vec<_> = values.collect();
        if values.iter().any(|&value| value != 0) {
            let locations = tables.locations_of(&profile.stacks, *stack);
            tables.file.samples.push(Sample { locations, values });
        }
    }
    let sample_types = types.iter().map(|&(name, _, counts_blocks)| ValueType {
        name: tables.string(name),
        unit: tables.string(if counts_blocks { "count" } else { "bytes" }),
    });
    let file = File {
        sample_types: sample_types.collect(),
        default_sample_type: tables.string(type_name(first)),
        period_type: Some(ValueType { name: tables.string("space"), unit: tables.string("bytes") }),
        period: profile.trace.sample_interval().map_or(1, u64::from),
        unix_nanoseconds: profile.trace.unix_nanoseconds(),
        duration_nanoseconds: profile.end().0.saturating_mul(1000),
        ..tables.file
    };
    let mut packer = GzEncoder::new(out, Compression::fast());
    packer.write_all(&file.encode_to_vec())?;
    packer.try_finish()
}

fn type_name(measure: Measure) -> &'static str {
    match measure {
        Measure::Growth => "growth_space",
        Measure::Peak => "peak_space",
        Measure::Allocations => "alloc_objects",
        Measure::Allocated => "alloc_space",
        Measure::ShortLived => "short_lived_objects",
        Measure::Unfreed => "inuse_space",
    }
}

/// The file, and the ids of what it has already.
#[derive(Default)]
struct Tables {
    file: File,
    strings: HashMap<String, u64>,
    mappings: HashMap<(u64, u64), u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<Vec<CallId>, u64>,
}

impl Tables {
    /// A location is a frame together with those that were inlined into it.
    fn locations_of(&mut self, stacks: &Stacks, stack: NodeId) -> Vec<u64> {
        let (mut ids, mut calls) = (Vec::new(), Vec::new());
        for frame in stacks.frames(stack) {
            calls.push(frame.call);
            if !frame.is_inlined {
                let known = self.locations.get(&calls).copied();
                ids.push(known.unwrap_or_else(|| self.add_location(stacks, &calls)));
                calls.clear();
            }
        }
        ids
    }

    fn add_location(&mut self, stacks: &Stacks, calls: &[CallId]) -> u64 {
        let (id, innermost) = (self.locations.len() as u64 + 1, &stacks[calls[0]]);
        let location = Location {
            id,
            mapping: self.mapping(innermost),
            address: innermost.address.map_or(0, |address| address.0),
            lines: calls.iter().map(|&call| self.line(&stacks[call])).collect(),
        };
        self.file.locations.push(location);
        self.locations.insert(calls.to_vec(), id);
        id
    }

    fn line(&mut self, call: &Call) -> Line {
        let name = self.string(&call.name());
        let file = self.string(call.file.as_deref().unwrap_or_default());
        let function = |id| Function { id, name, file };
        let function = entry(&mut self.functions, (name, file), &mut self.file.functions, function);
        Line { function, line: call.line.unwrap_or_default().into() }
    }

    fn mapping(&mut self, call: &Call) -> u64 {
        let build_id: String =
            call.module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (path, build_id) =
            (self.string(&call.module.path.to_string_lossy()), self.string(&build_id));
        let mapping = |id| Mapping { id, path, build_id, has_functions: true };
        entry(&mut self.mappings, (path, build_id), &mut self.file.mappings, mapping)
    }

    /// Strings count from 0.
    fn string(&mut self, text: &str) -> u64 {
        entry(&mut self.strings, text.into(), &mut self.file.strings, |_| text.into()) - 1
    }
}

/// The id of `key`'s item in `table`, from 1.
fn entry<K: Hash + Eq, T>(
    ids: &mut HashMap<K, u64>,
    key: K,
    table: &mut Vec<T>,
    make: impl FnOnce(u64) -> T,
) -> u64 {
    *ids.entry(key).or_insert_with(|| {
        table.push(make(table.len() as u64 + 1));
        table.len() as u64
    })
}

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    unix_nanoseconds: u64,
    #[prost(uint64, tag = "10")]
    duration_nanoseconds: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// So that pprof does not look for the module's file.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}
