//! What the text and the page both say: headings, figures, and the lines of a ranking.

use std::fmt::{self, Display};

use clearheap_text::{Bytes, Number, count, printable};
use serde::Serialize;

use crate::profile::sites::{Branch, Extent, Sites};
use crate::profile::threads::RECENT;
use crate::profile::{Measure, Profile};
use crate::runtime::plain_name;
use crate::trace::{Amount, Ending, Process, Time};

/// A time, as `--from` and `--to` take it.
pub struct Seconds(pub Time);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.3} s", self.0.seconds()))
    }
}

/// One measure's part of a report.
#[derive(Serialize)]
pub struct Section {
    pub title: String,
    pub summary: String,
    pub lines: Vec<Line>,
}

/// A site or a caller. It has no figures where they are those of the line before.
#[derive(Default, Serialize)]
pub struct Line {
    pub bytes: String,
    pub blocks: String,
    pub share: String,
    /// Draws the branches. It is empty for a site.
    pub indent: String,
    pub name: String,
    pub place: String,
    pub via: Option<String>,
    pub is_site: bool,
}

impl Section {
    pub fn new(profile: &Profile, sites: &Sites, measure: Measure, extent: Extent) -> Self {
        let total = profile.totals.get(measure);
        let is_change = profile.base.is_some() || measure == Measure::Growth;
        let whole = (!is_change).then(|| measure.weigh(total));
        let mut lines = Lines { profile, measure, whole, lines: Vec::new() };

        let ranking = sites.rank(measure, extent);
        for site in &ranking.sites {
            lines.add(site, None, "", "  ");
        }
        if let (more @ 1.., amount) = ranking.rest {
            let name = count(more as u64, "more site");
            lines.lines.push(Line { name, is_site: true, ..lines.figures(amount) });
        }

        let mut summary = amount_in_words(total, measure == Measure::Growth);
        if measure == Measure::Peak {
            summary += &format!(", at {}", Seconds(profile.timeline.peak_time));
        }
        if let Some(base) = profile.base {
            summary +=
                &format!("; {} against the base", amount_in_words(total - base.get(measure), true));
        }
        Self { title: title(profile, measure), summary, lines: lines.lines }
    }
}

struct Lines<'a> {
    profile: &'a Profile<'a>,
    measure: Measure,
    /// A change is a share of nothing.
    whole: Option<f64>,
    lines: Vec<Line>,
}

impl Lines<'_> {
    /// `indent` comes before the branch's own line, and `below` before those of its callers.
    fn add(&mut self, branch: &Branch, callee: Option<Amount>, indent: &str, below: &str) {
        let stacks = &self.profile.stacks;
        let is_repeat = callee.is_some_and(|callee| (callee - branch.amount).is_zero());
        self.lines.push(Line {
            indent: indent.into(),
            name: stacks[branch.call].name(),
            place: stacks[branch.call].place(),
            via: branch.via.map(|via| plain_name(&stacks[via].name())),
            is_site: callee.is_none(),
            ..if is_repeat { Line::default() } else { self.figures(branch.amount) }
        });
        for (place, caller) in branch.callers.iter().enumerate() {
            let [first, rest] = match branch.callers.len() {
                1 => ["", ""],
                all if place + 1 < all => ["├ ", "│ "],
                _ => ["└ ", "  "],
            }
            .map(|mark| format!("{below}{mark}"));
            self.add(caller, Some(branch.amount), &first, &rest);
        }
    }

    fn figures(&self, amount: Amount) -> Line {
        let is_change = self.whole.is_none();
        Line {
            bytes: figure(amount.bytes, is_change, Bytes),
            blocks: figure(amount.blocks, is_change, Number),
            share: self
                .whole
                .map(|whole| share(self.measure.weigh(amount), whole))
                .unwrap_or_default(),
            ..Line::default()
        }
    }
}

fn title(profile: &Profile, measure: Measure) -> String {
    let end = Seconds(profile.end());
    let has_ended = matches!(profile.process.ending(), Ending::Exited | Ending::Executed)
        && profile.window.to.is_none_or(|to| to > profile.end());
    match measure {
        Measure::Growth => {
            format!("Growth from {} to {end}", Seconds(profile.window.from.unwrap_or_default()))
        }
        Measure::Peak => "Held at the peak".into(),
        Measure::Allocations => "Allocated, by blocks".into(),
        Measure::Allocated => "Allocated, by bytes".into(),
        Measure::ShortLived => format!("Short-lived (freed within {RECENT} allocations)"),
        Measure::Unfreed if has_ended => "Never freed".into(),
        Measure::Unfreed => format!("Still in use at {end}"),
    }
}

/// What a reader must know to weigh the figures.
pub fn caveats(profile: &Profile) -> Vec<String> {
    let mut caveats = Vec::new();
    if let Some(interval) = profile.trace.sample_interval() {
        let interval = Bytes(interval.get());
        caveats.push(format!(
            "The figures are estimates, from one sample for each {interval} or less."
        ));
    }
    if profile.base.is_some() {
        caveats.push("Each site's figures are its change from the base.".into());
    }
    let ending = match profile.process.ending() {
        _ if !profile.trace.is_complete => {
            "The trace is cut off, or still being written. This is all of it that is whole."
        }
        Ending::Running => "The process was still running when the recording ended.",
        Ending::Garbled => {
            "The process wrote over clearheap's memory, and was recorded no further."
        }
        _ => "",
    };
    caveats.extend((!ending.is_empty()).then(|| ending.into()));
    if let missed @ 1.. = profile.process.missed_calls() {
        caveats.push(format!("{} could not be recorded.", count(missed, "call")));
    }
    caveats
}

/// On one line, and cut to `width` characters.
pub fn command_line(process: &Process, width: usize) -> String {
    cut(&printable(process.arguments().join(" ").replace('\n', " ").as_bytes()), width)
}

pub fn cut(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub fn share(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        percent @ 0.5.. => format!("{percent:.0}%"),
        0.0.. => "<1%".into(),
        _ => String::new(),
    }
}

/// A rounded number. A change has its sign.
pub fn figure<T: Display>(value: f64, is_change: bool, unit: fn(u64) -> T) -> String {
    let sign = match value {
        ..=-0.5 => "-",
        0.5.. if is_change => "+",
        _ => "",
    };
    format!("{sign}{}", unit(value.abs().round() as u64))
}

fn amount_in_words(amount: Amount, is_change: bool) -> String {
    let blocks = figure(amount.blocks, is_change, |blocks| count(blocks, "block"));
    format!("{} in {blocks}", figure(amount.bytes, is_change, Bytes))
}
