//! No search is linear in the number of holes.

use std::alloc::Layout;
use std::cell::Cell;

use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::heap::Tcache;
use clearheap_alloc::observer::{Observer, Step};
use clearheap_alloc::setting::{Fit, Setting};
use fastrand::Rng;

use crate::support::kernel::{Kernel, Machine};
use crate::support::rig::Rig;

thread_local!(static PROBES: Cell<usize> = const { Cell::new(0) });

/// Counts the free chunks that are looked at or moved.
struct Counter;

impl Observer for Counter {
    fn observe(step: Step) {
        if matches!(step, Step::Probed(_) | Step::Took { .. }) {
            PROBES.set(PROBES.get() + 1);
        }
    }
}

/// The probes of the first request after `count` holes were made, by freeing blocks of `sizes`.
/// With a `needle`, one hole among them fits.
fn probes(fit: Option<Fit>, count: usize, case: &Case) -> usize {
    let rig = Rig::<Counter>::new(Kernel::new(Machine::PLAIN));
    let (heap, tcache) = (&rig.heap, &Tcache::unowned());
    let plain = [(Setting::NoSlabs, 1), (Setting::Mxfast, 0), (Setting::TrimThreshold, usize::MAX)];
    for (setting, value) in plain.into_iter().chain(fit.map(|fit| (Setting::Fit, fit as usize))) {
        heap.set(tcache, setting, value);
    }
    let malloc = |size| heap.allocate(tcache, size, ALIGN);
    let mut rng = Rng::with_seed(0);
    let mut holes = Vec::new();
    for index in 0..count {
        let is_needle = case.has_needle && index == count * 2 / 3;
        let other = rng.usize(case.largest_hole - 40..=case.largest_hole);
        let hole = malloc(if is_needle { 2 * case.request.size() } else { other });
        malloc(1).unwrap();
        // A hole that happens to be aligned would end the search.
        let is_lucky =
            |address: usize| address.wrapping_neg() % case.request.align() < case.largest_hole;
        holes.extend(hole.filter(|hole| case.request.align() <= 16 || !is_lucky(hole.address().0)));
    }
    let last = *holes.last().unwrap();
    rng.shuffle(&mut holes);
    // SAFETY: none is used again.
    holes.into_iter().for_each(|hole| unsafe { heap.free(tcache, hole) });
    PROBES.set(0);
    let block = heap.allocate(tcache, case.request.size(), case.request.align()).unwrap();
    assert_eq!(block < last, case.has_needle, "only a needle fits");
    PROBES.get()
}

#[derive(Debug)]
struct Case {
    largest_hole: usize,
    request: Layout,
    has_needle: bool,
}

#[test]
fn a_request_costs_no_more_among_many_holes() {
    let case = |largest_hole, size, align, has_needle| {
        let request = Layout::from_size_align(size, align).unwrap();
        Case { largest_hole, request, has_needle }
    };
    let cases = [
        case(200, 300, 16, false),
        case(200, 300, 16, true),
        // The holes share the request's large bin.
        case(1064, 1080, 16, false),
        // Every hole is large enough, and none is aligned.
        case(200, 100, 4096, false),
    ];
    for fit in [None, Some(Fit::First), Some(Fit::Best), Some(Fit::Worst)] {
        for case in &cases {
            let [few, many] = [100, 100_000].map(|count| probes(fit, count, case));
            println!("{fit:?}, {case:?}: {few} probes among 100 holes, {many} among 100,000");
            // The bins may have a few unsorted chunks to look at and move.
            assert!(few > 0 && many <= few + if fit.is_some() { 3 } else { 30 });
        }
    }
}
