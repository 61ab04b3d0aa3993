//! `--json` and `--sarif`.

use std::fs;

use serde_json::{Value, json};

use super::{marked, mistakes};
use crate::support::{Run, clearheap, scratch};

fn document(flag: &str, cases: &str) -> Value {
    let folder = scratch();
    let path = folder.path().join("document");
    let mut command = clearheap();
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["check", flag]).arg(&path);
    command.arg(mistakes()).args(cases.split(' ')).run();
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_clean_program_has_empty_arrays() {
    let found = document("--json", "nothing reachable");
    assert_eq!(found["verdict"], "clean");
    assert_eq!([&found["errors"], &found["leaks"]], [&json!([]); 2]);
    assert_eq!(found["processes"][0]["heap"]["still_reachable"], json!({"bytes": 7, "blocks": 1}));
    assert_eq!(document("--json", "killed")["verdict"], "unchecked");
}

#[test]
fn one_document_has_the_findings_of_every_process() {
    let found = document("--json", "in_fork stale_read lost");
    assert_eq!(found["verdict"], "faulty");
    let [parent, child] = [0, 1].map(|index| &found["processes"][index]);
    assert_eq!(child["parent"], parent["pid"]);

    let [stale, overflow] = [0, 1].map(|index| &found["errors"][index]);
    assert_eq!([&overflow["kind"], &overflow["pid"]], [&json!("heap-overflow"), &child["pid"]]);
    assert_eq!(overflow["block"]["offset"], 10);
    assert_eq!([&stale["kind"], &stale["access"]], ["use-after-free", "read"]);
    assert_eq!(stale["stack"][0]["line"], marked("read").0);
    assert_eq!(stale["block"]["freed"]["stack"][1]["line"], marked("freed").0);

    let [leak] = &found["leaks"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!([&leak["kind"], &leak["bytes"]], [&json!("definitely-lost"), &json!(4)]);
    assert_eq!(leak["stack"][0]["function"], "malloc");
    assert_eq!(leak["stack"][1]["line"], marked("lost").0);
}

#[test]
fn sarif_points_at_the_users_own_line_by_a_relative_path() {
    let found = document("--sarif", "stale_read lost_chain");
    assert_eq!(found["version"], "2.1.0");
    let run = &found["runs"][0];
    let results = run["results"].as_array().unwrap();
    let rules = Vec::from_iter(results.iter().map(|result| &result["ruleId"]));
    assert_eq!(rules, ["use-after-free", "definitely-lost", "indirectly-lost"]);

    let defined = run["tool"]["driver"]["rules"].as_array().unwrap();
    for result in results {
        assert!(defined.iter().any(|rule| rule["id"] == result["ruleId"]));
        // The last of them was allocated inside strdup.
        let file = &result["locations"][0]["physicalLocation"]["artifactLocation"];
        assert_eq!(file["uri"], "tests/programs/verdict/mistakes.cpp");
    }
    let line = |place: &Value| place["physicalLocation"]["region"]["startLine"].clone();
    assert_eq!(line(&results[0]["locations"][0]), marked("read").0);
    assert_eq!(line(&results[0]["relatedLocations"][1]), marked("allocated").0);
}
