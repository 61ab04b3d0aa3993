//! `clearheap layout`

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use clearheap_inspect::layout::{Layout, Question};
use serde_json::{Value, json};

use super::subject::{Malloc, build, json, layout, list, number};
use crate::support::{Run, have, scratch};

#[test]
fn text_data_and_bss_agree_with_size_on_all_of_usr_bin() {
    if !have("size") {
        return;
    }
    let is_elf = |path: &PathBuf| {
        let mut magic = [0; 4];
        fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *b"\x7fELF"
    };
    let mut files: Vec<_> =
        fs::read_dir("/usr/bin").unwrap().map(|file| file.unwrap().path()).filter(is_elf).collect();
    files.push(build("places.c", &["-c"]));
    let sizes = Command::new("size").args(&files).run().success().stdout;
    assert_eq!(sizes.lines().count(), files.len() + 1);
    for (file, line) in files.into_iter().zip(sizes.lines().skip(1)) {
        let ours = serde_json::to_value(
            Layout::of_file(file, Question::Parts { symbols: false }).unwrap(),
        )
        .unwrap();
        let ours = ["text", "data", "bss"].map(|segment| ours[segment].to_string());
        assert!(line.split_whitespace().take(3).eq(&ours), "{ours:?} for {line}");
    }
}

#[test]
fn symbols_are_listed_in_their_sections() {
    let program = build("places.c", &[]);
    let answer = json(&layout(&program, &["--symbols", "--json"]).success());
    for (name, segment, size) in
        [("initialised", "data", 16), ("large", "bss", 1 << 20), ("constant", "text", 9)]
    {
        let symbols = list(&answer["sections"])
            .iter()
            .flat_map(|s| list(&s["symbols"]).iter().map(move |symbol| (s, symbol)));
        let (section, symbol) = { symbols }.find(|(_, symbol)| symbol["name"] == name).unwrap();
        assert_eq!(json!([section["segment"], symbol["size"]]), json!([segment, size]));
        let address = format!("{:x}", number(&symbol["address"]) + 4);
        layout(&program, &["--address", &address])
            .success()
            .stdout_has(&format!("is {name}+0x4, in the {segment}"));
    }
    layout(build("leaky.cpp", &[]), &["--symbols"])
        .success()
        .stdout_has("shop::Order<long>::~Order()");
    layout(build("places.c", &["-s"]), &["--symbols"])
        .success()
        .stdout_has(".bss")
        .stderr_has("stripped");
    layout(&program, &["--address", "7fff0000"]).success().stdout_has("in no section");
    layout(build("places.c", &["-c"]), &["--address", "0"]).code(125).stderr_has("not linked");
}

#[test]
fn a_file_without_sections_is_measured_by_its_segments() {
    let mut program = fs::read(build("places.c", &[])).unwrap();
    // `e_shoff`, then `e_shnum` and `e_shstrndx`.
    program[0x28..0x30].fill(0);
    program[0x3c..0x40].fill(0);
    let folder = scratch();
    fs::write(folder.path().join("bare"), program).unwrap();
    let answer =
        json(&layout(folder.path().join("bare"), &["--json"]).success().stderr_has("no sections"));
    assert!(((1 << 20)..(1 << 20) + 4096).contains(&number(&answer["bss"])), "{answer}");
}

fn check_places(malloc: Malloc) {
    let mut subject = malloc.start("places.c", &[]);
    let (facts, pid) = (subject.facts.clone(), number(&subject.pid.parse().unwrap()));
    let expectations = [
        ("initialised", json!({"/kind": "data", "/symbol": "initialised", "/offset": 8})),
        ("uninitialised", json!({"/kind": "bss", "/symbol": "uninitialised", "/offset": 0})),
        ("large", json!({"/kind": "bss", "/symbol": "large", "/offset": 500_000})),
        ("constant", json!({"/kind": "text", "/symbol": "constant", "/section": ".rodata"})),
        ("function", json!({"/kind": "text", "/symbol": "main", "/library": false})),
        ("library", json!({"/kind": "text", "/symbol": "qsort", "/library": true})),
        ("local", json!({"/kind": "stack", "/thread": pid, "/main": true})),
        ("own_file", json!({"/kind": "file"})),
        ("in_thread", json!({"/kind": "stack", "/main": false})),
        ("allocated", json!({"/kind": "heap", "/chunk/state": "in-use", "/offset": 0})),
        ("in_arena", json!({"/chunk/state": "in-use", "/chunk/address": facts["in_arena"]})),
        (
            "mapped",
            json!({"/kind": "mapped-chunk", "/chunk/flags": ["IS_MMAPPED"], "/offset": 5000}),
        ),
    ];
    subject.in_every_form(|target| {
        let place = |address: &Value| {
            json(&layout(target, &["--json", "--address", address.as_str().unwrap()]).success())
        };
        for (name, expected) in &expectations {
            let place = place(&facts[name]);
            for (path, value) in expected.as_object().unwrap() {
                assert_eq!(place.pointer(path), Some(value), "{name}: {place:#}");
            }
        }
        let freed = place(&facts["freed"])["description"].to_string();
        assert!(freed.contains("40 bytes into a heap block") && freed.contains("free"), "{freed}");
        assert_eq!(place(&json!("0x10"))["description"], "0x10 is not mapped.");
    });
}

#[test]
fn glibc_addresses_are_placed() {
    check_places(Malloc::Glibc);
}

#[test]
fn clearheap_addresses_are_placed() {
    check_places(Malloc::Clearheap);
}

#[test]
fn the_areas_of_a_process_cover_its_mappings_from_top_to_bottom() {
    let subject = Malloc::Glibc.start("places.c", &[]);
    let answer = json(&layout(&subject.pid, &["--json"]).success());
    let areas = list(&answer["areas"]);
    assert!(
        areas
            .array_windows()
            .all(|[upper, lower]| number(&lower["end"]) <= number(&upper["start"]))
    );

    let maps = fs::read_to_string(format!("/proc/{}/maps", subject.pid)).unwrap();
    let size = |line: &str| {
        let [start, end] = [0, 1]
            .map(|n| u64::from_str_radix(line.split(['-', ' ']).nth(n).unwrap(), 16).unwrap());
        end - start
    };
    let sum = |field| areas.iter().map(|area| number(&area[field])).sum::<u64>();
    assert_eq!(sum("size"), maps.lines().map(size).sum::<u64>());
    assert_eq!(sum("resident"), answer["rss"]);

    let mut kinds: Vec<_> = areas
        .iter()
        .filter(|area| area["library"] != true)
        .map(|area| area["kind"].as_str().unwrap())
        .collect();
    assert_eq!(kinds.iter().filter(|&&kind| kind == "stack").count(), 2);
    kinds.retain(|kind| !["kernel", "reserved", "anonymous", "stack", "file"].contains(kind));
    kinds.dedup();
    assert_eq!(kinds, ["mapped-chunk", "arena", "heap", "bss", "data", "text"]);
    layout(&subject.pid, &["--symbols"])
        .success()
        .stdout_has("libc.so.6")
        .stdout_has("uninitialised")
        .stdout_has("(main)")
        .stdout_has("Resident: libraries ");
}
