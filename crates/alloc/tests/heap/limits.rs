//! Sizes, alignments and settings at the ends of their ranges. Overflow checks are on.

use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::setting::{Setting, Values};
use fastrand::Rng;

use crate::support::MIB;
use crate::support::kernel::{Kernel, Machine};
use crate::support::rig::Rig;
use crate::support::script::Script;

/// Sizes around each power of two that the kernel has no room for, up to `usize::MAX`.
fn absurd_sizes() -> impl Iterator<Item = usize> {
    let powers = (31..=usize::BITS).map(|bits| 1_usize.unbounded_shl(bits));
    powers.flat_map(|power| [1, 8, 9, 24, 4096, 65537].map(|less| power.wrapping_sub(less)))
}

#[test]
fn absurd_requests_fail_and_change_nothing() {
    for mmap_max in [0, 100] {
        let rig: Rig = Rig::new(Kernel::new(Machine::PLAIN));
        let thread = rig.attach();
        thread.set(Setting::MmapMax, mmap_max);
        let slots: Vec<_> = (0..1000).map(|_| thread.malloc(40)).collect();
        let mut blocks = [40, 2000, MIB, 5000].map(|size| thread.malloc(size));
        for size in absurd_sizes() {
            for align in [1, ALIGN, 4096, 1 << 47, 1 << 63] {
                assert!(thread.allocate(size, align).is_none(), "{size:#x}, {align:#x}");
                assert!(thread.allocate_zeroed(size, align).is_none(), "{size:#x}, {align:#x}");
            }
            assert!(blocks.iter_mut().all(|live| !thread.reallocate(live, size)), "{size:#x}");
            rig.verify();
        }
        for bits in 40..usize::BITS {
            assert!([0, 1, MIB].iter().all(|&size| thread.allocate(size, 1 << bits).is_none()));
        }
        thread.free_all(slots.into_iter().chain(blocks));
        thread.detach();
        rig.audit_empty();
    }
}

#[test]
fn absurd_requests_may_go_on_for_ever() {
    let rig: Rig = Rig::new(Kernel::new(Machine::PLAIN));
    let thread = rig.unattached();
    // Enough of them to add up to more than a `usize`.
    assert!((0..1 << 17).all(|_| thread.allocate((1 << 48) - MIB, ALIGN).is_none()));
    rig.audit_empty();
}

#[test]
fn each_setting_works_at_both_ends() {
    for setting in Setting::ALL {
        let Values::UpTo(max) = setting.about().values else { continue };
        for value in [0, 1, max / 2 + 1, max] {
            println!("{setting:?} is {value}");
            let rig: Rig = Rig::new(Kernel::new(Machine::PLAIN));
            rig.unattached().set(setting, value);
            let mut script = Script::new(Rng::with_seed(value as u64));
            for thread in [rig.attach(), rig.attach()] {
                (0..100).for_each(|_| script.step(&thread, || {}));
                rig.audit();
                script.free_all(&thread);
                thread.detach();
            }
            assert_eq!(script.failures, 0);
            rig.audit_empty();
        }
    }
}
