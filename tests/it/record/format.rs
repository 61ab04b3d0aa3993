//! Traces that every later release must read, and the frame of a packet as the docs give it.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use serde_json::{Value, json};

use super::{json_of, through, totals};

/// The one that `record` writes.
pub const VERSION: u32 = 2;
const MAGIC: &[u8; 12] = b"\x89clearheap\r\n";

/// A trace of `known.c`, whose files are on no machine any more.
pub fn sample(version: u32, suffix: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("tests/traces/version-{version}{suffix}.trace"))
}

#[derive(Clone)]
pub struct Packet {
    pub kind: u32,
    pub process: u32,
    pub body: Vec<u8>,
}

pub fn header(version: u32) -> Vec<u8> {
    [&MAGIC[..], &version.to_le_bytes()].concat()
}

pub fn unpack(version: u32, file: &[u8]) -> Vec<Packet> {
    let (mut rest, mut packets) = (file.strip_prefix(&*header(version)).unwrap(), Vec::new());
    while let Some((head, after)) = rest.split_first_chunk::<16>() {
        let [kind, process, len] = [0, 1, 2].map(|n| u32::from_le_bytes(head.as_chunks().0[n]));
        let (packed, mut body) = (&after[..len as usize], Vec::new());
        GzDecoder::new(packed).read_to_end(&mut body).unwrap();
        packets.push(Packet { kind, process, body });
        rest = &after[packed.len()..];
    }
    packets
}

impl Packet {
    pub fn pack(&self) -> Vec<u8> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::none());
        packer.write_all(&self.body).unwrap();
        let packed = packer.finish().unwrap();
        let fields = [self.kind, self.process, packed.len() as u32].map(u32::to_le_bytes);
        let mut checksum = Crc::new();
        checksum.update(fields.as_flattened());
        [fields.as_flattened(), &checksum.sum().to_le_bytes(), &packed].concat()
    }
}

pub fn file(version: u32, packets: &[Packet]) -> Vec<u8> {
    header(version).into_iter().chain(packets.iter().flat_map(Packet::pack)).collect()
}

#[test]
fn every_version_opens() {
    (1..=VERSION).for_each(opens);
    let [first, second] = [1, 2].map(|version| json_of(&sample(version, "-sampled"), &[]));
    assert_eq!([&first["sample_interval"], &second["sample_interval"]], [65_536; 2]);
    assert_eq!(through(&first, "unfreed", "hold_large")[1], 29_294_592);
    assert_eq!(through(&second, "unfreed", "hold_large"), [300, 30_000_000]);
    assert_eq!(through(&second, "unfreed", "hold_small")[1], 17_751_040);
}

fn opens(version: u32) {
    let of_process = |number| json_of(&sample(version, ""), &["--process", number]);
    let [functions, threads, shop] = ["3", "5", "6"].map(of_process);
    assert_eq!(totals(&functions), [8, 6_543_272, 543_079]);
    assert_eq!(through(&threads, "unfreed", "visit"), [300, 300_000]);
    assert_eq!(threads["thread_count"], 301);
    assert_eq!(totals(&shop), [1310, 1_000_240, 240]);
    assert_eq!(shop["process"]["arguments"], json!(["./known", "shop"]));
    let frame = &shop["stacks"]["peak"][0]["frames"][0];
    assert_eq!(json!([frame["function"], frame["line"]]), json!(["load_table", 6]));
}

#[test]
fn unknown_packets_fields_and_notes_are_skipped() {
    let path = sample(1, "");
    let mut packets = unpack(1, &std::fs::read(&path).unwrap());
    packets.iter_mut().for_each(|packet| packet.body.extend([15 << 3, 1]));
    let note = Packet { kind: 5, process: 3, body: vec![3 << 3 | 2, 2, 15 << 3 | 6, 7] };
    let end = packets.len() - 1;
    packets.splice(end..end, [note, Packet { kind: 99, process: 0, body: b"new".into() }]);

    let recording = super::Recording::new();
    std::fs::write(&recording.path, file(1, &packets)).unwrap();
    let reports: [Value; 2] =
        [&recording.path, &path].map(|path| json_of(path, &["--process", "3"]));
    assert_eq!(reports[0], reports[1]);
}
