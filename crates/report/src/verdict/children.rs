//! The children that were announced, and never heard from.
//!
//! A child may speak before or after its parent does, so the two are only counted, by the child's
//! id, and compared at the end.

use std::collections::BTreeMap;

use super::model::Unreached;

#[derive(Default)]
pub struct Children(BTreeMap<u32, Account>);

/// All that had one id.
#[derive(Default)]
struct Account {
    /// Each with its parent's place in the verdict.
    announced: Vec<(usize, String)>,
    heard: usize,
}

impl Children {
    pub fn announce(&mut self, parent: usize, Unreached { pid, program }: Unreached) {
        self.0.entry(pid).or_default().announced.push((parent, program));
    }

    /// Takes back the latest announcement.
    pub fn retract(&mut self, pid: u32) {
        self.0.entry(pid).or_default().announced.pop();
    }

    pub fn hear(&mut self, pid: u32) {
        self.0.entry(pid).or_default().heard += 1;
    }

    /// Each with its parent's place in the verdict.
    pub fn unheard(self) -> impl Iterator<Item = (usize, Unreached)> {
        self.0.into_iter().flat_map(|(pid, Account { announced, heard })| {
            let unheard = announced.into_iter().skip(heard);
            unheard.map(move |(parent, program)| (parent, Unreached { pid, program }))
        })
    }
}
