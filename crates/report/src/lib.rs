//! What the command makes of the probe's messages: symbols, traces and reports.

pub mod collect;
pub mod explain;
pub mod profile;
pub mod record;
pub mod replay;
mod runtime;
pub mod symbols;
pub mod trace;
pub mod verdict;
