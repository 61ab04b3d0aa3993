//! The report for programs. `docs/record.md` names its fields.

use serde_json::{Map, Value, json};

use crate::profile::measure::Amounts;
use crate::profile::stacks::{Node, Stacks};
use crate::profile::{Measure, Profile};
use crate::trace::{Amount, Process};

/// The document, with the `top` heaviest stacks of each measure, or of one.
pub fn json(profile: &Profile, only: Option<Measure>, top: usize) -> Value {
    let Profile { trace, timeline, .. } = profile;
    let measures = profile.measures().filter(|&measure| only.is_none_or(|only| only == measure));
    let stacks: Map<_, _> = measures
        .map(|measure| (measure.name().replace('-', "_"), heaviest(&profile.stacks, measure, top)))
        .collect();
    let sizes = profile.sizes.ranges().map(|range| {
        let commonest = range.commonest.map(|(size, _)| size);
        with_amount(json!({ "up_to": range.up_to, "commonest": commonest }), range.amount)
    });
    let threads = profile.threads.iter();
    let threads = threads.map(|thread| with_amount(json!({ "id": thread.id }), thread.allocated));
    let steps = timeline.steps.iter().zip(0..).map(|(step, index)| {
        let seconds = (timeline.start.0 + index * timeline.step.0) as f64 / 1e6;
        json!({ "seconds": seconds, "bytes": whole(step.heap), "resident_bytes": step.resident })
    });
    let rest = json!({
        "is_complete": trace.is_complete,
        "sample_interval": trace.sample_interval(),
        "system_malloc": trace.is_system_malloc(),
        "start_unix_seconds": trace.unix_nanoseconds() as f64 / 1e9,
        "end_seconds": timeline.end.seconds(),
        "peak_seconds": timeline.peak_time.seconds(),
        "peak_resident_bytes": timeline.peak_resident,
        "base": profile.base.map(|base| totals(profile, &base)),
        "process": process(profile.process),
        "processes": Value::from_iter(trace.processes.iter().map(process)),
        "sizes": Value::from_iter(sizes),
        "stacks": stacks,
        "thread_count": profile.thread_count,
        "threads": Value::from_iter(threads),
        "timeline": Value::from_iter(steps),
    });
    joined(totals(profile, &profile.totals), rest)
}

fn totals(profile: &Profile, totals: &Amounts) -> Value {
    let known = |measure, value| profile.has(measure).then(|| whole(value));
    json!({
        "allocations": whole(totals.allocated.blocks),
        "allocated_bytes": whole(totals.allocated.bytes),
        "peak_bytes": whole(totals.peak.bytes),
        "peak_blocks": whole(totals.peak.blocks),
        "unfreed_bytes": whole(totals.unfreed.bytes),
        "unfreed_blocks": whole(totals.unfreed.blocks),
        "short_lived_blocks": known(Measure::ShortLived, totals.short_lived.blocks),
        "growth_bytes": known(Measure::Growth, totals.growth.bytes),
    })
}

fn process(process: &Process) -> Value {
    json!({
        "number": process.number.0,
        "pid": process.pid(),
        "parent_pid": process.parent_pid(),
        "arguments": process.arguments(),
        "start_seconds": process.start().seconds(),
        "ending": process.ending(),
        "allocations": process.allocations(),
        "peak_bytes": process.peak_bytes(),
        "missed_calls": process.missed_calls(),
    })
}

fn heaviest(stacks: &Stacks, measure: Measure, top: usize) -> Value {
    let size = |amounts: &Amounts| amounts.weight(measure).abs();
    let mut rows: Vec<_> = stacks.rows.iter().filter(|(_, amounts)| size(amounts) >= 0.5).collect();
    rows.sort_by(|a, b| size(&b.1).total_cmp(&size(&a.1)));
    let stack = |&(stack, amounts): &(_, Amounts)| {
        let frames = Value::from_iter(stacks.frames(stack).map(|node| frame(stacks, node)));
        with_amount(json!({ "frames": frames }), amounts.get(measure))
    };
    rows.into_iter().take(top).map(stack).collect()
}

fn frame(stacks: &Stacks, node: Node) -> Value {
    let call = &stacks[node.call];
    json!({
        "function": call.function.as_deref(),
        "file": call.file.as_deref(),
        "line": call.line,
        "is_inlined": node.is_inlined,
        "module": call.module.path.to_string_lossy(),
        "address": call.address.map(|address| address.0),
    })
}

fn with_amount(object: Value, amount: Amount) -> Value {
    joined(object, json!({ "bytes": whole(amount.bytes), "blocks": whole(amount.blocks) }))
}

fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}

fn whole(value: f64) -> i64 {
    value.round() as i64
}
