//! What gets into a trace, and what the program notices of it.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use super::{Recording, known, through, totals};
use crate::support::{Run, clearheap, compile, scratch};

const MALLOCS: [&[&str]; 2] = [&[], &["--system-malloc"]];

#[test]
fn every_allocating_function_counts_once() {
    for options in MALLOCS {
        let report = Recording::of(options, known(), &["functions"]).json(&[]);
        assert_eq!(totals(&report), [8, 6_543_272, 543_079]);
        assert_eq!(report["system_malloc"], !options.is_empty());
    }
}

#[test]
fn the_program_runs_on_clearheap_unless_told_otherwise() {
    let program = compile("link/fresh_byte.c", &[]);
    let fresh_byte = |options| {
        let recording = Recording::new();
        recording.record(options).arg(&program).env("CLEARHEAP_PERTURB", "0x5a").run().stdout
    };
    assert_eq!(MALLOCS.map(fresh_byte).map(|byte| byte == "a5\n"), [true, false]);
}

#[test]
fn streams_and_status_pass_through_and_the_trace_is_named_after_the_program() {
    let folder = scratch();
    let mut command = clearheap();
    command.current_dir(&folder).args(["record", "sh", "-c", "read word; echo $word; exit 7"]);
    let finished = command.run_with_input(b"hello\n").code(7).stderr_has("clearheap report sh.");
    assert_eq!(finished.stdout, "hello\n");

    let name = finished.stderr.split_whitespace().last().unwrap();
    clearheap().current_dir(&folder).args(["report", name]).run().success().stdout_has("exit 7");
}

#[test]
fn blocks_that_pass_between_threads_are_paired_with_their_frees() {
    for options in MALLOCS {
        let report = Recording::of(options, known(), &["threads"]).json(&[]);
        assert_eq!(through(&report, "allocations", "produce")[0], 40_000);
        assert_eq!(through(&report, "unfreed", "produce"), [0, 0]);
        // Only the blocks that `realloc` replaced: the others are freed by another thread.
        assert_eq!(through(&report, "short_lived", "produce"), [20_000, 480_000]);
        let threads = report["threads"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(threads.iter().map(|thread| &thread["blocks"]))[..4],
            [10_000; 4]
        );
    }
}

#[test]
fn short_threads_are_told_apart_even_after_all_descriptors_are_closed() {
    let report = Recording::of_case(&["closes_descriptors"]).json(&[]);
    assert_eq!(through(&report, "unfreed", "visit"), [300, 300_000]);
    assert_eq!(report["thread_count"], 301);
}

#[test]
fn each_fork_and_exec_is_a_process_of_its_own() {
    let recording = Recording::of_case(&["family"]);
    let report = recording.json(&[]);
    let processes = report["processes"].as_array().unwrap();
    let summary = |process: &Value| json!([process["allocations"], process["ending"]]);
    let summaries = Value::from_iter(processes.iter().map(summary));
    assert_eq!(summaries, json!([[2, "exited"], [3, "executed"], [1310, "exited"]]));
    assert_eq!(processes[1]["parent_pid"], processes[0]["pid"]);
    assert_eq!(report["process"]["arguments"], json!(["child", "shop"]));
    assert_eq!(totals(&recording.json(&["--process", "2"])), [3, 72, 72]);
    recording.report(&[]).success().stdout_has("Process 3 of 3").stdout_has("known family");

    let alone = Recording::of(&["--no-children"], known(), &["family"]).json(&[]);
    assert_eq!(alone["processes"].as_array().unwrap().len(), 2);
}

#[test]
fn a_killed_program_leaves_all_its_calls() {
    let recording = Recording::new();
    let finished = recording.record(&[]).arg(known()).arg("killed").run();
    assert_eq!(finished.status.signal(), Some(libc::SIGKILL), "{finished}");
    let report = recording.json(&[]);
    assert_eq!(totals(&report), [1000, 1_000_000, 1_000_000]);
    assert_eq!(report["is_complete"], true);
}

/// Starts a program that allocates and then idles, and waits until the trace shows that.
fn start_waiting(recording: &Recording) -> Child {
    let mut command = recording.record(&[]);
    command.arg(known()).arg("waits").stdin(Stdio::piped()).stderr(Stdio::null());
    let (child, start) = (command.spawn().unwrap(), Instant::now());
    while !recording.report(&["--folded"]).stdout.contains("load_table 1000000") {
        assert!(start.elapsed() < Duration::from_secs(60), "the trace does not grow");
        thread::sleep(Duration::from_millis(200));
    }
    child
}

#[test]
fn a_trace_can_be_read_while_it_is_written() {
    let recording = Recording::new();
    let mut child = start_waiting(&recording);
    recording.report(&[]).success().stdout_has("still being written").stdout_has("Still in use");
    assert!(child.wait().unwrap().success());
    recording.report(&[]).success().stdout_has("Never freed: 977 KiB in 1,000 blocks");
}

#[test]
fn a_killed_recorder_leaves_a_readable_trace() {
    let recording = Recording::new();
    let mut child = start_waiting(&recording);
    child.kill().unwrap();
    child.wait().unwrap();
    let report = recording.json(&[]);
    assert_eq!(through(&report, "unfreed", "load_table"), [1000, 1_000_000]);
    assert_eq!(report["is_complete"], false);
}

#[test]
fn names_outlast_the_program_s_file() {
    let recording = Recording::new();
    Command::new("cp").arg(known()).arg(recording.beside("shop")).run().success();
    recording.record(&[]).args(["./shop", "shop"]).run().success();
    fs::remove_file(recording.beside("shop")).unwrap();
    let report = recording.report(&[]).success().stdout_has("load_table  known.c:6");
    assert_eq!(report.stderr, "");
}

#[test]
fn a_sample_estimates_each_large_holder_within_a_tenth() {
    for malloc in MALLOCS {
        let recording =
            Recording::of(&[malloc, &["--sample", "4K"]].concat(), known(), &["holders"]);
        let report = recording.json(&[]);
        for (holder, bytes) in
            [("hold_small", 19.2e6), ("hold_medium", 28.125e6), ("hold_large", 30e6)]
        {
            let estimate = through(&report, "unfreed", holder)[1] as f64;
            assert!((estimate / bytes - 1.0).abs() < 0.1, "{holder} has {bytes}, not {estimate}");
        }
        assert_eq!(through(&report, "unfreed", "use_scratch"), [0, 0]);
        assert_eq!(report["sample_interval"], 4096);
        recording.report(&[]).success().stdout_has("estimates, from one sample for each 4 KiB");
        recording.report(&["--by", "short-lived"]).code(2).stderr_has("a sample cannot tell");
    }
}

#[test]
fn a_full_disk_ends_the_recording_and_the_program_runs_on() {
    let mut command = clearheap();
    command.args(["record", "-o", "/dev/full"]).arg(known()).arg("noisy");
    let finished = command.run().success().stdout_has("finished");
    finished.stderr_has("cannot write /dev/full: No space left").stderr_has("the program runs on");
}

#[test]
fn a_trace_that_outgrows_its_limit_keeps_what_was_written() {
    let recording = Recording::new();
    let record = recording.record(&[]);
    let mut limited = Command::new("prlimit");
    limited.arg("--fsize=400000").arg(record.get_program()).args(record.get_args());
    limited.envs(record.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // The probe must be in the cache already, for it is larger than the limit.
    recording.record(&[]).arg("true").run().success();
    let finished = limited.current_dir(&recording.folder).arg(known()).arg("noisy").run();
    finished.success().stdout_has("finished").stderr_has("File too large");

    let [allocations, ..] = totals(&recording.json(&[]));
    assert!((1..400_000).contains(&allocations), "{allocations}");
}

#[test]
fn wrong_usage_starts_nothing_and_spares_an_earlier_trace() {
    let recording = Recording::of_case(&["shop"]);
    recording.record(&["--sample", "0"]).arg("true").run().code(2).stderr_has("number of bytes");
    recording
        .record(&["--system-malloc", "--no-slabs", "true"])
        .run()
        .code(2)
        .stderr_has("mean nothing");
    recording.record(&[]).arg("no-such-program").run().code(127);
    assert_eq!(totals(&recording.json(&[]))[0], 1310);

    let unwritable = clearheap().args(["record", "-o", "/no/such/folder", "echo", "ran"]).run();
    assert_eq!(unwritable.code(125).stderr_has("cannot write /no/such/folder").stdout, "");
}
