//! A kernel that says no.

use clearheap_alloc::chunk::ALIGN;
use fastrand::Rng;

use crate::support::kernel::{Call, Kernel, Machine};
use crate::support::rig::{Rig, Thread};
use crate::support::script::{Script, for_seeds};
use crate::support::{KIB, MIB};

/// With the break, without it and with large pages, and with an awkward one.
const MACHINES: [Machine; 3] = [
    Machine::PLAIN,
    Machine { page: 16 * KIB, break_room: 0, ..Machine::PLAIN },
    Machine { break_room: MIB / 2, shares_break: true, honours_hints: false, ..Machine::PLAIN },
];

/// Visits every place where the heap calls the kernel, and audits the heap at each stop. Any
/// request may fail.
fn tour(rig: &Rig) {
    let threads = [rig.attach(), rig.attach()];
    for thread in &threads {
        let mut blocks = Vec::new();
        for (count, size, align) in
            [(150, 1000, ALIGN), (6, 100 * KIB, ALIGN), (1, 200 * KIB, ALIGN), (1, 300 * KIB, MIB)]
        {
            blocks.extend((0..count).filter_map(|_| thread.allocate(size, align)));
            rig.audit();
        }
        for live in blocks.iter_mut().rev().take(3) {
            thread.reallocate(live, 400 * KIB);
            thread.reallocate(live, 150 * KIB);
        }
        rig.audit();
        // The survivors leave pages to purge in slabs and between chunks.
        let (survivors, others): (Vec<_>, Vec<_>) =
            blocks.into_iter().enumerate().partition(|(index, _)| index % 22 == 0);
        thread.free_all(others.into_iter().map(|(_, live)| live));
        thread.trim(0);
        rig.audit();
        // What the kernel refused to purge must not pass for zeros.
        thread.free_all(
            [30, 100, 100]
                .map(|size| thread.allocate_zeroed(size * KIB, ALIGN))
                .into_iter()
                .flatten(),
        );
        thread.free_all(survivors.into_iter().map(|(_, live)| live));
        thread.trim(0);
    }
    threads.into_iter().for_each(Thread::detach);
    rig.audit_empty();
}

/// Checks that a heap whose kernel has relented serves every kind of request again.
fn check_recovery(rig: &Rig) {
    let thread = rig.attach();
    thread.free_all([24, 1000, 100 * KIB, MIB].map(|size| thread.malloc(size)));
    thread.detach();
    rig.audit_empty();
}

/// Fails each turn of `call` in the tour: once, and then from there on.
fn fail_in_turn(call: Call) {
    for machine in MACHINES {
        let rig = Rig::new(Kernel::new(machine));
        tour(&rig);
        let turns = rig.kernel().made(call);
        assert!(turns > 0, "the tour never calls {call:?}");
        for failing in (0..turns).flat_map(|turn| [turn..turn + 1, turn..usize::MAX]) {
            println!("{call:?} fails on turns {failing:?} of {turns}, on {machine:?}");
            let rig = Rig::new(Kernel::new(machine));
            rig.kernel().fail(call, failing.clone());
            tour(&rig);
            assert!(rig.kernel().made(call) > failing.start, "the tour took another way");
            rig.kernel().fail(call, 0..0);
            check_recovery(&rig);
        }
    }
}

#[test]
fn each_map_fails() {
    fail_in_turn(Call::Map);
}

#[test]
fn each_unmap_fails() {
    fail_in_turn(Call::Unmap);
}

#[test]
fn each_remap_fails() {
    fail_in_turn(Call::Remap);
}

#[test]
fn each_purge_fails() {
    fail_in_turn(Call::Purge);
}

#[test]
fn each_move_of_the_break_fails() {
    fail_in_turn(Call::MoveBreak);
}

#[test]
fn calls_fail_at_random() {
    for_seeds(24, |mut rng| {
        let rig = Rig::new(Kernel::new(Machine::random(&mut rng)));
        let (mut script, kernel) = (Script::new(rng.fork()), rig.kernel());
        script.changes_settings = rng.bool();
        let threads = [rig.attach(), rig.attach()];
        for _ in 0..20 {
            for call in Call::ALL {
                let first = kernel.made(call) + rng.usize(..3);
                kernel.fail(call, first..first + rng.choice([0, 1, 2, 1000]).unwrap());
            }
            let thread = rng.choice(&threads).unwrap();
            (0..25).for_each(|_| script.step(thread, || rig.verify()));
            rig.audit();
        }
        Call::ALL.into_iter().for_each(|call| kernel.fail(call, 0..0));
        script.free_all(&threads[0]);
        threads.into_iter().for_each(Thread::detach);
        check_recovery(&rig);
    });
}

/// Each size in turn fills the heap, though the last one's memory lies in another thread's arena.
#[test]
fn exhaustion_leaves_the_heap_whole() {
    const LIMIT: usize = 16 * MIB;
    for_seeds(3, |mut rng: Rng| {
        let rig: Rig = Rig::new(Kernel::new(Machine::random(&mut rng)));
        rig.kernel().set_limit(Some(LIMIT));
        let threads = [rig.attach(), rig.attach()];
        let mut sizes = [200, 1000, 5000, 100 * KIB, MIB];
        rng.shuffle(&mut sizes);
        for (size, thread) in sizes.into_iter().zip(threads.iter().cycle()) {
            let mut blocks: Vec<_> = std::iter::from_fn(|| thread.allocate(size, ALIGN)).collect();
            rig.audit();
            assert!(blocks.len() * size > LIMIT / 2, "only {} blocks of {size}", blocks.len());
            assert!(!thread.reallocate(&mut blocks[0], LIMIT));
            assert!(thread.reallocate(&mut blocks[1], size / 2), "shrinking needs no memory");
            rig.audit();
            thread.free_all(blocks);
            thread.flush_hot();
        }
        threads.into_iter().for_each(Thread::detach);
        check_recovery(&rig);
    });
}
