//! Medium sizes are cached while they come and go, and waste nothing while they pile up.

use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::heap::Tcache;

use crate::support::KIB;
use crate::support::kernel::{Kernel, Machine};
use crate::support::rig::{Rig, Thread};

fn rig() -> Rig {
    Rig::new(Kernel::new(Machine::PLAIN))
}

/// Makes `size` hot, and leaves some blocks of it in the tcache.
fn churn(thread: &Thread, size: usize, align: usize) {
    for _ in 0..200 {
        thread.free_all([(); 3].map(|()| thread.allocate(size, align).unwrap()));
    }
}

/// The usable bytes of `count` new blocks, which stay. A block of `passing` bytes precedes each.
fn pile_up(thread: &Thread, count: usize, size: usize, passing: usize) -> usize {
    let one = |_| {
        thread.free(thread.malloc(passing));
        thread.malloc(size).len
    };
    (0..count).map(one).sum()
}

#[test]
fn a_size_between_two_classes_is_rounded_only_while_it_comes_and_goes() {
    let rig = rig();
    let thread = rig.attach();
    assert_eq!(thread.malloc(4200).len, 4200);
    churn(&thread, 4200, ALIGN);
    assert!(rig.heap.figures().cached >= 4200);
    assert!(thread.malloc(4200).len >= 4608);
    pile_up(&thread, 200, 4200, 16);
    assert!(thread.malloc(4200).len < 4200 + 32);
    rig.audit();
}

#[test]
fn every_size_near_the_edge_of_a_class_is_reused_from_the_tcache() {
    for size in (1020..1044).chain(4090..4130) {
        let rig = rig();
        let thread = rig.attach();
        churn(&thread, size, ALIGN);
        let cached = rig.heap.figures().cached;
        thread.malloc(size);
        assert!(rig.heap.figures().cached < cached, "{size}");
    }
}

#[test]
fn a_hot_size_borrows_a_block_that_is_a_little_larger() {
    let rig = rig();
    let thread = rig.attach();
    [4096, 5120, 16384].into_iter().for_each(|size| churn(&thread, size, ALIGN));
    let lengths: Vec<_> = (0..40).map(|_| thread.malloc(4096).len).collect();
    assert!(lengths.iter().any(|&len| len >= 5120), "{lengths:?}");
    assert!(lengths.iter().all(|&len| len < 16384), "{lengths:?}");
    rig.audit();
}

#[test]
fn a_size_that_keeps_borrowing_gets_a_block_of_its_own() {
    let rig = rig();
    let thread = rig.attach();
    churn(&thread, 2048, ALIGN);
    thread.trim(0);
    churn(&thread, 2560, ALIGN);
    let once = |_| {
        let block = thread.malloc(2048);
        let len = block.len;
        thread.free(block);
        len
    };
    let lengths = Vec::from_iter((0..50).map(once));
    assert!(lengths[0] >= 2560 && lengths[40..].iter().all(|&len| len < 2560), "{lengths:?}");
}

#[test]
fn blocks_that_stay_do_not_go_on_taking_the_place_of_larger_ones() {
    for passing in [3000, 3072] {
        let rig = rig();
        let thread = rig.attach();
        [2048, passing].into_iter().for_each(|size| churn(&thread, size, ALIGN));
        let bytes = pile_up(&thread, 5000, 2048, passing);
        assert!(bytes < 5000 * 2048 / 100 * 103, "{bytes} bytes beside blocks of {passing}");
    }
}

#[test]
fn an_aligned_request_finds_a_block_below_the_newest() {
    let rig = rig();
    let thread = rig.attach();
    churn(&thread, 2048, ALIGN);
    let mut others = Vec::from_iter((0..3).map(|_| thread.malloc(2048)));
    let aligned = thread.allocate(2048, 4096).unwrap();
    let address = aligned.address;
    others.retain(|other| other.address % 4096 != 0);
    thread.free(aligned);
    thread.free(others.pop().unwrap());
    let cached = rig.heap.figures().cached;
    assert_eq!(thread.allocate(2048, 4096).unwrap().address, address);
    assert!(rig.heap.figures().cached < cached, "it came from the arena");
}

#[test]
fn a_buffer_is_cut_down_in_place_until_its_size_is_hot() {
    let rig = rig();
    let thread = rig.attach();
    let stays = |_| {
        let mut buffer = thread.malloc(4096);
        let address = buffer.address;
        assert!(thread.reallocate(&mut buffer, 100));
        buffer.address == address
    };
    let stayed: Vec<_> = (0..300).map(stays).collect();
    assert!(stayed[0] && !stayed[299]);
    rig.audit();
}

#[test]
fn a_size_that_is_left_behind_leaves_the_tcache_as_the_heap_grows() {
    let rig = rig();
    let thread = rig.attach();
    churn(&thread, 32 * KIB, ALIGN);
    assert!(rig.heap.figures().cached >= 64 * KIB);
    (0..1000).for_each(|_| _ = thread.malloc(3000));
    assert!(rig.heap.figures().cached < 32 * KIB);
}

/// Leaves about `count` chunks of `size` bytes in the depot of the arena that `maker` uses.
fn fill_depot(maker: &Thread, freer: &Thread, count: usize, size: usize) {
    for _ in 0..2 {
        freer.free_all(Vec::from_iter((0..count).map(|_| maker.malloc(size))));
    }
    freer.flush_hot();
    assert!(maker.rig.heap.figures().arenas.depot >= count * size / 10 * 9);
    maker.rig.audit();
}

#[test]
fn blocks_that_another_thread_freed_come_back_whole() {
    let rig = rig();
    let (maker, freer) = (rig.attach(), rig.attach());
    fill_depot(&maker, &freer, 1000, 3000);
    let before = rig.heap.figures().arenas;
    let blocks = Vec::from_iter((0..800).map(|_| maker.malloc(3000)));
    let after = rig.heap.figures().arenas;
    assert_eq!((after.binned, after.top), (before.binned, before.top));
    assert!(after.depot <= before.depot - 800 * 3000);
    maker.free_all(blocks);
    [maker, freer].into_iter().for_each(Thread::detach);
    rig.audit_empty();
}

#[test]
fn the_depot_is_merged_before_the_heap_grows() {
    for size in [100, 20 * KIB, 100 * KIB] {
        let rig = rig();
        let thread = rig.attach();
        fill_depot(&thread, &thread, 2000, 3000);
        let before = rig.heap.figures().arenas.footprint;
        pile_up(&thread, 2000 * 2500 / size.next_multiple_of(16), size, 16);
        assert!(rig.heap.figures().arenas.footprint <= before, "{size}");
        rig.audit();
    }
}

#[test]
fn the_depot_gives_its_pages_back_within_a_second() {
    let rig = rig();
    let thread = rig.attach();
    fill_depot(&thread, &thread, 1000, 3000);
    for _ in 0..2 {
        rig.kernel().let_time_pass(501);
        churn(&thread, 16, ALIGN);
    }
    let arenas = rig.heap.figures().arenas;
    assert!(arenas.depot == 0 && arenas.idle <= 256 * KIB, "{arenas:?}");
}

#[test]
fn a_bulky_size_is_rounded_only_while_it_comes_back_faster_than_it_could_be_filled() {
    let is_rounded = |blocks_per_millisecond: usize| {
        let rig = rig();
        let (heap, tcache) = (&rig.heap, &Tcache::unowned());
        for number in 0..3000 {
            rig.kernel().let_time_pass((number % blocks_per_millisecond == 0).into());
            // SAFETY: it is not used again.
            unsafe { heap.free(tcache, heap.allocate(tcache, 900 * KIB, ALIGN).unwrap()) };
        }
        rig.attach().malloc(900 * KIB).len >= 960 * KIB
    };
    assert!(is_rounded(300));
    assert!(!is_rounded(100));
}

#[test]
fn a_thread_that_starts_by_replacing_anothers_slots_comes_to_cache_them() {
    let rig = rig();
    let (first, second) = (rig.attach(), rig.attach());
    let mut blocks = Vec::from_iter((0..500).map(|_| first.malloc(48)));
    first.detach();
    for _ in 0..20 {
        second.free(blocks.pop().unwrap());
        second.malloc(48);
    }
    assert!(rig.heap.figures().cached > 0);
}
