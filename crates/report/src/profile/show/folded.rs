//! Folded stacks, which flame graph tools read: `main;parse;make_node 1024`.

use std::io::{self, Write};

use clearheap_text::printable;

use crate::profile::stacks::Call;
use crate::profile::{Measure, Profile};

/// Writes a line for each stack. The tools take no negative weights, so what shrank is left out.
pub fn folded(out: &mut dyn Write, profile: &Profile, measure: Measure) -> io::Result<()> {
    let stacks = profile.stacks.by_function();
    // Rust's array types have the separator in them.
    let name = |call: &Call| printable(call.name().replace(';', ":").as_bytes());
    let names: Vec<_> = stacks.calls.iter().map(name).collect();
    for (stack, amounts) in &stacks.rows {
        if let weight @ 1.. = amounts.weight(measure).round() as i64 {
            let mut frames: Vec<_> =
                stacks.frames(*stack).map(|frame| &*names[frame.call.index()]).collect();
            frames.reverse();
            writeln!(out, "{} {weight}", frames.join(";"))?;
        }
    }
    Ok(())
}
