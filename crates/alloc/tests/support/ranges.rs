//! A set of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// From the start of each run to its end. Runs never touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub fn bytes(&self) -> usize {
        self.iter().map(|run| run.len()).sum()
    }

    /// Whether all of `range` is in the set.
    pub fn covers(&self, range: &Range<usize>) -> bool {
        self.last_below(range.end)
            .is_some_and(|run| run.start <= range.start && range.end <= run.end)
    }

    /// Adds `range`, of which nothing may be in the set.
    #[track_caller]
    pub fn insert(&mut self, range: Range<usize>) {
        let below = self.last_below(range.end).filter(|run| run.end >= range.start);
        let start = below.map_or(range.start, |run| {
            assert!(run.end == range.start, "{range:x?} overlaps {run:x?}");
            run.start
        });
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        self.0.insert(start, end);
    }

    /// Removes `range`, all of which must be in the set.
    #[track_caller]
    pub fn remove(&mut self, range: Range<usize>) {
        assert!(self.covers(&range), "{range:x?} is not within {:x?}", self.0);
        let run = self.last_below(range.end).unwrap();
        self.0.remove(&run.start);
        let rest = [run.start..range.start, range.end..run.end];
        self.0
            .extend(rest.iter().filter(|part| !part.is_empty()).map(|part| (part.start, part.end)));
    }

    fn last_below(&self, limit: usize) -> Option<Range<usize>> {
        self.0.range(..limit).next_back().map(|(&start, &end)| start..end)
    }
}
