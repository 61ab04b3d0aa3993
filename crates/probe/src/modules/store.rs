//! Memory that is never given back, and is taken without a lock.

use core::slice;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::Address;

use crate::system;

/// Each mapping is used as one aligned piece of this size, so a cursor tells how much is left.
const PIECE: usize = 64 << 10;
const ALIGN: usize = 8;

static CURSOR: AtomicUsize = AtomicUsize::new(0);

/// Moves `value` where it lasts.
pub fn keep<T>(value: T) -> Option<&'static T> {
    const { assert!(align_of::<T>() <= ALIGN) };
    let place = take(size_of::<T>())?.as_ptr::<T>();
    // SAFETY: the place is large enough, aligned, and nobody else's.
    unsafe {
        place.write(value);
        Some(&*place)
    }
}

/// A lasting copy of `parts`, end to end.
pub fn join(parts: &[&[u8]]) -> Option<&'static [u8]> {
    let len = parts.iter().map(|part| part.len()).sum();
    // SAFETY: the place is large enough, zeroed, and nobody else's.
    let joined = unsafe { slice::from_raw_parts_mut(take(len)?.as_ptr(), len) };
    joined.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    Some(joined)
}

fn take(len: usize) -> Option<Address> {
    let len = Some(len.max(1).next_multiple_of(ALIGN)).filter(|&len| len <= PIECE)?;
    let advance = |cursor: usize| (len <= cursor.wrapping_neg() % PIECE).then_some(cursor + len);
    if let Ok(cursor) = CURSOR.fetch_update(Relaxed, Relaxed, advance) {
        return Some(Address(cursor));
    }
    // If threads race here, the rest of one's piece goes unused.
    let piece = system::map(2 * PIECE).ok()?.start.align_up(PIECE);
    CURSOR.store(piece.0 + len, Relaxed);
    Some(piece)
}
