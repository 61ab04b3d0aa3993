//! The probe's stacks, against libgcc's and against the source.

use std::fs::{self, File};
use std::path::PathBuf;

use clearheap_report::trace::{Event, Trace};
use serde_json::Value;

use super::{Recording, functions, through};
use crate::support::{Run, compile, have, source};

const OPTIMISED: [&str; 4] = ["-g", "-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"];

fn stacks() -> PathBuf {
    compile("record/stacks.c", &[&OPTIMISED[..], &["-pthread"]].concat())
}

fn plugins() -> [String; 2] {
    let plugin = |own: [&str; 2]| {
        let flags = [&OPTIMISED[..], &["-shared", "-fPIC"], &own].concat();
        compile("record/plugin.c", &flags).display().to_string()
    };
    [["-DNAME=first_plugin", "-DFRAME=200"], ["-DNAME=other_plugin", "-DFRAME=2000"]].map(plugin)
}

/// Runs a program with `oracle.c` behind the probe, and asserts that both saw the same stacks.
/// Returns how many.
#[track_caller]
fn compare_with_libgcc(words: &[&str]) -> usize {
    let recording = Recording::new();
    File::create(recording.beside("stacks")).unwrap().set_len(16 << 20).unwrap();
    let mut command = recording.record(&["--system-malloc"]);
    let oracle = compile("record/oracle.c", &["-O2", "-shared", "-fPIC"]);
    command.env("LD_PRELOAD", oracle).env("PYTHONMALLOC", "malloc").args(words).run().success();

    let file = fs::read(recording.beside("stacks")).unwrap();
    let mut words = file.as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes));
    let count = words.next().unwrap();
    let mut expected: Vec<_> = words.take(count as usize).collect();

    let (trace, mut found) = (Trace::open(&recording.path).unwrap(), Vec::new());
    for process in &trace.processes {
        let mut hashes = vec![0_u64];
        let hear = |event| {
            match event {
                Event::Stack { parent, location } => {
                    let sum =
                        hashes[parent.index()].wrapping_add(trace.location(location).address.0);
                    hashes.push(sum.wrapping_mul(0x9e37_79b9_7f4a_7c15));
                }
                Event::Allocated(block) => {
                    found.push(hashes[block.stack.index()].wrapping_add(block.size));
                }
                _ => {}
            }
            Ok(())
        };
        trace.events(process, |_| (), hear).unwrap();
    }
    expected.sort_unstable();
    found.sort_unstable();
    let strays = || found.iter().filter(|hash| expected.binary_search(hash).is_err()).count();
    assert!(found == expected, "{} of {} differ from libgcc's {count}", strays(), found.len());
    found.len()
}

#[test]
fn a_million_stacks_of_real_programs_equal_libgcc_s() {
    const PYTHON: &str = "/usr/bin/python3";
    if !(have(PYTHON) && have("perl")) {
        return;
    }
    let [python, perl, cpp] =
        ["py", "pl", "cc"].map(|end| source(&format!("real/work.{end}")).display().to_string());
    let counts = [
        compare_with_libgcc(&[PYTHON, &python]),
        compare_with_libgcc(&["perl", &perl]),
        compare_with_libgcc(&["c++", "-O2", "-S", &cpp]),
    ];
    assert!(counts.iter().sum::<usize>() > 1_000_000, "{counts:?}");
}

#[test]
fn hard_stacks_equal_libgcc_s() {
    let (program, [first, other]) = (stacks().display().to_string(), plugins());
    assert!(compare_with_libgcc(&[&program, "hard", &first, &other]) > 14);
    assert!(compare_with_libgcc(&[&program, "interrupted"]) >= 500);
}

#[test]
fn stacks_that_look_alike_are_told_apart_with_and_without_frame_pointers() {
    for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let program = compile("record/stacks.c", &[&OPTIMISED[..], &["-pthread", flag]].concat());
        assert!(compare_with_libgcc(&[program.to_str().unwrap(), "alike"]) >= 100_000);
    }
}

#[test]
fn new_is_recorded_when_the_program_s_malloc_has_its_own() {
    assert!(compare_with_libgcc(&[super::names().to_str().unwrap()]) > 18);
}

#[test]
fn hard_stacks_are_those_of_the_source() {
    check_hard_stacks(&[]);
    // Every block here is longer than this interval, and so is in the sample.
    check_hard_stacks(&["--sample", "512"]);
}

fn check_hard_stacks(options: &[&str]) {
    let recording = Recording::new();
    let finished = recording.record(options).arg(stacks()).arg("hard").args(plugins()).run();
    finished.success().stdout_has("the plugins shared their address");
    let report = recording.json(&[]);
    let own_functions = |size: u64| {
        let has_size = |stack: &&Value| stack["bytes"] == size * stack["blocks"].as_u64().unwrap();
        let mut stack =
            report["stacks"]["unfreed"].as_array().unwrap().iter().find(has_size)?.clone();
        let is_own = |frame: &Value| frame["file"].as_str().is_some_and(|f| f.contains("/record/"));
        stack["frames"].as_array_mut()?.retain(is_own);
        Some(functions(&stack).join(" "))
    };
    for (size, expected) in [
        (1001, "leaf with_alloca realigned case_hard main"),
        (1002, "leaf handler signalled case_hard main"),
        (1003, "leaf handler signalled case_hard main"),
        (1004, "leaf with_alloca in_thread"),
        (1005, "leaf in_coroutine"),
        (1006, "leaf compare case_hard main"),
        (1007, "leaf middle left case_hard main"),
        (1008, "leaf middle right case_hard main"),
        (1009, "first_plugin load_and_call case_hard main"),
        (1010, "other_plugin load_and_call case_hard main"),
    ] {
        assert_eq!(own_functions(size).as_deref(), Some(expected), "for {size} bytes");
    }
}

#[test]
fn a_very_deep_stack_keeps_its_inner_frames() {
    let report = Recording::of(&[], stacks(), &["deep"]).json(&[]);
    let functions = functions(&report["stacks"]["unfreed"][0]);
    assert_eq!(functions[..2], ["leaf", "descend"]);
    assert!((500..=512).contains(&functions.len()), "{}", functions.len());
}

#[test]
fn a_smashed_stack_does_not_crash_the_program() {
    let report = Recording::of(&[], stacks(), &["smashed"]).json(&["--top", "100"]);
    assert_eq!(through(&report, "unfreed", "smash")[0], 96);
}
