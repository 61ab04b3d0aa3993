//! Cores with words changed at random. No view may panic or hang, and what it lists must add up.
//!
//! `FUZZ_ROUNDS` asks for more rounds than the default.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{env, io};

use clearheap_inspect::layout::{Layout, Question};
use clearheap_inspect::view::{Filter, Inspection, Verdict, View};
use clearheap_inspect::{Address, Report, Source};
use fastrand::Rng;
use object::{Object, ObjectSegment};

use super::subject::{Malloc, list, number, view};

/// The offsets of words that may mean something, for the file's own headers and each small or
/// well filled segment. `churn` fills its blocks with letters.
fn places(core: &[u8]) -> Vec<Vec<usize>> {
    let file = object::File::parse(core).unwrap();
    let mut ranges: Vec<_> =
        file.segments().filter(|s| s.permissions().writable()).map(|s| s.file_range()).collect();
    ranges.push((0, file.segments().next().unwrap().file_range().0));
    let meaningful = |&at: &usize| core[at..at + 8] != [0; 8] && !core[at + 7].is_ascii_lowercase();
    let words = |(start, len): (u64, u64)| {
        (start as usize..(start + len) as usize).step_by(8).filter(meaningful).collect()
    };
    ranges.into_iter().map(words).filter(|words: &Vec<_>| !words.is_empty()).collect()
}

fn word(core: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*core[at..].first_chunk().unwrap())
}

/// Returns whether the heap was found to be damaged.
fn try_views(core: &Path, random: &mut Rng) -> bool {
    let source = Source::Core(core.into());
    let all = Filter {
        addresses: Address(0)..=Address(u64::MAX),
        sizes: 0..=u64::MAX,
        states: vec!["top".into()],
    };
    let other = random.choice([View::Arenas, View::Bins, View::Leaks, View::Chunks(all)]).unwrap();
    if let Ok(layout) = Layout::of_process(&source, Question::Parts { symbols: false }) {
        layout.write(&mut io::sink()).unwrap();
    }
    let mut damaged = false;
    for view in [View::Summary, other, View::Verify] {
        let Ok(inspection) = Inspection::new(&source, None, &view, false) else { return true };
        inspection.write(&mut io::sink()).unwrap();
        damaged = inspection.verdict() == Some(Verdict::Damaged);
        for arena in
            serde_json::to_value(&inspection).unwrap()["arenas"].as_array().into_iter().flatten()
        {
            let regions = list(&arena["regions"])
                .iter()
                .map(|span| number(&span["end"]) - number(&span["start"]));
            let bytes = arena["bytes"].as_object().unwrap().values().map(number);
            assert_eq!(bytes.sum::<u64>(), regions.sum::<u64>(), "{arena:#}");
        }
    }
    damaged
}

fn fuzz(malloc: Malloc) {
    let mut subject = malloc.start("churn.c", &["1", "small"]);
    let Some(path) = subject.crash() else { return };
    let (core, file) =
        (fs::read(&path).unwrap(), OpenOptions::new().write(true).open(&path).unwrap());
    let places = places(&core);
    let rounds = env::var("FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let mut noticed = 0;
    for seed in 0..rounds {
        let mut random = Rng::with_seed(seed);
        let mut changed = Vec::new();
        for _ in 0..1 << random.u8(0..8) {
            let words = random.choice(&places).unwrap();
            let [at, other] = [(); 2].map(|()| *random.choice(words).unwrap());
            let value = match random.u8(0..6) {
                0 => 0,
                1 => random.u64(..),
                2 => u64::MAX << random.u8(0..64),
                3 => word(&core, at) ^ 1 << random.u8(0..64),
                4 => word(&core, at).wrapping_add_signed(16 * random.i64(-4..=4)),
                _ => word(&core, other),
            };
            file.write_all_at(&value.to_le_bytes(), at as u64).unwrap();
            changed.push(at);
        }
        println!("seed {seed}");
        noticed += u64::from(try_views(&path, &mut random));
        changed.into_iter().for_each(|at| file.write_all_at(&core[at..at + 8], at as u64).unwrap());
    }
    assert!(noticed > rounds / 4, "only {noticed} rounds did damage");
    assert_eq!(view(&path, &["verify"])["verdict"], "sound");
}

#[test]
fn damaged_glibc_heaps() {
    fuzz(Malloc::Glibc);
}

#[test]
fn damaged_clearheap_heaps() {
    fuzz(Malloc::Clearheap);
}

#[test]
fn any_overwritten_size_word_is_found() {
    for malloc in [Malloc::Glibc, Malloc::Clearheap] {
        let mut subject = malloc.start("churn.c", &["1", "small"]);
        let Some(path) = subject.crash() else { return };
        let (core, file) =
            (fs::read(&path).unwrap(), OpenOptions::new().write(true).open(&path).unwrap());
        let elf = object::File::parse(&*core).unwrap();
        let chunks = view(&path, &["chunks"]);
        let mut chunks = list(&chunks["chunks"]).to_vec();
        chunks.retain(|chunk| !chunk["size_word"].is_null() && !chunk["arena"].is_null());
        let mut random = Rng::with_seed(1);
        for chunk in random.choose_multiple(&chunks, 30) {
            let address = number(&chunk["address"]) - 8;
            let segment = elf
                .segments()
                .find(|s| (s.address()..s.address() + s.size()).contains(&address))
                .unwrap();
            let at = segment.file_range().0 + address - segment.address();
            file.write_all_at(&random.u64(1 << 40..).to_le_bytes(), at).unwrap();
            let inspection =
                Inspection::new(&Source::Core(path.clone()), None, &View::Verify, false).unwrap();
            assert_eq!(
                number(&serde_json::to_value(&inspection).unwrap()["damage"][0]["address"]),
                address,
                "{chunk}"
            );
            file.write_all_at(&core[at as usize..][..8], at).unwrap();
        }
    }
}
