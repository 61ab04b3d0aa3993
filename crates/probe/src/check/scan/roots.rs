//! The memory outside the heap in which the program may keep pointers: its writable mappings, less
//! the checker's own, and less the parts of stacks that are not in use.

use clearheap_alloc::address::{Address, Span};

use super::stop::Stopped;
use crate::check::memory::maps::{self, Mapping};
use crate::check::memory::pages::Pages;
use crate::check::memory::units::{self, UNIT};
use crate::check::{stacks, threads};
use crate::system::{PAGE, is_readable};

/// A shared mapping of this size is read whole. Its pages need not be in this process's tables.
const SMALL_SHARED: usize = 1 << 20;

/// Gives `visit` each readable part. `None` if the mappings cannot be listed.
pub fn each<'a>(
    pages: &Pages,
    floors: impl Iterator<Item = (&'a Stopped, Address)> + Clone,
    mut visit: impl FnMut(Span),
) -> Option<()> {
    // A handler that runs on a stack of the checker's has the interrupted registers there.
    for (thread, floor) in floors.clone().filter(|(it, _)| it.signal_stack.contains(it.frame.sp()))
    {
        visit(Span { start: floor, ..thread.signal_stack }.overlap(thread.signal_stack));
    }
    let mut guard_end = None;
    maps::all(|mapping| {
        let is_guarded = guard_end == Some(mapping.span.start);
        guard_end = (!mapping.allows(b'r')).then_some(mapping.span.end);
        if may_hold_pointers(mapping) {
            let is_small_shared = mapping.allows(b's') && mapping.span.len() <= SMALL_SHARED;
            let pages = if is_small_shared { &Pages::unknown() } else { pages };
            let span = in_use(mapping, is_guarded, floors.clone());
            each_foreign(span, |part| pages.each_touched(part, &mut visit));
        }
    })
}

fn may_hold_pointers(mapping: &Mapping) -> bool {
    let starts = |prefix: &[u8]| mapping.name.starts_with(prefix);
    let is_device = starts(b"/dev/") && !starts(b"/dev/zero") && !starts(b"/dev/shm/");
    let is_data = mapping.allows(b'w') || mapping.name.is_empty() && !mapping.allows(b'x');
    mapping.allows(b'r') && is_data && !is_device && !starts(b"/memfd:clearheap-ring")
}

/// All of a mapping that is no thread's stack.
fn in_use<'a>(
    mapping: &Mapping,
    is_guarded: bool,
    floors: impl Iterator<Item = (&'a Stopped, Address)>,
) -> Span {
    let (span, is_first_stack) = (mapping.span, mapping.name == b"[stack]");
    let mut is_owned = is_first_stack;
    for (thread, floor) in floors {
        let has_descriptor = span.contains(thread.descriptor);
        if span.contains(thread.frame.sp()) && (is_first_stack || is_guarded && has_descriptor) {
            return Span { start: floor.max(span.start), ..span };
        }
        is_owned |= has_descriptor;
    }
    // glibc keeps the stacks of dead threads. Only the descriptor at the top still counts.
    let may_be_dead =
        is_guarded && !is_owned && mapping.name.is_empty() && !threads::have_vanished();
    match may_be_dead.then(|| descriptor_below(span.end)).flatten() {
        // Nobody can ask for its argument or result again. Its second word is glibc's own table.
        // SAFETY: it has just been read.
        Some(descriptor) if unsafe { threads::is_released(descriptor) } => Span::at(descriptor, 16),
        Some(descriptor) => Span { start: descriptor, ..span },
        None => span,
    }
}

/// The first and third words of a descriptor point to itself on x86-64.
fn descriptor_below(end: Address) -> Option<Address> {
    let page = Some(end - PAGE).filter(|&page| units::word(page) == 0 && is_readable(page))?;
    (page.0..end.0).step_by(64).map(Address).find(|&at| {
        // SAFETY: the page is readable.
        let [first, _, third] = unsafe { at.as_ptr::<[Address; 3]>().read_volatile() };
        first == at && third == at
    })
}

/// Visits the parts of `span` that are not the checker's.
fn each_foreign(span: Span, mut visit: impl FnMut(Span)) {
    let mut own = [stacks::probe(); 4];
    #[cfg(target_arch = "x86_64")]
    if crate::check::settings::get().shadow.is_some() {
        let spans = clearheap_translate::own_memory();
        let spans =
            spans.map(|it| Span { start: Address(it.start as _), end: Address(it.end as _) });
        own[1..].copy_from_slice(&spans);
    }
    own.sort_unstable_by_key(|span| span.start);

    let mut start = span.start;
    for skipped in own.into_iter().chain([Span::at(span.end, 0)]) {
        let end = skipped.start.min(span.end);
        while start < end {
            let is_foreign = |address: &Address| units::word(*address) == 0;
            let mut later = (start.align_down(UNIT).0..end.0).step_by(UNIT).map(Address);
            let change = later.find(|unit| is_foreign(unit) != is_foreign(&start)).unwrap_or(end);
            if is_foreign(&start) {
                visit(Span { start, end: change });
            }
            start = change;
        }
        start = start.max(skipped.end);
    }
}
