//! The heap against a model, over a kernel of the tests' own. They are one binary so as to link once.
#![cfg(hosted)]

mod buffer;
mod damage;
mod faults;
mod huge_pages;
mod large;
mod limits;
mod medium;
mod probes;
mod random;
mod shared_break;
#[path = "../support/mod.rs"]
mod support;
