//! What Rust programs do with the standard library.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use crate::Global;
use crate::blocks::{KIB, Random};
use crate::patterns::churn;

type Program = fn(usize) -> u64;

pub const ALL: &[(&str, Program)] = &[
    ("trees", trees),
    ("documents", documents),
    ("vectors", vectors),
    ("channel", channel),
    ("threads", threads),
];

struct Tree(Option<[Box<Tree>; 2]>);

impl Tree {
    fn new(depth: usize) -> Box<Self> {
        Box::new(Self((depth > 0).then(|| [Self::new(depth - 1), Self::new(depth - 1)])))
    }

    fn nodes(&self) -> u64 {
        1 + self.0.iter().flatten().map(|child| child.nodes()).sum::<u64>()
    }
}

/// Builds, walks and drops trees of boxes.
fn trees(scale: usize) -> u64 {
    let mut random = Random(1);
    (0..1000 * scale).map(|_| black_box(Tree::new(4 + random.below(13))).nodes()).sum()
}

/// Clones, edits and replaces maps of strings.
fn documents(scale: usize) -> u64 {
    let (mut random, mut checksum) = (Random(1), 0);
    let mut documents = HashMap::<usize, BTreeMap<String, Vec<String>>>::new();
    for _ in 0..100_000 * scale {
        let model = documents.get(&random.below(10_000 * scale));
        let mut document = model.cloned().unwrap_or_default();
        for _ in 0..random.below(8) {
            let values = document.entry(format!("field {}", random.below(16))).or_default();
            values.truncate(3);
            values.push("x".repeat(random.size(&(8..128))));
        }
        checksum += document.len() as u64;
        documents.insert(random.below(5000 * scale), document);
    }
    checksum
}

/// Vectors of 16 bytes to 1 MiB, that double as they are extended or that start as zeros.
fn vectors(scale: usize) -> u64 {
    let (mut random, mut checksum) = (Random(1), 0);
    let mut table = vec![Vec::new(); 200 * scale];
    for _ in 0..30_000 * scale {
        let len = random.size(&(16..KIB * KIB));
        let mut bytes = if random.below(4) == 0 { vec![0_u8; len] } else { vec![1; 16] };
        while bytes.len() < len {
            bytes.extend_from_within(..bytes.len().min(len - bytes.len()));
        }
        checksum += u64::from(bytes[len / 2]);
        table[random.below(200 * scale)] = bytes;
    }
    checksum + black_box(table).len() as u64
}

/// One thread makes batches of messages, and another drops them.
fn channel(scale: usize) -> u64 {
    let (sender, receiver) = mpsc::sync_channel::<Vec<Vec<u8>>>(16);
    thread::spawn(move || {
        let mut random = Random(1);
        let mut message = |_| vec![1; random.size(&(16..512))];
        (0..2000 * scale).try_for_each(|_| sender.send((0..2000).map(&mut message).collect()))
    });
    receiver.into_iter().flatten().map(|message| message.len() as u64).sum()
}

/// Eight threads, each with blocks of its own.
fn threads(scale: usize) -> u64 {
    let work = move || churn(&mut Global, 5000 * scale, 16..2 * KIB, &[8], 2_000_000 * scale);
    [work; 8].map(thread::spawn).into_iter().map(|thread| thread.join().unwrap()).sum()
}
