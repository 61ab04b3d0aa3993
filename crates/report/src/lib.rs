//! What the command makes of the probe's messages: symbols, traces and reports.

pub mod collect;
pub mod symbols;
