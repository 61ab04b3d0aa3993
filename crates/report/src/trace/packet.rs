//! The file's header, and the frame around each packet.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use flate2::bufread::GzDecoder;
use flate2::{Compress, Compression, Crc, FlushCompress};

use super::schema::Body;
use super::{Error, Fault, ProcessNumber};

/// The first and the last two bytes show a transfer that took the file for text.
const MAGIC: &[u8; 12] = b"\x89clearheap\r\n";
/// It rises only for a change that an older reader would misread.
pub const VERSION: u32 = 2;
/// Where the first packet starts.
pub const FIRST: u64 = 16;

const HEAD: usize = 16;
/// The most that a body takes, packed or unpacked.
const MAX_BODY: u32 = 16 << 20;
/// Level 1 packs these events to twice the size; higher levels take time and gain little.
const LEVEL: u32 = 2;
/// The most that gzip allows.
const WINDOW_BITS: u8 = 15;
/// A shorter part would not repay a table of codes.
const OWN_CODES: usize = 1024;

/// The process of a packet that belongs to none.
pub const NO_PROCESS: ProcessNumber = ProcessNumber(0);

/// The start of a file.
pub fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// The version that a file's header gives.
pub fn read_version(file: &File) -> Result<u32, Error> {
    let mut header = Vec::new();
    file.take(FIRST).read_to_end(&mut header)?;
    match header.strip_prefix(MAGIC).map(<[u8; 4]>::try_from) {
        Some(Ok(version)) => match u32::from_le_bytes(version) {
            0 => Err(Error::Foreign("not a clearheap trace")),
            known @ 1..=VERSION => Ok(known),
            newer => Err(Error::Newer(newer)),
        },
        _ if header.is_empty() => Err(Error::Foreign("empty")),
        _ if file_header().starts_with(&header) => Err(Error::Foreign("cut off within its header")),
        _ if header.starts_with(b"\x1f\x8b") || header.starts_with(b"\x28\xb5\x2f\xfd") => {
            Err(Error::Foreign("a compressed file, not a clearheap trace"))
        }
        _ => Err(Error::Foreign("not a clearheap trace")),
    }
}

/// A packet that is yet to be packed.
pub struct Unpacked {
    kind: u32,
    process: ProcessNumber,
    parts: Vec<Vec<u8>>,
}

impl Unpacked {
    /// Its body is all of `parts`, merged. Each is packed with codes of its own.
    pub fn new<B: Body>(process: ProcessNumber, parts: &[B]) -> Self {
        Self { kind: B::KIND, process, parts: parts.iter().map(B::encode_to_vec).collect() }
    }
}

/// Packs packets. Setting up its tables takes longer than most packets do.
pub struct Packer {
    gzip: Compress,
    bytes: Vec<u8>,
}

impl Packer {
    pub fn new() -> Self {
        Self { gzip: Compress::new_gzip(Compression::new(LEVEL), WINDOW_BITS), bytes: Vec::new() }
    }

    /// The packet's bytes in the file.
    pub fn pack(&mut self, Unpacked { kind, process, parts }: &Unpacked) -> io::Result<&[u8]> {
        let Self { gzip, bytes } = self;
        gzip.reset();
        bytes.clear();
        bytes.resize(HEAD, 0);
        // More than gzip can add, so each call below takes all its input.
        bytes
            .reserve(parts.iter().map(|part| part.len() + part.len() / 4 + 64).sum::<usize>() + 64);
        for part in parts.iter().filter(|part| !part.is_empty()) {
            let has_own_codes = part.len() >= OWN_CODES;
            let flush = if has_own_codes { FlushCompress::Sync } else { FlushCompress::None };
            gzip.compress_vec(part, bytes, flush)?;
        }
        gzip.compress_vec(&[], bytes, FlushCompress::Finish)?;

        let fields = [*kind, process.0, (bytes.len() - HEAD) as u32].map(u32::to_le_bytes);
        bytes[..12].copy_from_slice(fields.as_flattened());
        bytes[12..HEAD].copy_from_slice(&checksum(fields.as_flattened()).to_le_bytes());
        Ok(bytes)
    }
}

/// A packet that lies whole in a file.
pub struct Packet {
    pub kind: u32,
    pub process: ProcessNumber,
    pub offset: u64,
    len: u32,
}

impl Packet {
    /// The packet at `offset`, unless it reaches beyond `end`. The head has a checksum of its own,
    /// so that a damaged length is not taken for a file that is cut off.
    pub fn at(file: &File, offset: u64, end: u64) -> Result<Option<Self>, Error> {
        if offset + HEAD as u64 > end {
            return Ok(None);
        }
        let mut head = [[0; 4]; 4];
        file.read_exact_at(head.as_flattened_mut(), offset)?;
        let [kind, process, len, sum] = head.map(u32::from_le_bytes);
        let packet = Self { kind, process: ProcessNumber(process), offset, len };
        if sum != checksum(head[..3].as_flattened()) {
            return Err(packet.damaged("has a wrong checksum in its head"));
        }
        if len > MAX_BODY {
            return Err(packet.damaged("is too long"));
        }
        Ok((packet.end() <= end).then_some(packet))
    }

    /// Where the next starts.
    pub fn end(&self) -> u64 {
        self.offset + HEAD as u64 + u64::from(self.len)
    }

    /// Reads its body, and merges it into `body`.
    pub fn merge_into(&self, file: &File, body: &mut impl Body) -> Result<(), Error> {
        let mut packed = vec![0; self.len as usize];
        file.read_exact_at(&mut packed, self.offset + HEAD as u64)?;
        // A gzip member ends with its length when unpacked.
        let claimed = packed.last_chunk().map_or(0, |&len| u32::from_le_bytes(len));
        let mut bytes = Vec::with_capacity(claimed.min(MAX_BODY) as usize);
        match GzDecoder::new(&packed[..]).take(u64::from(MAX_BODY) + 1).read_to_end(&mut bytes) {
            Err(_) => Err(self.damaged("has a wrong checksum, or does not unpack")),
            Ok(len) if len > MAX_BODY as usize => Err(self.damaged("is too long")),
            Ok(_) => body.merge(&bytes[..]).map_err(|_| self.damaged("is not a protocol buffer")),
        }
    }

    pub fn body<B: Body>(&self, file: &File) -> Result<B, Error> {
        let mut body = B::default();
        self.merge_into(file, &mut body).map(|()| body)
    }

    pub fn damaged(&self, fault: Fault) -> Error {
        Error::Damaged { offset: self.offset, fault }
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}
