//! The pieces from which [`Heap`](crate::heap::Heap) is put together. None of them takes a lock.

pub(crate) mod class;
pub mod depot;
pub(crate) mod heat;
pub(crate) mod ledger;
pub(crate) mod page_map;
pub(crate) mod pool;
pub(crate) mod relaxed;
pub(crate) mod settings;
pub(crate) mod shelf;
pub(crate) mod slab;
pub(crate) mod stack;
pub(crate) mod table;
pub(crate) mod tcache;
