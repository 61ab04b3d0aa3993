//! The blocks in use, as the leak scan sees them.

use clearheap_alloc::address::{Address, Span};
use clearheap_reach::{BlockId, Blocks, Pointer};

use crate::check::heap::{self, Cell, Tenant};
use crate::check::memory::pages::Pages;
use crate::check::memory::{Room, maps};
use crate::check::stacks;
use crate::modules;
use crate::system::is_readable;

const WORD: usize = size_of::<usize>();
/// Of a larger block, only the touched pages are read.
const SMALL: usize = 256 << 10;

pub struct InUse<'a> {
    starts: Room<Address>,
    len: usize,
    pages: &'a Pages,
    /// Whether the program has made a part of some block unreadable, as a coroutine's guard page.
    has_holes: bool,
}

impl<'a> InUse<'a> {
    /// Numbers them. There are about `count`.
    pub fn number(count: usize, pages: &'a Pages) -> Option<Self> {
        let (mut starts, mut len) = (Room::filled(count, Address(0))?, 0);
        let blocks = heap::cells().filter_map(|cell| Some((cell, cell.live()?.span.start)));
        for ((cell, start), slot) in blocks.zip(starts.iter_mut()) {
            cell.set_number(len as u32);
            (*slot, len) = (start, len + 1);
        }
        let mut has_holes = false;
        maps::all(|mapping| {
            let is_in_block = || Cell::at(mapping.span.start).and_then(Cell::live).is_some();
            has_holes |= !mapping.allows(b'r') && is_in_block();
        })?;
        Some(Self { starts, len, pages, has_holes })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn tenant(&self, block: BlockId) -> Option<Tenant> {
        Cell::at(self.starts[block.index()])?.live()
    }

    fn word_at(&self, address: Address) -> Option<usize> {
        // SAFETY: the callers' addresses are aligned and in blocks, which may have holes.
        (!self.has_holes || is_readable(address))
            .then(|| unsafe { address.as_ptr::<usize>().read_volatile() })
    }

    /// Whether a pointer into a block is as good as one to its start. These are valgrind's rules.
    #[cold]
    fn is_usual(&self, block: Span, pointer: Address) -> Option<bool> {
        let (offset, rest) = (pointer - block.start, block.end - pointer);
        if !offset.is_multiple_of(WORD) {
            return None;
        }
        let first = self.word_at(block.start)?;
        let second = || self.word_at(block.start + WORD);
        Some(match offset / WORD {
            // The count before the elements of a `new[]`, or a length before the data.
            1 if first > 0 && rest.is_multiple_of(first) => true,
            // An old `std::string`: length, capacity and count before the text.
            3 if second()?.wrapping_add(1) == rest && first < rest => true,
            // A thread's vector of thread-local storage, which glibc holds by its second entry.
            2 if first.wrapping_add(2).wrapping_mul(16) == block.len() && is_loaders(block) => true,
            // A base class other than the first.
            _ => rest >= WORD && is_vtable(first) && is_vtable(self.word_at(pointer)?),
        })
    }
}

fn is_loaders(block: Span) -> bool {
    let caller = || stacks::calling_module(Cell::at(block.start)?.live()?.allocated.stack);
    caller()
        .and_then(|module| modules::find_object(module.span.start))
        .is_some_and(|it| it.is_loader())
}

/// Whether `word` points into a module, at a pointer into a module.
fn is_vtable(word: usize) -> bool {
    let is_in_module = |word| modules::find_object(Address(word)).is_some();
    let table = Address(word);
    // SAFETY: the word is aligned and readable.
    let entry = || unsafe { table.as_ptr::<usize>().read_volatile() };
    table.is_aligned(WORD) && is_in_module(word) && is_readable(table) && is_in_module(entry())
}

/// Visits the aligned words of `span`.
///
/// # Safety
/// It is readable.
#[inline]
pub unsafe fn each_word(span: Span, visit: &mut impl FnMut(u64)) {
    let words = span.whole(WORD);
    for address in (words.start.0..words.end.0).step_by(WORD) {
        // SAFETY: the caller's promise. It is volatile because a thread may have run away.
        visit(unsafe { Address(address).as_ptr::<u64>().read_volatile() });
    }
}

impl Blocks for InUse<'_> {
    #[inline]
    fn find(&self, word: u64) -> Option<Pointer> {
        let pointer = Address(word as usize);
        let cell = Cell::at(pointer)?;
        let (id, block) = (BlockId(cell.number()?), cell.tenant()?.span);
        if id.index() >= self.len {
            return None;
        }
        if pointer == block.start
            || block.contains(pointer) && self.is_usual(block, pointer) == Some(true)
        {
            return Some(Pointer::Start(id));
        }
        block.contains(pointer).then_some(Pointer::Interior(id))
    }

    #[inline]
    fn words(&self, block: BlockId, mut visit: impl FnMut(u64)) {
        let Some(Tenant { span, .. }) = self.tenant(block) else { return };
        // SAFETY: each arm gives it only what is readable.
        let mut read = |part| unsafe { each_word(part, &mut visit) };
        match span.len() {
            crate::system::PAGE.. if self.has_holes => Pages::unknown().each_touched(span, read),
            ..SMALL => read(span),
            _ => self.pages.each_touched(span, read),
        }
    }
}
