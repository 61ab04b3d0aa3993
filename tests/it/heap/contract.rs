//! glibc's malloc ABI, through the shared library and the static one.

use super::program::{EVERY_WAY, assert_cases_pass};

#[test]
fn basic() {
    assert_cases_pass("contract/basic.c", EVERY_WAY);
}

#[test]
fn aligned() {
    assert_cases_pass("contract/aligned.c", EVERY_WAY);
}

#[test]
fn aliases() {
    assert_cases_pass("contract/aliases.c", EVERY_WAY);
}

#[test]
fn operators() {
    assert_cases_pass("contract/operators.cpp", EVERY_WAY);
}

#[test]
fn exhaustion() {
    assert_cases_pass("contract/exhaustion.c", EVERY_WAY);
}

#[test]
fn statistics() {
    assert_cases_pass("contract/statistics.c", EVERY_WAY);
}

#[test]
fn mallopt() {
    assert_cases_pass("contract/mallopt.c", EVERY_WAY);
}
