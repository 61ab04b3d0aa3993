//! A doubly linked list whose links lie in its nodes. Zeroed memory is an empty list.

use core::cell::Cell;
use core::iter;

use crate::fault::Fault;

/// A handle to something that holds [`Links`].
pub(crate) trait Node: Copy + Eq {
    fn links(&self) -> &Links<Self>;

    /// Whether this handle, read from a link that a program may have written over, can be followed.
    fn is_plausible(self) -> bool;

    /// The fault of a bad link in this node.
    fn broken(self) -> Fault;
}

#[repr(C)]
pub(crate) struct Links<N> {
    pub next: Cell<Option<N>>,
    pub prev: Cell<Option<N>>,
}

impl<N> Links<N> {
    pub const fn new() -> Self {
        Self { next: Cell::new(None), prev: Cell::new(None) }
    }
}

#[repr(C)]
pub(crate) struct List<N> {
    pub first: Option<N>,
    pub last: Option<N>,
}

impl<N: Node> List<N> {
    pub const fn new() -> Self {
        Self { first: None, last: None }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub fn push_front(&mut self, node: N) {
        node.links().next.set(self.first);
        node.links().prev.set(None);
        match self.first.replace(node) {
            Some(second) => second.links().prev.set(Some(node)),
            None => self.last = Some(node),
        }
    }

    #[inline]
    pub fn push_back(&mut self, node: N) {
        node.links().next.set(None);
        node.links().prev.set(self.last);
        match self.last.replace(node) {
            Some(before) => before.links().next.set(Some(node)),
            None => self.first = Some(node),
        }
    }

    /// Unlinks `node`, once both of its neighbours are seen to point back at it.
    #[inline]
    pub fn remove(&mut self, node: N) -> Result<(), Fault> {
        let (next, prev) = (node.links().next.get(), node.links().prev.get());
        let backward = match &next {
            None => Cell::from_mut(&mut self.last),
            Some(next) if next.is_plausible() => &next.links().prev,
            Some(_) => return Err(node.broken()),
        };
        let forward = match &prev {
            None => Cell::from_mut(&mut self.first),
            Some(prev) if prev.is_plausible() => &prev.links().next,
            Some(_) => return Err(node.broken()),
        };
        if backward.get() != Some(node) || forward.get() != Some(node) {
            return Err(node.broken());
        }
        backward.set(prev);
        forward.set(next);
        Ok(())
    }

    #[inline]
    pub fn pop_front(&mut self) -> Result<Option<N>, Fault> {
        self.first.map(|node| self.remove(node).map(|()| node)).transpose()
    }

    /// The nodes from the front. It ends early at a bad link, which `remove` will report.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = N> + use<N> {
        iter::successors(self.first, |node| node.links().next.get().filter(|n| n.is_plausible()))
    }
}
