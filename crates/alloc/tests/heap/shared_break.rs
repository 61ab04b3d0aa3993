//! Other code moves the program break too.

use clearheap_alloc::setting::Setting;

use crate::support::KIB;
use crate::support::kernel::{Call, Kernel, Machine};
use crate::support::rig::Rig;

#[test]
fn releasing_a_region_spares_the_one_just_below() {
    let rig: Rig = Rig::new(Kernel::new(Machine::PLAIN));
    let thread = rig.unattached();
    thread.set(Setting::TopPad, 0);
    thread.set(Setting::MmapMax, 0);
    let survivor = thread.malloc(24);
    rig.kernel().foreign_sbrk(100);
    let in_second_region = thread.malloc(100 * KIB);
    // A third region, which is mapped, takes top from the second.
    rig.kernel().fail(Call::MoveBreak, 0..usize::MAX);
    let in_third_region = thread.malloc(200 * KIB);
    rig.kernel().fail(Call::MoveBreak, 0..0);

    thread.free(in_second_region);
    let before = rig.heap.figures().arenas.footprint;
    thread.trim(0);
    assert!(rig.heap.figures().arenas.footprint <= before - 100 * KIB, "the region is gone");
    rig.audit();
    thread.free_all([survivor, in_third_region]);
    rig.audit_empty();
}

/// The heap looks at the break before it moves it, and other code may come between.
#[test]
fn a_break_that_ends_anywhere_can_be_trimmed() {
    for seed in 0..300 {
        let rig: Rig =
            Rig::new(Kernel::new(Machine { shares_break: true, seed, ..Machine::PLAIN }));
        let thread = rig.unattached();
        // No page of top stays clean.
        thread.set(Setting::TopPad, 0);
        thread.free(thread.malloc(100 * KIB));
        rig.audit_empty();
    }
}
