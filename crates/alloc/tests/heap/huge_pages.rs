//! When the heap asks for huge pages.

use clearheap_alloc::os::System;
use clearheap_alloc::setting::Setting;

use crate::support::kernel::{Kernel, Machine};
use crate::support::rig::Rig;
use crate::support::{KIB, MIB};

/// Whether a heap of so many `bytes`, in blocks of `size`, asks for any.
fn asks(page: usize, is_off: bool, bytes: usize, size: usize) -> bool {
    let rig = Rig::<()>::new(Kernel::new(Machine { page, ..Machine::PLAIN }));
    let thread = rig.unattached();
    thread.set(Setting::NoHugePages, is_off.into());
    thread.free_all(Vec::from_iter((0..bytes / size).map(|_| thread.malloc(size))));
    rig.kernel().wished_huge() > 0
}

#[test]
fn only_a_large_heap_asks_and_only_if_it_may() {
    let has_small_pages = Kernel::new(Machine::PLAIN).page_size() == 4 * KIB;
    assert!(!asks(4 * KIB, false, MIB, 10 * KIB));
    for size in [10 * KIB, 20 * MIB] {
        assert_eq!(asks(4 * KIB, false, 20 * MIB, size), has_small_pages, "{size}");
        assert!(!asks(4 * KIB, true, 20 * MIB, size), "{size}");
        assert!(!asks(64 * KIB, false, 20 * MIB, size), "{size}");
    }
}
