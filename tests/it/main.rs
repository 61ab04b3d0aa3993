//! Tests of the built command and libraries, from outside. They are one binary so as to link once.

mod libraries;
#[allow(dead_code)]
mod support;
