//! A replay as a table, as JSON and as a page.

use std::io::{self, Write};

use clearheap_text::page::Page;
use clearheap_text::{BOLD, Bytes, DIM, Number, Table, count};
use serde::Serialize;
use serde_json::json;

use super::Replay;
use super::run::Outcome;
use crate::profile::show::command_line;

const PAGE: Page = Page { style: include_str!("page.css"), script: include_str!("page.js") };

/// The columns after the policy's: the title of each, and what it means.
const COLUMNS: [(&str, &str); 5] = [
    (">footprint", "the most that the heap had from the system"),
    (">extent", "the same without top, which grows in large steps: what the policy really needed"),
    (
        ">fragmentation",
        "the part of the extent beyond the program's peak: holes, headers and caches",
    ),
    (">holes", "the most free chunks at one time"),
    (">search", "the free chunks looked at, for each allocation"),
];

/// Writes the table, and what its columns mean.
pub fn text(out: &mut dyn Write, replay: &Replay) -> io::Result<()> {
    writeln!(out, "{BOLD}{}{BOLD:#}", command_line(replay.process, 200))?;
    writeln!(out, "{}\n", summary(replay))?;

    let [a, b, c, d, e] = COLUMNS.map(|(title, _)| title);
    let mut table = Table::new(["policy", a, b, c, d, e]);
    for outcome in &replay.outcomes {
        let [a, b, c, d, e] = cells(outcome);
        table.row([&name(outcome), &a, &b, &c, &d, &e]);
    }
    table.write(out)?;

    writeln!(out)?;
    let mut key = Table::new(["", ""]);
    meanings().iter().for_each(|(title, meaning)| key.styled_row(DIM, [title, meaning]));
    key.write(out)
}

/// The same figures, exact.
pub fn json(replay: &Replay) -> impl Serialize {
    let policy = |outcome: &Outcome| {
        json!({
            "policy": outcome.fit.map_or("default", |fit| fit.name()),
            "peak_footprint_bytes": outcome.peak_footprint,
            "peak_extent_bytes": outcome.extent.peak(),
            "fragmentation": outcome.fragmentation(),
            "most_holes": outcome.most_holes,
            "probes": outcome.probes,
        })
    };
    let Replay { trace, process, outcomes } = replay;
    json!({
        "process": process.number.0,
        "arguments": process.arguments(),
        "complete": trace.is_complete,
        "calls": outcomes[0].calls,
        "allocations": outcomes[0].allocations,
        "peak_bytes": outcomes[0].in_use.peak(),
        "policies": outcomes.iter().map(policy).collect::<Vec<_>>(),
    })
}

/// Writes a page with the table, and a chart of each policy's extent from call to call.
pub fn html(out: &mut dyn Write, replay: &Replay) -> io::Result<()> {
    let policy = |outcome: &Outcome| json!({ "name": name(outcome), "cells": cells(outcome), "extent": outcome.extent });
    let data = json!({
        "summary": summary(replay),
        "columns": meanings(),
        "calls": replay.outcomes[0].calls,
        "in_use": replay.outcomes[0].in_use,
        "policies": replay.outcomes.iter().map(policy).collect::<Vec<_>>(),
    });
    PAGE.write(out, &format!("clearheap replay: {}", command_line(replay.process, 200)), &data)
}

fn summary(Replay { trace, process, outcomes }: &Replay) -> String {
    let which = match trace.processes.len() {
        1 => String::new(),
        all => format!("Process {} of {all}: ", process.number.0),
    };
    let (calls, peak) = (count(outcomes[0].calls, "call"), Bytes(outcomes[0].in_use.peak() as u64));
    let cut = if trace.is_complete { "" } else { ", until the trace is cut off" };
    format!("{which}{calls}, with {peak} in use at the peak{cut}")
}

fn name(outcome: &Outcome) -> String {
    outcome.fit.map_or("default".into(), |fit| format!("{} fit", fit.name()))
}

fn meanings() -> [(&'static str, &'static str); COLUMNS.len()] {
    COLUMNS.map(|(title, meaning)| (title.trim_start_matches('>'), meaning))
}

fn cells(outcome: &Outcome) -> [String; COLUMNS.len()] {
    [
        Bytes(outcome.peak_footprint as u64).to_string(),
        Bytes(outcome.extent.peak() as u64).to_string(),
        format!("{:.1}%", 100.0 * outcome.fragmentation()),
        Number(outcome.most_holes as u64).to_string(),
        format!("{:.2}", outcome.probes_per_allocation()),
    ]
}
