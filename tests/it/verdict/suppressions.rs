//! Suppressions, in both commands and beside valgrind.

use std::fs;
use std::path::Path;

use super::{check, isolated, memcheck, on_mistakes};
use crate::support::{Finished, have, scratch};

const CASES: &str = "stale_read long_string short_buffer double_free mismatch in_thread lost_chain";
const STRICT: &str = "-q --leak-check=full --errors-for-leak-kinds=all --show-leak-kinds=all \
    --error-exitcode=9";

/// Writes the suppressions in a run's report to `path`, and returns the flag that names them.
fn keep_proposals(run: Finished, path: &Path) -> String {
    let entries = run.stderr.split("\n{\n").skip(1).map(|rest| rest.split_once("\n}\n").unwrap().0);
    fs::write(path, String::from_iter(entries.map(|entry| format!("{{\n{entry}\n}}\n")))).unwrap();
    format!("--suppressions={}", path.display())
}

fn with(text: &str, run: impl FnOnce(&str) -> Finished) -> Finished {
    let folder = scratch();
    let path = folder.path().join("ours.supp");
    fs::write(&path, text).unwrap();
    run(&format!("--suppressions={}", path.display()))
}

#[test]
fn proposed_suppressions_hide_their_findings_and_no_others() {
    let folder = scratch();
    let flag =
        keep_proposals(check("--gen-suppressions", CASES).code(23), &folder.path().join("a"));
    check(&flag, CASES).success().stderr_has("suppressed:  6 faults; 21 bytes in 2 blocks");
    check(&flag, "overflow").code(23);
    check(&flag, "lost").code(23);
    assert_eq!(memcheck(&format!("{STRICT} {flag}"), CASES).success().stderr, "");
}

#[test]
fn valgrind_and_clearheap_take_each_others_suppressions() {
    if !have("valgrind") {
        return;
    }
    let folder = scratch();
    let valgrind = |flags: &str| on_mistakes(&mut isolated("valgrind"), flags, CASES);
    let propose = format!("{STRICT} --gen-suppressions=all");
    let theirs = keep_proposals(valgrind(&propose).code(9), &folder.path().join("theirs"));
    let ours = keep_proposals(memcheck(&propose, CASES).code(9), &folder.path().join("ours"));
    memcheck(&format!("{STRICT} {theirs}"), CASES).success();
    valgrind(&format!("{STRICT} {ours}")).success();
}

#[test]
fn the_files_that_come_with_valgrind_are_read() {
    let Ok(files) = fs::read_dir("/usr/lib/valgrind") else { return assert!(!have("valgrind")) };
    let files = files.map(|file| file.unwrap().path().display().to_string());
    let flags =
        files.filter(|file| file.ends_with(".supp")).map(|it| format!("--suppressions={it}"));
    let flags = Vec::from_iter(flags);
    assert!(!flags.is_empty());
    check(&flags.join(" "), "lost").code(23);
}

#[test]
fn a_leak_is_hidden_by_function_module_or_line_and_only_of_its_kind() {
    let status = |lines: &str| {
        let text = format!("{{\nname\nMemcheck:Leak\n{}\n}}\n", lines.replace(' ', "\n"));
        with(&text, |flag| check(flag, "lost")).status.code().unwrap()
    };
    for lines in ["fun:malloc fun:_Z4lost?", "... obj:*/mistakes", "fun:*alloc src:mistakes.cpp"] {
        assert_eq!(status(lines), 0, "{lines}");
    }
    for lines in ["fun:main", "match-leak-kinds:possible fun:malloc", "... src:mistakes.cpp:1"] {
        assert_eq!(status(lines), 23, "{lines}");
    }
}

#[test]
fn hiding_a_holder_is_enough_for_what_it_holds() {
    let holder = "{\nholder\nMemcheck:Leak\nfun:malloc\nfun:*lost_chain*\n}\n";
    with(holder, |flag| check(flag, "lost_chain")).success();
    let listed = with(holder, |flag| memcheck(&format!("-s {flag}"), "lost_chain"));
    listed.stderr_has("indirectly lost: 5 bytes").stderr_has("ours.supp:2 suppressed: 16 bytes");
}

#[test]
fn a_bad_file_is_named_with_its_line_before_the_program_runs() {
    let bad = "# ours\n{\nname\nMemcheck:Leak\nmalloc\n}\n";
    let refused = with(bad, |flag| check(flag, "nothing")).code(2);
    assert_eq!(refused.stderr_has("ours.supp:5: expected \"fun:\"").stdout, "");
    with(bad, |flag| memcheck(flag, "nothing")).code(1).stderr_has("ours.supp:5: ");
    check("--suppressions=/no/such.supp", "nothing").code(2).stderr_has("/no/such.supp");
}
