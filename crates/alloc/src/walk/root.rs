//! The root: the one record from which a reader finds everything else.

use super::AnyHeap;
use crate::address::Address;
use crate::chunk::WORD;
use crate::heap::{Heap, SharedArena, Tcache};
use crate::parts::page_map::Leaf;
use crate::parts::slab::Record;

/// It lies in writable data, and can be found without symbols: by its magic, followed by a version
/// and its own address. The C library also exports it as `clearheap_root`.
#[repr(C)]
pub struct Root {
    magic: [u8; 16],
    version: usize,
    this: *const Root,
    heap: *const u8,
}

// SAFETY: it never changes.
unsafe impl Sync for Root {}

impl Root {
    /// Its first bytes.
    pub const MAGIC: [u8; 16] = *b"clearheap root\0\x7f";

    /// Stands for the layout of all that a walk reads. The low bits are counted up by hand, and the
    /// rest catch a change that nobody counted.
    pub const VERSION: usize = {
        let sizes = size_of::<AnyHeap>() + size_of::<Leaf>();
        let sizes = (sizes * 31 + size_of::<SharedArena<()>>()) * 31 + size_of::<Tcache>();
        (sizes * 31 + size_of::<Record>()) << 16 | 3
    };

    /// The root of `heap`, to be stored at `this`.
    pub const fn new<S, O>(this: *const Self, heap: &'static Heap<S, O>) -> Self {
        let heap = core::ptr::from_ref(heap).cast();
        Self { magic: Self::MAGIC, version: Self::VERSION, this, heap }
    }

    /// If `bytes`, read at `address`, are a root: its heap's address, or else its other version.
    pub fn parse(bytes: &[u8], address: Address) -> Option<Result<Address, usize>> {
        let &[version, this, heap] =
            bytes.strip_prefix(&Self::MAGIC)?.as_chunks::<WORD>().0.first_chunk()?;
        let [version, this, heap] = [version, this, heap].map(usize::from_ne_bytes);
        (this == address.0).then_some(if version == Self::VERSION {
            Ok(Address(heap))
        } else {
            Err(version)
        })
    }
}
