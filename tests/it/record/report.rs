//! What a report counts.

use std::process::Command;

use serde_json::{Value, json};

use super::{Recording, functions, names, through, totals};
use crate::support::{Run, scratch, source};

#[test]
fn each_measure_finds_its_site() {
    let report = Recording::of_case(&["shop"]).json(&[]);
    assert_eq!(totals(&report), [1310, 1_000_240, 240]);
    assert_eq!(through(&report, "peak", "load_table"), [1000, 1_000_000]);
    assert_eq!(through(&report, "peak", "leak_name"), [10, 240]);
    assert_eq!(through(&report, "peak", "use_scratch"), [0, 0]);
    assert_eq!(through(&report, "allocated", "use_scratch"), [300, 12_000]);
    assert_eq!(through(&report, "short_lived", "use_scratch"), [300, 12_000]);
    // The last eight tables are freed before anything else is allocated.
    assert_eq!(report["short_lived_blocks"], 308);
    assert_eq!(through(&report, "unfreed", "leak_name"), [10, 240]);

    let range = |range: &Value| json!([range["up_to"], range["commonest"], range["blocks"]]);
    let sizes = Value::from_iter(report["sizes"].as_array().unwrap().iter().map(range));
    assert_eq!(sizes, json!([[32, 24, 10], [64, 40, 300], [1024, 1000, 1000]]));
}

#[test]
fn the_text_ranks_the_program_s_own_lines() {
    let text = Recording::of_case(&["shop"]).report(&[
        "--by",
        "allocations",
        "--top",
        "2",
        "--depth",
        "2",
    ]);
    let expected = "
Allocated, by blocks: 989 KiB in 1,310 blocks
     bytes  blocks  share  site and callers
   977 KiB   1,000    76%  load_table  known.c:6
                             case_shop  known.c:13
  11.7 KiB     300    23%  use_scratch  known.c:8
                             case_shop  known.c:15
     240 B      10     1%  1 more site
";
    text.success().stdout_has(expected);
}

#[test]
fn cpp_has_inlined_frames_and_its_library_is_looked_through() {
    let recording = Recording::of(&[], names(), &[]);
    let report = recording.json(&[]);
    let stack = &report["stacks"]["peak"][0];
    let own =
        |frame: &&Value| frame["file"].as_str().is_some_and(|file| file.ends_with("names.cpp"));
    let frame = |frame: &Value| json!([frame["function"], frame["line"], frame["is_inlined"]]);
    assert_eq!(
        Value::from_iter(stack["frames"].as_array().unwrap().iter().filter(own).map(frame)),
        json!([
            ["shop::vector<script>::add(long)", 11, true],
            ["shop::vector<script>::restock()", 14, false],
            ["main", 22, false],
        ])
    );
    let text = recording.report(&["--by", "peak"]).success();
    text.stdout_has("shop::vector<script>::add(long)  names.cpp:11  via std::vector::push_back");
}

#[test]
fn a_lambda_and_the_runtime_s_own_block_are_named_in_a_sample_too() {
    let program = crate::support::compile("record/lambda.cpp", &["-g", "-O0"]);
    for options in [&[][..], &["--sample", "4K"]] {
        let text = Recording::of(options, program.clone(), &[]).report(&["--by", "unfreed"]);
        assert!(text.stdout.contains("libstdc++") && !text.stdout.contains("ld-linux"));
        text.success()
            .stdout_has("main::{lambda()#1}::operator()() const  lambda.cpp:6  via strdup");
    }
}

#[test]
fn rust_is_demangled_and_its_library_is_looked_through() {
    let folder = scratch();
    let program = folder.path().join("names");
    let mut rustc = Command::new("rustc");
    rustc.args(["-g", "-O", "-o"]).arg(&program).arg(source("record/names.rs")).run().success();
    let recording = Recording::of(&[], program, &[]);
    assert_eq!(through(&recording.json(&[]), "unfreed", "names::shop::restock"), [1, 800_000]);
    recording.report(&["--by", "peak"]).success().stdout_has("%  names::shop::restock  names.rs:6");
}

#[test]
fn growth_is_what_changed_between_two_times() {
    let recording = Recording::of_case(&["phases"]);
    let whole = recording.json(&[]);
    let steps = whole["timeline"].as_array().unwrap().iter();
    let quiet: Vec<_> = steps.filter(|step| step["bytes"] == 1_000_000).collect();
    let pause = quiet[quiet.len() / 2]["seconds"].to_string();

    let after = recording.json(&["--from", &pause]);
    assert_eq!(through(&after, "growth", "fill_cache"), [32, 32 << 20]);
    assert_eq!(through(&after, "growth", "load_table"), [-100, -100_000]);
    assert_eq!(after["growth_bytes"], (32 << 20) - 100_000);
    assert_eq!(totals(&after), [32, (32 << 20) + 1_000_000, (32 << 20) + 900_000]);
    assert_eq!(totals(&recording.json(&["--to", &pause])), [1000, 1_000_000, 1_000_000]);
    let text = recording.report(&["--from", &pause]).success();
    text.stdout_has("+32 MiB     +32  fill_cache").stdout_has("-97.7 KiB    -100  load_table");

    let resident = |step: &Value| step["resident_bytes"].as_u64().unwrap();
    let growth = whole["peak_resident_bytes"].as_u64().unwrap() - resident(quiet[quiet.len() / 2]);
    assert!((30 << 20..40 << 20).contains(&growth), "{growth}");

    recording.report(&["--from", "1h"]).code(2).stderr_has("--from is too late: the process ends");
    recording.report(&["--from", "2", "--to", "1500ms"]).code(2).stderr_has("must be earlier");
    recording.report(&["--from", "soon"]).code(2).stderr_has("expected a time");
    recording.report(&["--by", "growth"]).code(2).stderr_has("needs --from");
}

#[test]
fn two_traces_are_compared_by_function_even_after_a_rebuild() {
    let flags = ["-g", "-w", "-fno-builtin", "-pthread", "-fstack-protector-all"];
    let rebuilt = crate::support::compile("record/known.c", &flags);
    let base = Recording::of(&[], rebuilt, &["counted", "100", "50"]);
    let recording = Recording::of_case(&["counted", "300", "50"]);
    let options = ["--base", base.path.to_str().unwrap()];

    let report = recording.json(&options);
    let changes = report["stacks"]["unfreed"].as_array().unwrap();
    assert_eq!((changes.len(), functions(&changes[0])[0]), (1, "load_table"));
    assert_eq!(through(&report, "unfreed", "load_table"), [200, 200_000]);
    assert_eq!([&report["allocations"], &report["base"]["allocations"]], [350, 150]);
    recording.report(&options).success().stdout_has("+195 KiB in +200 blocks against the base");
}

/// An interval of one byte samples every block, and a sample has less detail inside glibc.
#[test]
fn a_sample_is_compared_with_a_full_trace() {
    for case in ["shop", "short_threads"] {
        let base = Recording::of_case(&[case]);
        let sample = Recording::of(&["--sample", "1"], super::known(), &[case]);
        let report = sample.json(&["--base", base.path.to_str().unwrap()]);
        assert!(report["allocations"].as_u64() > Some(100));
        assert_eq!(report["stacks"]["allocations"], json!([]), "{case}");
    }
}
