//! Ranks the places that allocate, each with the callers that matter.
//!
//! ```text
//! operator new ◀ vector::push_back ◀ load_table ◀ parse ◀ main ◀ __libc_start_main ◀ _start
//! └──────── the runtime's ───────┘   └─ site ─┘   └ callers ─┘   └───── the runtime's ────┘
//! ```
//!
//! A stack's *site* is its innermost frame outside the C, C++ and Rust runtimes, because that is
//! the line that its author can change.

use foldhash::HashMap;

use super::Measure;
use super::stacks::{Call, CallId, NodeId, Stacks};
use crate::runtime;
use crate::trace::Amount;

/// Besides a frame's heaviest caller, those with this share of the whole are shown.
const BRANCH_SHARE: f64 = 0.05;

/// How much of a ranking to make.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The number of sites.
    pub top: usize,
    /// The most frames from a site outwards, itself included.
    pub depth: usize,
}

/// The stacks that agree from their site up to this frame.
pub struct Branch {
    pub call: CallId,
    pub amount: Amount,
    /// For a site, the function of the runtime that it calls.
    pub via: Option<CallId>,
    /// The heaviest first.
    pub callers: Vec<Branch>,
}

pub struct Ranking {
    pub sites: Vec<Branch>,
    /// How many more sites there are, and what they have together.
    pub rest: (usize, Amount),
}

pub struct Sites<'a> {
    stacks: &'a Stacks,
    /// For each node, whether it or a caller is the program's own.
    leads_to_own: Vec<bool>,
    /// For each row.
    starts: Vec<(NodeId, Option<CallId>)>,
}

/// A stack, some way along it.
#[derive(Clone, Copy)]
struct Cursor {
    node: NodeId,
    via: Option<CallId>,
    amount: Amount,
}

impl<'a> Sites<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        let is_runtime: Vec<_> = stacks.calls.iter().map(is_runtime).collect();
        // The outermost frame is `_start`, which is linked into the program and may have no name.
        let is_own = |node: NodeId| {
            !is_runtime[stacks[node].call.index()] && stacks[node].parent != NodeId::EMPTY
        };
        let mut leads_to_own = vec![false];
        for (node, id) in stacks.nodes.iter().zip(0..).skip(1) {
            leads_to_own.push(leads_to_own[node.parent.index()] || is_own(NodeId(id)));
        }
        let start = |&(mut node, _): &(NodeId, _)| {
            let mut via = None;
            while leads_to_own[node.index()] && !is_own(node) {
                (node, via) = (stacks[node].parent, Some(stacks[node].call));
            }
            (node, via)
        };
        Self { stacks, starts: stacks.rows.iter().map(start).collect(), leads_to_own }
    }

    /// By size, so that of a difference both the gains and the losses come first.
    pub fn rank(&self, measure: Measure, extent: Extent) -> Ranking {
        let cursors = self.starts.iter().zip(&self.stacks.rows);
        let cursors = cursors
            .map(|(&(node, via), (_, amounts))| Cursor { node, via, amount: amounts.get(measure) })
            .filter(|cursor| !cursor.amount.is_zero());
        let mut groups = self.group(cursors, measure);
        let whole: f64 = groups.iter().map(|group| size(group.amount, measure)).sum();
        let rest = groups.split_off(extent.top.min(groups.len()));

        let site = |group: Group| {
            let weight = |cursor: &&Cursor| size(cursor.amount, measure);
            let heaviest = group.cursors.iter().max_by(|a, b| weight(a).total_cmp(&weight(b)));
            let via = heaviest.and_then(|cursor| cursor.via);
            Branch { via, ..self.branch(group, measure, whole * BRANCH_SHARE, extent.depth) }
        };
        let rest = (rest.len(), rest.iter().map(|group| group.amount).sum());
        Ranking { sites: groups.into_iter().map(site).collect(), rest }
    }

    fn branch(&self, group: Group, measure: Measure, least: f64, depth: usize) -> Branch {
        let Group { call, amount, cursors } = group;
        let outwards = cursors.into_iter().filter_map(|cursor| {
            let node = self.stacks[cursor.node].parent;
            // A stack that has no own frame at all is shown up to the loader, which starts libraries.
            let matters = if self.leads_to_own[cursor.node.index()] {
                self.leads_to_own[node.index()]
            } else {
                let module = &self.stacks.calls[self.stacks[node].call.index()].module;
                runtime::library(&module.name()) != Some(runtime::LOADER)
            };
            (depth > 1 && matters && node != NodeId::EMPTY).then_some(Cursor { node, ..cursor })
        });
        let callers = self.group(outwards, measure).into_iter().enumerate();
        let callers = callers
            .take_while(|(place, caller)| *place == 0 || size(caller.amount, measure) >= least)
            .map(|(_, caller)| self.branch(caller, measure, least, depth - 1));
        Branch { call, amount, via: None, callers: callers.collect() }
    }

    /// By the call that each is at, the heaviest first.
    fn group(&self, cursors: impl Iterator<Item = Cursor>, measure: Measure) -> Vec<Group> {
        let mut groups = HashMap::default();
        for cursor in cursors {
            let call = self.stacks[cursor.node].call;
            let empty = || Group { call, amount: Amount::default(), cursors: Vec::new() };
            let group = groups.entry(call).or_insert_with(empty);
            group.amount += cursor.amount;
            group.cursors.push(cursor);
        }
        let weight = |group: &Group| size(group.amount, measure);
        let mut groups: Vec<_> =
            groups.into_values().filter(|group| weight(group) >= 0.5).collect();
        groups.sort_by(|a, b| weight(b).total_cmp(&weight(a)).then(a.call.cmp(&b.call)));
        groups
    }
}

struct Group {
    call: CallId,
    amount: Amount,
    cursors: Vec<Cursor>,
}

fn size(amount: Amount, measure: Measure) -> f64 {
    measure.weigh(amount).abs()
}

fn is_runtime(call: &Call) -> bool {
    let [function, file] =
        [&call.function, &call.file].map(|text| text.as_deref().unwrap_or_default());
    runtime::library(&call.module.name()).is_some() || runtime::is_standard(function, file)
}
