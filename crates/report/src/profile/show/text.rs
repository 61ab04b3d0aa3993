//! The report for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use clearheap_text::{BOLD, Blank, Bytes, DIM, Number, Table, count, printable};

use super::words::{Line, Seconds, Section, caveats, command_line, cut, figure, share};
use crate::profile::sites::{Extent, Sites};
use crate::profile::timeline::Step;
use crate::profile::{Measure, Profile};

/// A function's name is shortened to about this many characters.
const NAME_WIDTH: usize = 72;
const CHART_WIDTH: usize = 60;

/// Writes the whole report, or the part for one measure.
pub fn text(
    out: &mut dyn Write,
    profile: &Profile,
    only: Option<Measure>,
    extent: Extent,
) -> io::Result<()> {
    heading(out, profile)?;
    let sites = Sites::new(&profile.stacks);
    if let Some(measure) = only {
        return section(out, &Section::new(profile, &sites, measure, extent));
    }
    chart(out, profile)?;
    for measure in profile.measures() {
        section(out, &Section::new(profile, &sites, measure, extent))?;
    }
    sizes(out, profile)?;
    threads(out, profile, extent.top)?;
    processes(out, profile, 2 * extent.top)
}

fn heading(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let Profile { trace, process, timeline, .. } = profile;
    writeln!(out, "{BOLD}{}{BOLD:#}", command_line(process, 200))?;
    if let all @ 2.. = trace.processes.len() {
        write!(out, "Process {} of {all}, ", process.number.0)?;
    }
    let start = Seconds(profile.window.from.unwrap_or_default().max(timeline.start));
    let malloc = if trace.is_system_malloc() { "its own malloc" } else { "clearheap" };
    writeln!(out, "pid {}, from {start} to {}, on {malloc}", process.pid(), Seconds(timeline.end))?;
    caveats(profile).iter().try_for_each(|caveat| writeln!(out, "{caveat}"))
}

/// Each has its own scale, since a small heap would vanish beside the program's code.
fn chart(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let steps = &profile.timeline.steps;
    let column = |index: usize| {
        let [start, end] = [index, index + 1].map(|edge| edge * steps.len() / CHART_WIDTH);
        Step::highest(&steps[start..end.max(start + 1)])
    };
    let columns: Vec<_> = (0..CHART_WIDTH).map(column).collect();
    let mut table = Table::new(["", "", ""]);
    let mut draw = |label: &str, height: fn(Step) -> f64| {
        let top = height(Step::highest(steps));
        let bar = |&step| {
            let eighths = (8.0 * height(step) / top).ceil() as usize;
            " ▁▂▃▄▅▆▇█".chars().nth(eighths).unwrap_or('█')
        };
        if top > 0.0 {
            let bars: String = columns.iter().map(bar).collect();
            table.row([&label, &bars, &format!("up to {}", figure(top, false, Bytes))]);
        }
    };
    draw("In use", |step| step.heap);
    draw("Resident", |step| step.resident as f64);
    let (start, end) = (Seconds(profile.timeline.start), Seconds(profile.timeline.end));
    let half = CHART_WIDTH / 2;
    table.styled_row(DIM, [&"", &format!("{start:<half$}{end:>half$}"), &""]);
    writeln!(out)?;
    table.write(out)
}

fn section(out: &mut dyn Write, section: &Section) -> io::Result<()> {
    writeln!(out, "\n{BOLD}{}:{BOLD:#} {}", section.title, section.summary)?;
    if section.lines.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([">bytes", ">blocks", ">share", "site and callers"]);
    for Line { bytes, blocks, share, indent, name, place, via, is_site } in &section.lines {
        let mut frame = format!("{indent}{}  {place}", shorten(name, NAME_WIDTH));
        if let Some(via) = via {
            frame += &format!("  via {}", cut(via, NAME_WIDTH));
        }
        let style = if *is_site { BOLD } else { Style::new() };
        table.styled_row(style, [bytes, blocks, share, &printable(frame.as_bytes())]);
    }
    table.write(out)
}

fn sizes(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let all = profile.totals.allocated;
    if all.is_zero() {
        return Ok(());
    }
    writeln!(out, "\n{BOLD}Sizes{BOLD:#}")?;
    let mut table = Table::new([">up to", ">bytes", ">blocks", ">share", "commonest"]);
    for range in profile.sizes.ranges() {
        let blocks = range.amount.blocks;
        let commonest = range
            .commonest
            .map(|(size, these)| format!("{} ({})", Bytes(size), share(these, blocks)));
        table.row([
            &Bytes(range.up_to),
            &figure(range.amount.bytes, false, Bytes),
            &figure(blocks, false, Number),
            &share(blocks, all.blocks),
            &Blank(commonest),
        ]);
    }
    table.write(out)
}

fn threads(out: &mut dyn Write, profile: &Profile, top: usize) -> io::Result<()> {
    if profile.thread_count < 2 {
        return Ok(());
    }
    writeln!(out, "\n{BOLD}Threads:{BOLD:#} {} allocated", Number(profile.thread_count))?;
    let mut table = Table::new([">id", ">bytes", ">blocks", ">share"]);
    for thread in profile.threads.iter().take(top) {
        table.row([
            &thread.id,
            &figure(thread.allocated.bytes, false, Bytes),
            &figure(thread.allocated.blocks, false, Number),
            &share(thread.allocated.blocks, profile.totals.allocated.blocks),
        ]);
    }
    table.write(out)
}

fn processes(out: &mut dyn Write, profile: &Profile, top: usize) -> io::Result<()> {
    let mut processes: Vec<_> = profile.trace.processes.iter().collect();
    if processes.len() < 2 {
        return Ok(());
    }
    let all = processes.len();
    writeln!(out, "\n{BOLD}Processes:{BOLD:#} {all}; choose another with --process NUMBER")?;
    processes.sort_by_key(|process| Reverse(process.peak_bytes()));
    let mut table = Table::new([">number", ">pid", ">peak", ">blocks", "command"]);
    for process in processes.into_iter().take(top) {
        let style = if process.number == profile.process.number { BOLD } else { Style::new() };
        let (peak, blocks) = (Bytes(process.peak_bytes()), Number(process.allocations()));
        let command = command_line(process, NAME_WIDTH);
        table.styled_row(style, [&process.number.0, &process.pid(), &peak, &blocks, &command]);
    }
    if let more @ 1.. = all.saturating_sub(top) {
        table.row([&"", &"", &"", &"", &count(more as u64, "smaller one")]);
    }
    table.write(out)
}

/// Folds template arguments and parameters, the deepest first, until the name fits.
fn shorten(name: &str, width: usize) -> String {
    let mut folded = [usize::MAX, 3, 2, 1, 0].into_iter().map(|depth| fold(name, depth));
    let fitting = folded.find(|folded| folded.chars().count() <= width);
    fitting.unwrap_or_else(|| cut(&fold(name, 0), 2 * width))
}

/// Replaces what lies inside more than `kept` brackets.
fn fold(name: &str, kept: usize) -> String {
    let (mut folded, mut open) = (String::new(), Vec::new());
    for (at, character) in name.char_indices() {
        let before = &name[..at];
        let is_operator = before.trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        let was_hidden = open.iter().filter(|&&folds| folds).count() > kept;
        match character {
            '<' | '>' if is_operator || before.ends_with('-') => {}
            // A bracket at the start holds a Rust type or "anonymous namespace", not arguments.
            '<' | '(' => open.push(at > 0),
            '>' | ')' => _ = open.pop(),
            _ => {}
        }
        let is_hidden = open.iter().filter(|&&folds| folds).count() > kept;
        match (was_hidden, is_hidden) {
            (false, true) if name[at..].starts_with("()") => folded.push(character),
            (false, true) => folded.extend([character, '…']),
            (_, false) => folded.push(character),
            (true, true) => {}
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_lose_their_deepest_arguments_first() {
        let name = "ns::map<pair<int, long>, less<int> >::insert(pair<int, long> const&)";
        assert_eq!(shorten(name, 99), name);
        assert_eq!(shorten(name, 60), "ns::map<pair<…>, less<…> >::insert(pair<…> const&)");
        assert_eq!(shorten(name, 25), "ns::map<…>::insert(…)");
        assert_eq!(fold("a<b>::operator<<(int)::f()", 0), "a<…>::operator<<(…)::f()");
        assert_eq!(fold("<Vec<T> as Clone>::clone", 0), "<Vec<…> as Clone>::clone");
    }
}
