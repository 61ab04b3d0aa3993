//! Turns the records of a scan into its leaks: suppressed, merged and ranked.

use std::collections::{BTreeMap, HashMap};

use clearheap_wire::check::{self, Amount, LeakKind, Totals};

use super::Policy;
use super::code::{Loaded, Namer};
use super::model::{Event, Leak, Scan, Suppressed, sum};
use super::suppress::{Subject, SubjectKind};

/// What makes blocks one leak: their kind, the allocating function, and its callers.
type Key = (LeakKind, String, Vec<check::Frame>);

/// The scans of one process.
#[derive(Default)]
pub struct Scans {
    /// Those of the scan under way.
    records: Vec<Record>,
    /// The direct bytes of each leak in the previous scan.
    before: Option<HashMap<Key, u64>>,
}

struct Record {
    key: Key,
    thread: u32,
    direct: Amount,
    indirect: Amount,
}

impl Scans {
    pub fn add(&mut self, leak: &check::Leak) {
        let check::Leak { kind, direct, indirect, allocated } = *leak;
        let key = (kind, allocated.function.into(), allocated.event.stack.into());
        self.records.push(Record { key, thread: allocated.event.thread, direct, indirect });
    }

    /// Ends the scan under way. Stacks are named only as far as `policy` needs them.
    pub fn finish(
        &mut self,
        totals: &Totals,
        policy: &Policy,
        namer: &mut Namer,
        loaded: &Loaded,
    ) -> Scan {
        let mut kinds = [
            totals.definitely_lost,
            totals.indirectly_lost,
            totals.possibly_lost,
            totals.still_reachable,
        ];
        let mut records = std::mem::take(&mut self.records);
        // Holders come before the blocks that they hold.
        records.sort_unstable_by(|a, b| a.key.cmp(&b.key));

        let (mut suppressed, mut merged) = (Suppressed::default(), BTreeMap::<Key, Record>::new());
        let (mut hidden_holder, mut has_shown_holder, mut hidden_records) = (None, false, 0);
        for mut record in records {
            let (kind, function, frames) = &mut record.key;
            let kind = *kind;
            let own = policy.suppressions.cover(kind).then(|| {
                let stack = &namer.stack(loaded, function, frames);
                policy.suppressions.find(Subject { kind: SubjectKind::Leak(kind), stack })
            });
            let is_forgiven =
                policy.forgives_held && kind == LeakKind::IndirectlyLost && !has_shown_holder;
            let origin = own.flatten().or(hidden_holder.filter(|_| is_forgiven));
            if record.indirect.blocks > 0 {
                has_shown_holder |= origin.is_none();
                hidden_holder = hidden_holder.or(origin);
            }

            if let Some(origin) = origin {
                let (hidden, left) = (suppressed.by(origin), &mut kinds[kind as usize]);
                (hidden.findings, hidden.times) = (hidden.findings + 1, hidden.times + 1);
                hidden.amount = sum([hidden.amount, record.direct]);
                left.bytes = left.bytes.saturating_sub(record.direct.bytes);
                left.blocks = left.blocks.saturating_sub(record.direct.blocks);
                hidden_records += 1;
                continue;
            }
            let mut key = record.key.clone();
            key.2.truncate(policy.leak_context.saturating_sub(1));
            if let Some(same) = merged.get_mut(&key) {
                same.direct = sum([same.direct, record.direct]);
                same.indirect = sum([same.indirect, record.indirect]);
            } else {
                merged.insert(key, record);
            }
        }

        let mut ranked: Vec<_> = merged.iter().collect();
        ranked
            .sort_by_key(|(_, leak)| (leak.direct.bytes + leak.indirect.bytes, leak.direct.blocks));
        let listed = (1..).zip(&ranked).filter(|(_, (key, _))| policy.listed.has(key.0));
        let leaks = listed.map(|(rank, &(key, record))| {
            let (kind, function, frames) = &record.key;
            Leak {
                kind: *kind,
                rank,
                is_failing: policy.failing.has(*kind),
                direct: record.direct,
                indirect: record.indirect,
                bytes_before: self.before.as_ref().map(|all| all.get(key).copied().unwrap_or(0)),
                allocated: Event {
                    thread: record.thread,
                    stack: namer.stack(loaded, function, frames),
                },
            }
        });
        let scan = Scan {
            occasion: totals.occasion,
            allocated: totals.allocated,
            frees: totals.frees,
            in_use: totals.in_use,
            kinds: totals.scanned.then_some(kinds),
            leaks: leaks.collect(),
            records: merged.len() + hidden_records,
            failing: merged.keys().filter(|key| policy.failing.has(key.0)).count(),
            suppressed,
        };
        self.before =
            Some(merged.into_iter().map(|(key, leak)| (key, leak.direct.bytes)).collect());
        scan
    }
}
