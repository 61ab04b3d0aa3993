//! The edge of the heap: everything that it asks of the kernel and of libc.

mod huge_price;
pub(crate) mod linux;
pub mod lock;
pub mod message;
pub mod weak;

pub use self::huge_price::HugePrice;
pub use self::linux::{Linux, keeping_errno};
use crate::address::{Address, Span};

/// A source of memory and a clock. Any call may fail, and none may use the heap that it serves.
///
/// # Safety
/// Memory that is handed out is aligned to [`System::page_size`] (but for the break), writable,
/// zero in all its whole pages, and nobody else's until it is handed back.
pub unsafe trait System: Sync {
    /// A power of two, from 4 KiB up.
    fn page_size(&self) -> usize;

    /// How many threads can run at once.
    fn cpus(&self) -> usize;

    /// Milliseconds since some moment. It is never called under a lock.
    fn now(&self) -> u64;

    /// A fine clock of any unit, which may be read under a lock. Without one, faults are not timed.
    fn ticks(&self) -> Option<u64> {
        None
    }

    /// A number that a program cannot guess.
    fn random(&self) -> usize;

    /// Maps `len` fresh bytes, at `hint` if there is room there.
    fn map(&self, hint: Address, len: usize) -> Option<Address>;

    /// Hands mapped memory back.
    ///
    /// # Safety
    /// `memory` came from `map` or `remap`, and is not used again if this succeeds.
    unsafe fn unmap(&self, memory: Span) -> bool;

    /// Makes a mapping `len` bytes long, and says where it now starts.
    ///
    /// # Safety
    /// As for [`System::unmap`].
    unsafe fn remap(&self, memory: Span, len: usize) -> Option<Address>;

    /// Drops pages, which then read as zeros.
    ///
    /// # Safety
    /// The heap owns `pages`, and needs nothing in them.
    unsafe fn purge(&self, pages: Span) -> bool;

    /// Asks for huge pages in the heap's own `memory`, or for none.
    fn advise_huge(&self, memory: Span, wanted: bool);

    /// Whether most of the 16 pages around `address` have memory behind them, if that can be told.
    fn is_resident(&self, _address: Address) -> Option<bool> {
        None
    }

    /// Moves the program break by `bytes`, and says where it was. `None` also if this heap must
    /// leave the break alone.
    ///
    /// # Safety
    /// The heap owns what a negative move removes, and does not use it again.
    unsafe fn move_break(&self, bytes: isize) -> Option<Address>;
}

/// Maps `len` bytes so that the one at `offset` is aligned to `align`. Of a mapping that has to
/// start on a page, less than a page may come before the result.
pub(crate) fn map_aligned(
    system: &impl System,
    hint: Address,
    len: usize,
    align: usize,
    offset: usize,
) -> Option<(Address, Span)> {
    let page = system.page_size();
    // A page is aligned that far already, unless `offset` spoils it.
    let padding = if align <= page { offset.wrapping_neg() % align } else { align };
    let total = len.checked_add(padding)?.checked_next_multiple_of(page)?;
    let all = Span::at(system.map(hint, total)?, total);
    let start = (all.start + offset).align_up(align) - offset;
    let mut kept = Span { start: start.align_down(page), end: (start + len).align_up(page) };
    let [below, above] = all.around(kept);
    // SAFETY: both ends were mapped just now, and nothing points into them.
    let drop = |end: Span| end.is_empty() || unsafe { system.unmap(end) };
    if !drop(below) {
        kept.start = all.start;
    }
    if !drop(above) {
        kept.end = all.end;
    }
    Some((start, kept))
}
