//! A small program sees the classic heap. A static libc allocates before `main`, so these
//! programs use the shared one.

use super::program::{Program, WITH_SHARED_LIBC, assert_cases_pass};

#[test]
fn chunks_bins_and_top() {
    assert_cases_pass("classic/heap.c", WITH_SHARED_LIBC);
}

#[track_caller]
fn assert_placement(case: &str, variables: &[(&str, &str)], expected: &str) {
    for program in Program::build("classic/placement.c", WITH_SHARED_LIBC) {
        let run = program.run(&[case], variables).success();
        assert_eq!(run.stdout.trim_end(), expected, "{run}");
    }
}

#[test]
fn each_policy_picks_its_own_hole() {
    for (fit, hole) in [("first", "lowest"), ("best", "tightest"), ("worst", "largest")] {
        assert_placement("small_holes", &[("CLEARHEAP_FIT", fit)], hole);
        assert_placement("large_holes", &[("CLEARHEAP_FIT", fit)], hole);
    }
}

#[test]
fn the_default_is_best_fit() {
    assert_placement("large_holes", &[], "tightest");
}

#[test]
fn a_hot_size_loses_its_headers_unless_slabs_are_off() {
    assert_placement("hot_stride", &[], "32");
    assert_placement("hot_stride", &[("CLEARHEAP_NO_SLABS", "1")], "48");
    assert_placement("hot_stride", &[("CLEARHEAP_FIT", "best")], "48");
}
