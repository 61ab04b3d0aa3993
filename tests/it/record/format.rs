//! Traces that every later release must read, and the frame of a packet as the docs give it.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use serde_json::{Value, json};

use super::{json_of, through, totals};

pub const HEADER: &[u8; 16] = b"\x89clearheap\r\n\x01\0\0\0";

/// A trace of `known.c`, whose files are on no machine any more.
pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces").join(name)
}

#[derive(Clone)]
pub struct Packet {
    pub kind: u32,
    pub process: u32,
    pub body: Vec<u8>,
}

pub fn unpack(file: &[u8]) -> Vec<Packet> {
    let (mut rest, mut packets) = (file.strip_prefix(HEADER).unwrap(), Vec::new());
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

pub fn file(packets: &[Packet]) -> Vec<u8> {
    HEADER.iter().copied().chain(packets.iter().flat_map(Packet::pack)).collect()
}

#[test]
fn version_1_opens() {
    let of_process = |number| json_of(&sample("version-1.trace"), &["--process", number]);
    let [functions, threads, shop] = ["3", "5", "6"].map(of_process);
    assert_eq!(totals(&functions), [8, 6_543_272, 543_079]);
    assert_eq!(through(&threads, "unfreed", "visit"), [300, 300_000]);
    assert_eq!(threads["thread_count"], 301);
    assert_eq!(totals(&shop), [1310, 1_000_240, 240]);
    assert_eq!(shop["process"]["arguments"], json!(["./known", "shop"]));
    let frame = &shop["stacks"]["peak"][0]["frames"][0];
    assert_eq!(json!([frame["function"], frame["line"]]), json!(["load_table", 6]));

    let sampled = json_of(&sample("version-1-sampled.trace"), &[]);
    assert_eq!(sampled["sample_interval"], 65_536);
    assert_eq!(through(&sampled, "unfreed", "hold_large")[1], 29_294_592);
}

#[test]
fn unknown_packets_fields_and_notes_are_skipped() {
    let path = sample("version-1.trace");
    let mut packets = unpack(&std::fs::read(&path).unwrap());
    packets.iter_mut().for_each(|packet| packet.body.extend([15 << 3, 1]));
    let note = Packet { kind: 5, process: 3, body: vec![3 << 3 | 2, 2, 15 << 3 | 6, 7] };
    let end = packets.len() - 1;
    packets.splice(end..end, [note, Packet { kind: 99, process: 0, body: b"new".into() }]);

    let recording = super::Recording::new();
    std::fs::write(&recording.path, file(&packets)).unwrap();
    let reports: [Value; 2] =
        [&recording.path, &path].map(|path| json_of(path, &["--process", "3"]));
    assert_eq!(reports[0], reports[1]);
}
