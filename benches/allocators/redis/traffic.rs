//! The commands that redis is sent, the same on every allocator.

use std::io::{BufWriter, Write};

use anyhow::Result;
use fastrand::Rng;
use tempfile::NamedTempFile;

/// In one pass of `Traffic::serve`.
pub const REQUESTS: usize = 200_000;

/// Files of commands in redis's wire format.
pub struct Traffic {
    pub fill: NamedTempFile,
    /// Removes nine keys in ten, in random order.
    pub delete: NamedTempFile,
    /// Reads and overwrites the rest, and leaves the same data however often it is repeated.
    pub serve: NamedTempFile,
}

impl Traffic {
    pub fn generate(count: usize) -> Result<Self> {
        let mut random = Rng::with_seed(1);
        let mut keys: Vec<String> = (0..count).map(|number| format!("key:{number}")).collect();
        let fill = file_of(keys.iter().map(|key| set(key, &mut random)))?;
        random.shuffle(&mut keys);
        let (kept, deleted) = keys.split_at(count / 10);
        let delete = file_of(deleted.iter().map(|key| encode(&["DEL", key])))?;
        let serve = file_of((0..REQUESTS).map(|_| {
            let key = &kept[random.usize(..kept.len())];
            if random.bool() { set(key, &mut random) } else { encode(&["GET", key]) }
        }))?;
        Ok(Self { fill, delete, serve })
    }
}

/// Values have 16 bytes to 2 KiB, each doubling equally likely.
fn set(key: &str, random: &mut Rng) -> String {
    let low = 16 << random.u32(..7);
    encode(&["SET", key, &"v".repeat(random.usize(low..2 * low))])
}

fn encode(words: &[&str]) -> String {
    let strings: String =
        words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{strings}", words.len())
}

fn file_of(commands: impl Iterator<Item = String>) -> Result<NamedTempFile> {
    let mut file = BufWriter::new(NamedTempFile::new()?);
    for command in commands {
        file.write_all(command.as_bytes())?;
    }
    Ok(file.into_inner()?)
}
