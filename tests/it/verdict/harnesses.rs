//! `clearheap-valgrind` under the real CTest and meson.

use std::fs;

use super::{CLEARHEAP_VALGRIND, isolated, mistakes};
use crate::support::{Run, have, scratch};

#[test]
fn ctest_counts_the_same_defects_as_with_valgrind() {
    if !have("ctest") || !have("valgrind") {
        return;
    }
    // Each has a number of defects, and a set of kinds, of its own.
    let tests = [
        "nothing",
        "stale_read underflow",
        "stale_writes overflow long_string",
        "double_free inner_free stack_free mismatch short_buffer",
        "lost lost_chain interior null_write",
        "reachable",
    ];
    let [ours, theirs] = [CLEARHEAP_VALGRIND, "/usr/bin/valgrind"].map(|tool| {
        let folder = scratch();
        let (here, program) = (folder.path().display(), mistakes());
        let add =
            |(index, cases)| format!("add_test(t{index} \"{}\" {cases})\n", program.display());
        let list = String::from_iter(tests.iter().enumerate().map(add));
        fs::write(folder.path().join("CTestTestfile.cmake"), list).unwrap();
        let settings = format!("BuildDirectory: {here}\nMemoryCheckCommand: {tool}\n");
        fs::write(folder.path().join("DartConfiguration.tcl"), settings).unwrap();

        let out = isolated("ctest").args(["-T", "memcheck"]).current_dir(&folder).run().stdout;
        let (_, results) = out.split_once("Processing memory checking output").expect(&out);
        let counts =
            results.lines().filter(|line| line.contains("Defects") || line.contains(" - "));
        Vec::from_iter(counts.map(String::from))
    });
    for kind in
        ["FIM", "Mismatched", "IPW", "Memory Leak", "Potential", "Uninitialized Memory Read"]
    {
        assert!(theirs.iter().any(|line| line.contains(kind)), "no {kind} in {theirs:#?}");
    }
    assert_eq!(ours, theirs);
}

#[test]
fn meson_fails_just_the_faulty_tests() {
    if !have("meson") {
        return;
    }
    let folder = scratch();
    let project = format!(
        "project('p')\nforeach name : ['nothing', 'overflow', 'lost']\n\
         test(name, find_program('{}'), args: name)\nendforeach\n",
        mistakes().display()
    );
    fs::write(folder.path().join("meson.build"), project).unwrap();
    let meson = |words: &[&str]| isolated("meson").args(words).current_dir(&folder).run();
    meson(&["setup", "build"]).success();
    let wrapper = format!("'{CLEARHEAP_VALGRIND}' --leak-check=full --error-exitcode=9");
    let run = meson(&["test", "-C", "build", "--wrapper", &wrapper]);
    for (name, result) in [("nothing", "OK"), ("overflow", "FAIL"), ("lost", "FAIL")] {
        let is_its = |line: &str| line.contains(&format!(" {name} ")) && line.contains(result);
        assert!(run.stdout.lines().any(is_its), "{run}");
    }
}
