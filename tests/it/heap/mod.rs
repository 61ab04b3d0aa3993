//! The heap, as C and C++ programs see it. `docs/testing.md` says how to run these programs on
//! another allocator, another glibc or another processor.

mod classic;
mod contract;
mod misuse;
mod program;
mod settings;
mod stress;
