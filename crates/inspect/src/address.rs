//! Addresses in the target, which mean nothing in this process.

use std::fmt::{self, Display};
use std::ops::{Add, Sub};

use serde::{Serialize, Serializer};

/// An address in the target. Arithmetic wraps, since any operand may come from a damaged heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    pub(crate) const NULL: Self = Self(0);

    pub(crate) fn align_down(self, power_of_two: u64) -> Self {
        Self(self.0 & !(power_of_two - 1))
    }

    pub(crate) fn align_up(self, power_of_two: u64) -> Self {
        (self + (power_of_two - 1)).align_down(power_of_two)
    }

    pub(crate) fn is_aligned(self, power_of_two: u64) -> bool {
        self.align_down(power_of_two) == self
    }

    /// The `len` bytes from here on.
    pub(crate) fn span(self, len: u64) -> Span {
        Span { start: self, end: Self(self.0.saturating_add(len)) }
    }

    /// The bytes from here up to `end`.
    pub(crate) fn to(self, end: Self) -> Span {
        Span { start: self, end }
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for Address {
    type Output = Self;

    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl Sub for Address {
    type Output = u64;

    fn sub(self, other: Self) -> u64 {
        self.0.wrapping_sub(other.0)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#x}", self.0))
    }
}

/// A string, because many JSON readers round numbers above 2⁵³.
impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A range of addresses. It is empty unless `start < end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Span {
    /// The first address.
    pub start: Address,
    /// The address after the last.
    pub end: Address,
}

impl Span {
    pub(crate) fn len(self) -> u64 {
        self.end.0.saturating_sub(self.start.0)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub(crate) fn contains(self, address: Address) -> bool {
        self.start <= address && address < self.end
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        self.start.max(other.start).to(self.end.min(other.end))
    }

    /// Every `step`th address, from the first.
    pub(crate) fn step_by(self, step: u64) -> impl DoubleEndedIterator<Item = Address> {
        (0..self.len().div_ceil(step)).map(move |n| self.start + n * step)
    }

    /// The parts that lie in none of `holes`, which are sorted and disjoint.
    pub(crate) fn without(self, holes: &[Self]) -> Vec<Self> {
        let holes = &holes[holes.partition_point(|hole| hole.end <= self.start)..];
        let mut parts = Vec::new();
        let mut start = self.start;
        for hole in holes.iter().take_while(|hole| hole.start < self.end) {
            parts.push(start.to(hole.start));
            start = start.max(hole.end);
        }
        parts.push(start.to(self.end));
        parts.retain(|part| !part.is_empty());
        parts
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.start, self.end)
    }
}

/// The item that holds `address`, among those whose spans are sorted and disjoint.
pub(crate) fn holder<T>(items: &[T], address: Address, span: impl Fn(&T) -> Span) -> Option<&T> {
    let item = items.get(items.partition_point(|item| span(item).end <= address))?;
    span(item).contains(address).then_some(item)
}
