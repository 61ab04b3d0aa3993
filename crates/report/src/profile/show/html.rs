//! The report as a page. `page.js` draws it.

use std::io::{self, Write};

use clearheap_text::page::Page;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::words::{Section, caveats, command_line};
use crate::profile::sites::{Extent, Sites};
use crate::profile::stacks::{CallId, NodeId, Stacks};
use crate::profile::{Measure, Profile};

const PAGE: Page = Page { style: include_str!("page.css"), script: include_str!("page.js") };

/// A flame graph keeps this many of its widest frames, so that any trace's page opens at once.
const MAX_FRAMES: usize = 30_000;

/// Writes the page, which opens with the measure `first`.
pub fn html(
    out: &mut dyn Write,
    profile: &Profile,
    first: Measure,
    extent: Extent,
) -> io::Result<()> {
    let (sites, functions) = (Sites::new(&profile.stacks), profile.stacks.by_function());
    let mut names = Names::default();
    let views = profile.measures().map(|measure| {
        json!({
            "name": measure.name(),
            "countsBlocks": measure.counts_blocks(),
            "section": Section::new(profile, &sites, measure, extent),
            "flame": flame(&functions, measure, &mut names),
        })
    });
    let views: Value = views.collect();
    let timeline = &profile.timeline;
    let sizes = profile
        .sizes
        .ranges()
        .map(|range| json!([range.up_to, range.amount.bytes.round(), range.amount.blocks.round()]));
    let data = json!({
        "caveats": caveats(profile),
        "first": first.name(),
        "views": views,
        "names": names.list,
        "sizes": Value::from_iter(sizes),
        "timeline": {
            "start": timeline.start.seconds(),
            "step": timeline.step.seconds(),
            "from": profile.window.from.map(|from| from.seconds()),
            "heap": Value::from_iter(timeline.steps.iter().map(|step| step.heap.round())),
            "resident": Value::from_iter(timeline.steps.iter().map(|step| step.resident)),
        },
    });
    PAGE.write(out, &command_line(profile.process, 200), &data)
}

/// The functions that the page has, each as its name and its place.
#[derive(Default)]
struct Names {
    list: Vec<[String; 2]>,
    places: HashMap<CallId, usize>,
}

/// Each frame is its parent's place in the list, its name's place, and its weight with its callees.
/// The first is the whole. What shrank has no width.
fn flame(stacks: &Stacks, measure: Measure, names: &mut Names) -> Value {
    let mut weights = vec![0.0; stacks.nodes.len()];
    for (stack, amounts) in &stacks.rows {
        weights[stack.index()] += amounts.weight(measure).max(0.0);
    }
    for (index, node) in stacks.nodes.iter().enumerate().skip(1).rev() {
        weights[node.parent.index()] += weights[index];
    }

    let weight = |node: &NodeId| weights[node.index()];
    let mut kept: Vec<_> =
        (1..weights.len() as u32).map(NodeId).filter(|node| weight(node) >= 0.5).collect();
    let is_pruned = kept.len() > MAX_FRAMES;
    if is_pruned {
        // A parent is no lighter than its child and comes before it, so it stays if the child does.
        kept.select_nth_unstable_by(MAX_FRAMES, |a, b| {
            weight(b).total_cmp(&weight(a)).then(a.cmp(b))
        });
        kept.truncate(MAX_FRAMES);
        kept.sort_unstable();
    }
    let frames = kept.iter().map(|node| {
        let (parent, call) = (stacks[*node].parent, stacks[*node].call);
        let name = *names.places.entry(call).or_insert_with(|| {
            names.list.push([stacks[call].name(), stacks[call].place()]);
            names.list.len() - 1
        });
        let parent = kept.binary_search(&parent).map_or(0, |place| place + 1);
        json!([parent, name, weight(node).round() as u64])
    });
    json!({ "total": weights[0].round(), "isPruned": is_pruned, "frames": Value::from_iter(frames) })
}
