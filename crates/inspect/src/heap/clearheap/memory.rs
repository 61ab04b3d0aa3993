//! A target as the memory that clearheap's own walk reads, a word at a time.

use std::cell::RefCell;

use clearheap_alloc::{address as own, walk};

use crate::address::{Address, Span, holder};
use crate::heap::Region;
use crate::target::{Reader, Target};

const PAGE: u64 = 4096;
/// Enough for the arenas, the page map and the slabs' records that a walk goes back and forth to.
const PAGES: u64 = 512;

/// Chunks are read in order, through a window. Records are read in no order, through a cache.
pub(super) struct CachedMemory<'a> {
    target: &'a Target,
    regions: &'a [Region],
    chunks: RefCell<(Span, Reader<'a>)>,
    records: RefCell<Vec<(Address, Vec<u8>)>>,
}

impl<'a> CachedMemory<'a> {
    pub fn new(target: &'a Target, regions: &'a [Region]) -> Self {
        let chunks = RefCell::new((Span::default(), Reader::new(target)));
        Self {
            target,
            regions,
            chunks,
            records: RefCell::new(vec![Default::default(); PAGES as usize]),
        }
    }

    fn read_record(&self, address: Address, into: &mut [u8]) -> bool {
        let (page, offset) = (address.align_down(PAGE), (address.0 % PAGE) as usize);
        if offset + into.len() > PAGE as usize {
            return self.target.read(address, into) == into.len();
        }
        let (cached, bytes) = &mut self.records.borrow_mut()[(page.0 / PAGE % PAGES) as usize];
        if *cached != page {
            (*cached, *bytes) = (page, self.target.bytes(page.span(PAGE)).unwrap_or_default());
        }
        bytes.get(offset..offset + into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

impl walk::Memory for CachedMemory<'_> {
    #[inline]
    fn read(&self, address: own::Address, into: &mut [u8]) -> bool {
        let address = Address::from(address);
        let (current, reader) = &mut *self.chunks.borrow_mut();
        if !current.contains(address) {
            let Some(region) = holder(self.regions, address, |region| region.span) else {
                return self.read_record(address, into);
            };
            *current = region.span;
        }
        reader.bytes(address, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

impl From<own::Address> for Address {
    fn from(address: own::Address) -> Self {
        Self(address.0 as u64)
    }
}

impl From<Address> for own::Address {
    fn from(address: Address) -> Self {
        Self(address.0 as usize)
    }
}

impl From<own::Span> for Span {
    fn from(span: own::Span) -> Self {
        Self { start: span.start.into(), end: span.end.into() }
    }
}

impl From<Span> for own::Span {
    fn from(span: Span) -> Self {
        Self { start: span.start.into(), end: span.end.into() }
    }
}
