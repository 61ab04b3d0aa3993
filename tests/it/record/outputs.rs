//! The forms that other programs read: folded stacks, pprof and the page.

use std::process::Command;

use serde_json::json;

use super::{Recording, names, totals};
use crate::browser::{BROWSER, evaluate};
use crate::support::{Run, have};

#[test]
fn folded_stacks_add_up_to_the_measure() {
    let recording = Recording::of_case(&["shop"]);
    for (by, total, line) in [
        ("peak", 1_000_240, ";main;case_shop;load_table 1000000\n"),
        ("allocations", 1310, ";main;case_shop;use_scratch 300\n"),
    ] {
        let folded = recording.report(&["--folded", "--by", by]).success().stdout_has(line).stdout;
        let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
        assert_eq!(folded.lines().map(weight).sum::<u64>(), total);
    }
}

#[test]
fn pprof_opens_the_profile() {
    if !have("go") {
        return;
    }
    let pprof = |recording: &Recording, options: &[&str]| {
        recording.report(&["--pprof", "heap.pb.gz"]).success();
        let mut go = Command::new("go");
        go.args(["tool", "pprof"]).args(options).arg(recording.beside("heap.pb.gz"));
        let finished = go.env("HOME", recording.folder.path()).run().success();
        assert_eq!(finished.stderr, "");
        finished
    };
    let shop = Recording::of_case(&["shop"]);
    let peak = pprof(&shop, &["-top", "-lines", "-unit=B"]).stdout_has("Type: peak_space");
    let peak = peak.stdout_has("of 1000240B total").stdout;
    assert!(peak.lines().any(|line| line.contains(" 1000000B") && line.ends_with("known.c:6")));
    pprof(&shop, &["-top", "-alloc_objects"]).stdout_has("of 1310 total");
    pprof(&shop, &["-top", "-inuse_space"]).stdout_has("of 240B total");

    let cpp = Recording::of(&[], names(), &[]);
    pprof(&cpp, &["-traces"]).stdout_has("shop::vector<script>::add(long) (inline)");
}

#[test]
fn the_page_shows_names_as_text_and_can_be_searched_and_zoomed() {
    if !have(BROWSER) {
        return;
    }
    let recording = Recording::of(&[], names(), &["</title><img src=x>"]);
    recording.report(&["--html", "page.html"]).success();
    let script = r##"
        const all = (selector) => [...document.querySelectorAll(selector)];
        const frame = (name) => all("#flame div").find((div) => div.textContent === name);
        const restock = "shop::vector<script>::restock()";
        const seen = { title: document.title.endsWith("</title><img src=x>") };
        seen.site = all("#sites .site .name")[0].textContent;
        seen.heading = all("h2")[0].textContent.split(":")[0];

        const search = document.getElementById("search");
        search.value = "<SCRIPT>::restock";
        search.dispatchEvent(new Event("input"));
        seen.matches = all("#flame .match").map((div) => div.textContent);
        seen.found = document.getElementById("status").textContent.split(" (")[0];

        const before = frame(restock).offsetWidth;
        frame(restock).click();
        seen.zoomed = frame(restock).offsetWidth > before && frame("main").className;

        all("button").find((button) => button.textContent === "short-lived").click();
        seen.tab = all("h2")[0].textContent.split(" ")[0];

        const chart = document.getElementById("timeline");
        for (const [kind, clientX] of [["pointerdown", 300], ["pointermove", 600]])
            chart.dispatchEvent(new PointerEvent(kind, { clientX, buttons: 1 }));
        seen.window = /--from [\d.]+ --to [\d.]+$/.test(document.getElementById("options").textContent);
        seen.heap = chart.querySelector(".heap").getBBox().height > 10;
        return seen;"##;
    let expected = json!({
        "title": true,
        "site": "shop::vector<script>::add(long)",
        "heading": "Held at the peak",
        "matches": ["shop::vector<script>::restock()"],
        "found": "Found: 1.50 MiB",
        "zoomed": "outer",
        "tab": "Short-lived",
        "window": true,
        "heap": true,
    });
    assert_eq!(evaluate(&recording.beside("page.html"), script), expected);
}

#[test]
fn no_output_takes_the_place_of_a_trace() {
    let recording = Recording::of_case(&["shop"]);
    recording.report(&["--html", "test.trace"]).code(2).stderr_has("would be overwritten");
    assert_eq!(totals(&recording.json(&[]))[0], 1310);
    recording.report(&["--pprof", "/dev/full"]).code(125).stderr_has("No space left");
}

#[test]
fn a_terminal_obeys_nothing_that_a_program_was_called_with() {
    let report = Recording::of_case(&["shop", "\x07\r\x1b[2J"]).report(&[]).success();
    assert!(!report.stdout.contains(['\x07', '\r', '\x1b']), "{report}");
}
