//! A mistake aborts the program, with one line that names it. `misuse/misuse.h` says how a case
//! tells what that line may be.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::program::{PRELOADED, Program, assert_none_failed, on_clearheap, passed};
use crate::support::Finished;

const DEFAULTS: &str = "";
const NO_TCACHE: &str = "glibc.malloc.tcache_count=0";
const ONLY_BINS: &str = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0";

#[test]
fn double_free() {
    assert_all_noticed("misuse/double_free.c", &[DEFAULTS, NO_TCACHE, ONLY_BINS]);
}

#[test]
fn bad_pointer() {
    assert_all_noticed("misuse/pointer.c", &[DEFAULTS, NO_TCACHE]);
}

#[test]
fn corrupt_header() {
    assert_all_noticed("misuse/header.c", &[NO_TCACHE]);
}

#[test]
fn corrupt_link() {
    assert_all_noticed("misuse/link.c", &[NO_TCACHE]);
}

#[test]
fn cached_block() {
    assert_all_noticed("misuse/cached.c", &[DEFAULTS]);
}

/// Another allocator has its own words, so it need only abort, and only where glibc does.
#[track_caller]
fn assert_all_noticed(source: &str, tunables: &[&str]) {
    let program = &Program::build(source, PRELOADED)[0];
    let mut cases = program.cases();
    cases.retain(|case| on_clearheap() || !case.ends_with("_beyond_glibc"));
    let runs = tunables.iter().flat_map(|tunables| {
        cases.iter().map(move |case| program.run(&[case], &[("GLIBC_TUNABLES", tunables)]))
    });
    let noticed = |run: &Finished| match on_clearheap() {
        true => as_expected(run) == Some(true),
        false => aborted(run) && !run.stdout.is_empty(),
    };
    assert_none_failed(runs.filter(|run| !noticed(run)));
}

fn aborted(run: &Finished) -> bool {
    run.status.signal() == Some(Signal::ABORT.as_raw())
}

/// `None` if the case's line or clearheap's has the wrong form.
fn as_expected(run: &Finished) -> Option<bool> {
    let expected: Vec<_> = run.stdout.lines().last()?.split(';').collect();
    let [function, kinds, lowest, highest] = expected[..] else { return None };
    let allows = |kind| kinds.split('|').any(|allowed| allowed == kind);
    if !aborted(run) {
        return Some(allows("harmless") && passed(run));
    }
    let line =
        run.stderr.strip_suffix('\n')?.strip_prefix(&format!("clearheap: {function}(): "))?;
    let (kind, address) = line.split_once(" at 0x")?;
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some(allows(kind) && (hex(lowest)?..=hex(highest)?).contains(&hex(address)?))
}
