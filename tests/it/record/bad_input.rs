//! Files that are cut off, damaged, foreign or newer.

use std::path::Path;
use std::{env, fs, io};

use clearheap_report::profile::show::{self, Extent};
use clearheap_report::profile::{Measure, Profile, Window};
use clearheap_report::trace::{Error, Time, Trace};

use super::format::{Packet, VERSION, file, header, sample, unpack};
use super::{Recording, known, totals};
use crate::support::{Run, clearheap};

fn whole() -> Vec<u8> {
    fs::read(sample(1, "")).unwrap()
}

#[test]
fn a_file_that_is_no_good_is_named_for_what_it_is() {
    let changed = |at: usize, byte: u8| {
        let mut bytes = whole();
        bytes[at] ^= byte;
        bytes
    };
    let double_free = |mut packets: Vec<Packet>| {
        let batch = Packet { kind: 5, process: 3, body: vec![3 << 3 | 2, 2, 2, 2] };
        packets.insert(packets.len() - 1, batch);
        file(1, &packets)
    };
    let recording = Recording::new();
    for (bytes, complaint) in [
        (Vec::new(), "it is empty"),
        (b"main;malloc 12\n".into(), "it is not a clearheap trace"),
        (b"\x28\xb5\x2f\xfd heaptrack's".into(), "a compressed file"),
        (header(1)[..9].into(), "cut off within its header"),
        (header(1), "cut off before its first process"),
        (changed(12, 2), "its format has version 3, and this clearheap reads up to 2"),
        (changed(25, 1), "damaged: the packet at byte 16 has a wrong checksum in its head"),
        (changed(50, 1), "damaged: the packet at byte 16 has a wrong checksum, or"),
        (double_free(unpack(1, &whole())), "frees a block twice"),
    ] {
        fs::write(&recording.path, bytes).unwrap();
        let report = recording.report(&["--json"]).code(125);
        assert_eq!(report.stderr_has("cannot read test.trace: ").stderr_has(complaint).stdout, "");
    }
    clearheap().args(["report", "/"]).run().code(125).stderr_has("not a regular file");
    clearheap().args(["report", "none"]).run().code(125).stderr_has("none: No such file");
    fs::write(&recording.path, whole()).unwrap();
    recording.report(&["--process", "9"]).code(125).stderr_has("it has no process 9");
}

#[test]
fn a_cut_off_trace_gives_all_that_is_whole_and_says_so() {
    let recording = Recording::of_case(&["noisy"]);
    let bytes = fs::read(&recording.path).unwrap();
    let allocations_within = |len: usize| {
        fs::write(&recording.path, &bytes[..len]).unwrap();
        let report = recording.report(&["--json"]).success().stderr_has("is cut off");
        totals(&serde_json::from_str(&report.stdout).unwrap())[0]
    };
    assert!((100_000..300_000).contains(&allocations_within(bytes.len() / 2)));
    assert_eq!(allocations_within(bytes.len() - 1), 400_000);
}

#[test]
fn missing_names_come_from_the_program_s_file_unless_that_is_another_build() {
    let recording = Recording::new();
    let copy = |program: &Path| {
        let mut install = std::process::Command::new("install");
        install.arg(program).arg(recording.beside("shop")).run().success();
    };
    copy(&known());
    recording.record(&[]).args(["./shop", "shop"]).run().success();
    let mut packets = unpack(VERSION, &fs::read(&recording.path).unwrap());
    packets.retain(|packet| packet.kind != 4);
    fs::write(&recording.path, file(VERSION, &packets)).unwrap();

    recording.report(&[]).success().stdout_has("load_table  known.c:6");
    copy(&super::names());
    recording.report(&[]).success().stdout_has("shop+0x").stderr_has("not the build that ran");
}

/// Changes packets behind their checksums. `FUZZ_ROUNDS` makes it go on for longer.
#[test]
fn no_damage_makes_the_reader_panic() {
    let rounds = env::var("FUZZ_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    let samples = [(1, ""), (1, "-sampled"), (2, ""), (2, "-sampled")].map(|(version, suffix)| {
        (version, unpack(version, &fs::read(sample(version, suffix)).unwrap()))
    });
    let (recording, mut refused) = (Recording::new(), 0);
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (version, mut packets) = samples[random.usize(..samples.len())].clone();
        (0..random.usize(1..4)).for_each(|_| damage(&mut packets, &mut random));
        fs::write(&recording.path, file(version, &packets)).unwrap();
        let from = random.bool().then(|| Time(random.u64(..100_000)));
        let read =
            std::panic::catch_unwind(|| show_all(&recording.path, Window { from, to: None }));
        refused += u64::from(read.unwrap_or_else(|_| panic!("with seed {seed}")).is_err());
    }
    assert!(
        (rounds / 10..rounds * 9 / 10).contains(&refused),
        "{refused} of {rounds} were refused"
    );
}

fn damage(packets: &mut Vec<Packet>, random: &mut fastrand::Rng) {
    let [index, other] = [(); 2].map(|()| random.usize(..packets.len()));
    let body = &mut packets[index].body;
    let at = random.usize(..=body.len());
    let end = body.len().min(at + 10);
    match random.u8(..12) {
        0 => _ = packets.remove(index),
        1 => packets.insert(index, packets[other].clone()),
        2 => packets.swap(index, other),
        3 => packets[index].process = random.u32(..8),
        4 => packets[index].kind = random.u32(..8),
        // The largest varint.
        5 | 6 => {
            body[at..end].copy_from_slice(&b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"[..end - at])
        }
        _ => body[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
    }
}

fn show_all(path: &Path, window: Window) -> Result<(), Error> {
    let (trace, out, extent) = (Trace::open(path)?, &mut io::sink(), Extent { top: 5, depth: 5 });
    let mut base = None;
    for process in &trace.processes {
        let mut profile = Profile::read(&trace, process, window, |_| ())?;
        if let Some(base) = &base {
            profile.subtract(base);
        }
        show::text(out, &profile, None, extent)?;
        show::folded(out, &profile, Measure::Peak)?;
        show::pprof(out, &profile, Measure::Peak)?;
        show::html(out, &profile, Measure::Peak, extent)?;
        show::json(&profile, None, 5);
        base = Some(profile);
    }
    Ok(())
}
