//! Which large blocks get a mapping of their own, and when the others give their pages back.

use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::heap::{Heap, Tcache};
use clearheap_alloc::setting::Setting;

use crate::support::kernel::{Call, Kernel, Machine};
use crate::support::rig::Rig;
use crate::support::{KIB, MIB};

/// Allocates and frees a block ten times, `pause` milliseconds apart. Says how often it was mapped.
fn times_mapped(size: usize, align: usize, zeroed: bool, pause: u64) -> usize {
    let rig = Rig::<()>::new(Kernel::new(Machine::PLAIN));
    let (heap, tcache) = (&rig.heap, &Tcache::unowned());
    let allocate = if zeroed { Heap::allocate_zeroed } else { Heap::allocate };
    let once = |_| {
        rig.kernel().let_time_pass(pause);
        let block = allocate(heap, tcache, size, align).unwrap();
        let mappings = heap.figures().mappings;
        // SAFETY: it is not used again.
        unsafe { heap.free(tcache, block) };
        mappings
    };
    (0..10).map(once).sum()
}

#[test]
fn a_size_that_comes_and_goes_is_mapped_once_whatever_its_alignment() {
    for (size, align) in [(MIB, ALIGN), (64 * KIB, 64 * KIB), (2 * MIB, 2 * MIB)] {
        assert_eq!(times_mapped(size, align, false, 0), 1, "{size}, {align}");
    }
}

#[test]
fn a_giant_is_mapped_unless_it_comes_in_quick_succession() {
    assert_eq!(times_mapped(33 * MIB, ALIGN, false, 10), 4);
    assert_eq!(times_mapped(33 * MIB, ALIGN, false, 2000), 10);
    assert_eq!(times_mapped(33 * MIB, ALIGN, true, 10), 10);
}

#[test]
fn a_trough_in_churn_keeps_its_pages_and_a_spike_does_not() {
    let purges = |has_churned| {
        let rig = Rig::<()>::new(Kernel::new(Machine::PLAIN));
        let (heap, tcache) = (&rig.heap, &Tcache::unowned());
        heap.set(tcache, Setting::MmapMax, 0);
        let malloc = || heap.allocate(tcache, 8 * MIB, ALIGN).unwrap();
        // SAFETY: each block is freed once, and not used again.
        let free = |block| unsafe { heap.free(tcache, block) };
        let mut blocks = Vec::from_iter((0..6).map(|_| malloc()));
        if has_churned {
            free(blocks[0]);
            blocks[0] = malloc();
        }
        blocks.into_iter().for_each(free);
        rig.kernel().made(Call::Purge)
    };
    assert_eq!(purges(true), 0);
    assert!(purges(false) > 0);
}

#[test]
fn a_large_block_comes_from_another_arenas_idle_memory_before_fresh_pages() {
    let rig = Rig::<()>::new(Kernel::new(Machine::PLAIN));
    let (first, second) = (rig.attach(), rig.attach());
    first.set(Setting::MmapMax, 0);
    let _held = [(); 3].map(|()| second.malloc(MIB));
    first.free_all([(); 4].map(|()| first.malloc(MIB)));
    let before = rig.heap.figures().arenas.footprint;
    let _more = [(); 3].map(|()| second.malloc(MIB));
    assert_eq!(rig.heap.figures().arenas.footprint, before);
    rig.audit();
}

#[test]
fn a_spike_of_medium_blocks_is_purged_in_few_pieces() {
    let rig = Rig::<()>::new(Kernel::new(Machine::PLAIN));
    let thread = rig.attach();
    let size = |number: usize| KIB + number * 5003 % (7 * KIB);
    thread.free_all(Vec::from_iter((0..14000).map(|number| thread.malloc(size(number)))));
    assert!(
        (1..20).contains(&rig.kernel().made(Call::Purge)),
        "{}",
        rig.kernel().made(Call::Purge)
    );
}

/// Makes `count` blocks of 4 MiB in the arena, works on them, and says how often it purged.
fn purges_in(count: usize, work: impl FnOnce(&Rig, &mut dyn FnMut(usize))) -> usize {
    let rig = Rig::<()>::new(Kernel::new(Machine::PLAIN));
    let (heap, tcache, mut blocks) = (&rig.heap, &Tcache::unowned(), Vec::new());
    heap.set(tcache, Setting::MmapMax, 0);
    let mut hold = |count| {
        while blocks.len() < count {
            blocks.push(heap.allocate(tcache, 4 * MIB, ALIGN).unwrap());
        }
        // SAFETY: each block is freed once, and not used again.
        blocks.drain(count..).for_each(|block| unsafe { heap.free(tcache, block) });
    };
    hold(count);
    work(&rig, &mut hold);
    rig.kernel().made(Call::Purge)
}

#[test]
fn long_churn_earns_a_large_heap_a_deeper_trough() {
    let purges = |swings| {
        purges_in(50, |_, hold| {
            (0..swings).for_each(|_| [46, 50].into_iter().for_each(&mut *hold));
            hold(25);
        })
    };
    assert!(purges(2) > 0);
    assert_eq!(purges(50), 0);
}

#[test]
fn a_heap_that_swings_keeps_one_swing_more_until_it_rests() {
    let purges = |swings| {
        purges_in(10, |rig, hold| {
            for _ in 0..3 {
                hold(9);
                (0..swings).for_each(|_| [5, 9].into_iter().for_each(&mut *hold));
                rig.kernel().let_time_pass(501);
                let thread = rig.attach();
                thread.free(thread.malloc(16));
            }
        })
    };
    assert_eq!(purges(10), 0);
    assert!(purges(0) > 0);
}
