//! `clearheap replay`, against runs of the same program on the real heap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::browser::{BROWSER, evaluate};
use crate::support::{Run, clearheap, compile, have, scratch};

fn churn() -> PathBuf {
    compile("replay/churn.c", &["-O1", "-fno-builtin"])
}

fn record(options: &[&str], program: &Path, argument: &str) -> (TempDir, PathBuf) {
    let folder = scratch();
    let trace = folder.path().join("trace");
    let mut command = clearheap();
    command.args(["record", "-o"]).arg(&trace).args(options).arg(program).arg(argument);
    command.run().success();
    (folder, trace)
}

fn replay(trace: &Path) -> Command {
    let mut command = clearheap();
    command.arg("replay").arg(trace);
    command
}

fn figures(trace: &Path) -> Value {
    serde_json::from_str(&replay(trace).arg("--json").run().success().stdout).unwrap()
}

#[test]
fn each_fit_needs_to_the_byte_what_it_needs_in_the_running_program() {
    let (_folder, trace) = record(&[], &churn(), "");
    let all = figures(&trace);
    assert_eq!(all["calls"], 10_000);
    let policies = all["policies"].as_array().unwrap();
    for (fit, policy) in ["first", "best", "worst"].into_iter().zip(policies) {
        let real = clearheap().args(["run", "--fit", fit]).arg(churn()).arg("measure").run();
        assert_eq!(policy["policy"], fit);
        let replayed = format!("{} {}", all["peak_bytes"], policy["peak_extent_bytes"]);
        assert_eq!(replayed, real.success().stdout, "{fit} fit");
    }
    let figure = |index: usize, name: &str| policies[index][name].as_f64().unwrap();
    assert!(figure(1, "fragmentation") < figure(2, "fragmentation"));
    assert!(figure(3, "probes") < figure(0, "probes"));
    assert!(figure(3, "peak_footprint_bytes") >= figure(3, "peak_extent_bytes"));
    assert_eq!(figures(&trace), all, "a replay gives the same figures each time");
}

#[test]
fn threads_get_their_own_arenas() {
    let paths = compile("explain/paths.c", &["-g", "-O0", "-fno-builtin", "-pthread"]);
    let footprint = |case| {
        figures(&record(&[], &paths, case).1)["policies"][3]["peak_footprint_bytes"].as_u64()
    };
    let (one, two) = (footprint("bins").unwrap(), footprint("thread").unwrap());
    assert!(two >= one + (128 << 10), "{one}, {two}");
    assert_eq!(footprint("nothing"), Some(0));
}

#[test]
fn what_cannot_be_replayed_is_refused_with_its_cause() {
    let (_folder, sample) = record(&["--sample", "4K"], &churn(), "");
    replay(&sample).run().code(125).stderr_has("record without --sample");
    replay(&churn()).run().code(125).stderr_has("cannot read");
    replay(&sample).args(["--process", "9"]).run().code(125).stderr_has("it has no process 9");
    replay(&sample).arg("--html").arg(&sample).run().code(2).stderr_has("would be overwritten");
}

#[test]
fn a_cut_off_trace_is_replayed_as_far_as_it_goes() {
    let (_folder, trace) = record(&[], &churn(), "");
    let bytes = fs::read(&trace).unwrap();
    fs::write(&trace, &bytes[..bytes.len() - 1]).unwrap();
    let shown = replay(&trace).run().success().stderr_has("is cut off");
    shown.stdout_has("10,000 calls").stdout_has("until the trace is cut off");
}

#[test]
fn the_page_charts_what_the_table_says() {
    if !have(BROWSER) {
        return;
    }
    let (folder, trace) = record(&[], &churn(), "vector<script>");
    let page = folder.path().join("page.html");
    let table = replay(&trace).arg("--html").arg(&page).run().success().stdout;
    let seen = evaluate(
        &page,
        r##"const all = (selector) => [...document.querySelectorAll(selector)];
        const chart = document.querySelector("#chart");
        chart.dispatchEvent(new PointerEvent("pointermove", { clientX: 5000 }));
        return {
            isText: document.querySelector("h1").textContent.endsWith("vector<script>"),
            rows: all("#policies tr").map((row) => row.innerText.replaceAll(/\s+/g, " ")),
            heights: all("#chart .policy").map((line) => line.getBBox().height),
            reading: document.querySelector("#reading").lastChild.textContent,
        };"##,
    );
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = table.lines().skip(3).take(5).map(squeeze).collect();
    assert_eq!(
        [&seen["isText"], &seen["rows"], &seen["reading"]],
        [&json!(true), &json!(rows), &json!("at call 10,000")]
    );

    let policies = &figures(&trace)["policies"];
    let scale = |index: usize| {
        seen["heights"][index].as_f64().unwrap()
            / policies[index]["peak_extent_bytes"].as_f64().unwrap()
    };
    assert!((1..4).all(|index| (scale(index) / scale(0) - 1.0).abs() < 0.001), "{seen}");
}
