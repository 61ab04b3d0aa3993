//! The executable mappings met so far, each with the ways into its translated code.

use alloc::vec::Vec;
use core::ops::Range;

use hashbrown::HashTable;

use crate::cache::CacheAddress;
use crate::calls::LoneGuard;
use crate::tables::{Table, Tables};
use crate::{Client, Mapping, Pc};

/// The longest instruction.
const LONGEST: u64 = 15;

/// The ways into the translation of an address. Each leads on to the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// For a direct jump.
    Body,
    /// For a direct call. It takes the cache's return address off the stack.
    Callee,
    /// For a call through a word that held this address when the call was translated. It is a guard
    /// in no table, which falls back on [`Table::Calls`].
    Linked,
    /// For an indirect branch.
    Guard(Table),
}

/// The entries of one mapping.
#[derive(Default)]
pub struct Entries {
    addresses: HashTable<(u64, CacheAddress)>,
    pub lone_guards: Vec<LoneGuard>,
}

impl Entries {
    fn key(entry: Entry, pc: Pc) -> u64 {
        pc.0 << 3
            | match entry {
                Entry::Guard(table) => table as u64,
                Entry::Body => 3,
                Entry::Callee => 4,
                Entry::Linked => 5,
            }
    }

    /// Every instruction that is decoded is looked up, so neighbours get neighbouring places. The
    /// table takes the place from the low bits, and a tag from the high ones.
    fn hash(key: u64) -> u64 {
        const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
        let (line, part) = (key >> 9, key >> 5 & 15);
        key.wrapping_mul(FACTOR) >> 40 << 40 | ((line.wrapping_mul(FACTOR) >> 32) + part)
    }

    #[inline]
    pub fn get(&self, entry: Entry, pc: Pc) -> Option<CacheAddress> {
        let key = Self::key(entry, pc);
        self.addresses.find(Self::hash(key), |it| it.0 == key).map(|it| it.1)
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    /// Adds an entry unless there is one, and says whether it did.
    pub fn add(&mut self, entry: Entry, pc: Pc, address: CacheAddress) -> bool {
        let key = Self::key(entry, pc);
        let place = self.addresses.entry(Self::hash(key), |it| it.0 == key, |it| Self::hash(it.0));
        place.or_insert((key, address)).get().1 == address
    }

    fn clear(&mut self, tables: &Tables) {
        self.lone_guards.drain(..).for_each(LoneGuard::close);
        for (key, guard) in self.addresses.drain() {
            if let Some(&table) = Table::ALL.get(key as usize & 7) {
                tables.remove(table, Pc(key >> 3), guard);
            }
        }
    }
}

pub struct Known {
    pub mapping: Mapping,
    pub entries: Entries,
}

/// Sorted by address, and disjoint.
#[derive(Default)]
pub struct Mappings(Vec<Known>);

impl Mappings {
    fn overlapping(&self, span: &Range<u64>) -> Range<usize> {
        let first = self.0.partition_point(|known| known.mapping.span.end <= span.start);
        first..first + self.0[first..].partition_point(|known| known.mapping.span.start < span.end)
    }

    fn index_of(&self, pc: Pc) -> Option<usize> {
        self.overlapping(&(pc.0..pc.0.saturating_add(1))).next()
    }

    /// The mapping that holds `pc`. The client is asked about a new one.
    pub fn find(&mut self, pc: Pc, client: &dyn Client, tables: &Tables) -> Option<&mut Known> {
        // A JIT's mapping may have grown under an instruction at its end.
        let is_settled =
            |mapping: &Mapping| !mapping.volatile || pc.0 + LONGEST <= mapping.span.end;
        if let Some(index) = self.index_of(pc).filter(|&index| is_settled(&self.0[index].mapping)) {
            return Some(&mut self.0[index]);
        }
        let mapping = client.mapping(pc)?;
        let overlapping = self.overlapping(&mapping.span);
        let first = overlapping.start;
        match &mut self.0[overlapping] {
            [Known { mapping: grown, .. }] if grown.volatile => {
                grown.span =
                    grown.span.start.min(mapping.span.start)..grown.span.end.max(mapping.span.end);
            }
            _ => {
                self.forget(&mapping.span, tables);
                self.0.insert(first, Known { mapping, entries: Entries::default() });
            }
        }
        Some(&mut self.0[first])
    }

    /// Drops each mapping that overlaps `span`. All of it goes, since its code is linked together.
    pub fn forget(&mut self, span: &Range<u64>, tables: &Tables) {
        let overlapping = self.overlapping(span);
        self.0.drain(overlapping).for_each(|mut known| known.entries.clear(tables));
    }

    /// Notes that `span` can be written from now on.
    pub fn make_volatile(&mut self, span: &Range<u64>, tables: &Tables) {
        let overlapping = self.overlapping(span);
        for known in self.0[overlapping].iter_mut().filter(|known| !known.mapping.volatile) {
            known.entries.clear(tables);
            known.mapping.volatile = true;
        }
    }
}
