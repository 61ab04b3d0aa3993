//! The classic mistakes, each traced to its block.

use super::subject::{Malloc, inspect, json, list};

const OVERFLOWS: [&str; 3] = ["overflow", "terminator", "top"];

fn check(malloc: Malloc, mistake: &str, deed: &str) {
    let subject = malloc.start("mistakes.c", &[mistake]);
    let culprit = subject.fact("culprit");
    let report = json(&inspect(&subject.pid, &["verify", "--json"]).code(23));
    assert_eq!(report["culprit"], culprit, "{mistake}: {report:#}");
    assert!(list(&report["neighbours"]).len() > 1);
    let text = inspect(&subject.pid, &["verify"]).code(23).stdout.replace('\n', " ");
    assert!(text.contains(&format!("{culprit} {deed}")), "{mistake}: {text}");
    inspect(&subject.pid, &["bins"]).success().stderr_has("the heap is damaged");
    if malloc == Malloc::Glibc || OVERFLOWS.contains(&mistake) {
        inspect(&subject.pid, &[]).success().stderr_has("the heap is damaged");
    }
}

#[test]
fn glibc_mistakes() {
    OVERFLOWS.iter().for_each(|mistake| check(Malloc::Glibc, mistake, "was written past its end."));
    for mistake in ["cached-link", "forward-link", "back-link"] {
        check(Malloc::Glibc, mistake, "was written to after it was freed");
    }
    check(Malloc::Glibc, "cycle", "was freed twice");
}

#[test]
fn clearheap_mistakes() {
    OVERFLOWS
        .iter()
        .for_each(|mistake| check(Malloc::Clearheap, mistake, "was written past its end."));
    for mistake in ["forward-link", "back-link"] {
        check(Malloc::Clearheap, mistake, "was written to after it was freed");
    }
    check(Malloc::Clearheap, "cycle", "was freed twice");
}

#[test]
fn glibc_cycle_is_named() {
    let subject = Malloc::Glibc.start("mistakes.c", &["cycle"]);
    inspect(&subject.pid, &["bins"])
        .success()
        .stderr_has("cycle")
        .stdout_has(subject.fact("culprit"));
}

#[test]
fn chunks_beyond_a_broken_header_are_still_read() {
    for malloc in [Malloc::Glibc, Malloc::Clearheap] {
        let subject = malloc.start("mistakes.c", &["overflow"]);
        let count =
            |words: &[&str]| list(&json(&inspect(&subject.pid, words).success())["chunks"]).len();
        assert_eq!(
            count(&["chunks", "--json", "--state", "in-use", "--size", "48"]),
            39,
            "{malloc:?}"
        );
        assert_eq!(count(&["chunks", "--json", "--state", "unknown"]), 1);
    }
}
