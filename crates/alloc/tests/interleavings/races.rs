//! Calls of the heap that meet. Each test sets the scene alone, lets a few threads race, and audits
//! what is left.

use std::panic::{self, AssertUnwindSafe};

use super::explore;
use super::support::kernel::{Kernel, Machine};
use super::support::model::Live;
use super::support::{KIB, MIB, census, rig};
use super::switched::{leave_race, long_pause, pause, race};
use crate::address::Address;
use crate::chunk::{ALIGN, SizeWord, WORD};
use crate::heap::Tcache;
use crate::observer::{Observer, Step};
use crate::setting::Setting;

const RUNS: usize = 150;
/// The size that is made hot. A slab holds few of it, so few calls fill or empty one.
const HOT: usize = 1000;

struct Pausing;

impl Observer for Pausing {
    fn observe(_: Step) {
        pause();
    }
}

type Rig = rig::Rig<Pausing>;
type Thread<'rig> = rig::Thread<'rig, Pausing>;

fn new_rig(machine: Machine) -> Rig {
    let mut kernel = Kernel::new(machine);
    kernel.pause = long_pause;
    Rig::new(kernel)
}

/// A heap whose threads all share one arena.
fn one_arena() -> Rig {
    new_rig(Machine { cpus: 1, ..Machine::PLAIN })
}

/// `count` slots in address order.
fn slots(thread: &Thread, count: usize) -> Vec<Live> {
    let mut cold = Vec::new();
    let mut slots = Vec::new();
    while slots.len() < count {
        let live = thread.malloc(HOT);
        let is_slot = thread.rig.walk().slab(Address(live.address)).unwrap().is_some();
        if is_slot { &mut slots } else { &mut cold }.push(live);
    }
    thread.rig.unattached().free_all(cold);
    thread.flush_hot();
    slots.sort_by_key(|live| live.address);
    slots
}

/// Frees all but the first of every `period` blocks, past any tcache.
fn thin_out(rig: &Rig, blocks: Vec<Live>, period: usize) -> Vec<Live> {
    let survives = |(index, live)| {
        if index % period == 0 {
            return Some(live);
        }
        rig.unattached().free(live);
        None
    };
    blocks.into_iter().enumerate().filter_map(survives).collect()
}

/// Holds a block of each size at once, frees them, and exits.
fn visit(thread: Thread, sizes: impl IntoIterator<Item = usize>) {
    let blocks = sizes.into_iter().map(|size| thread.allocate_zeroed(size, ALIGN).unwrap());
    thread.free_all(Vec::from_iter(blocks));
    thread.detach();
}

fn free_and_exit(thread: Thread, blocks: Vec<Live>) {
    thread.free_all(blocks);
    thread.detach();
}

/// The threads make the arenas, and two arenas want the same leaf of the page map.
#[test]
fn first_calls() {
    explore(RUNS, || {
        let rig = new_rig(Machine { break_room: 0, honours_hints: false, ..Machine::PLAIN });
        let mut threads = [None, None];
        race(|scope| {
            scope.spawn(|| visit(rig.unattached(), [24]));
            for place in &mut threads {
                scope.spawn(|| {
                    let thread = place.insert(rig.attach());
                    thread.free_all([24, MIB].map(|size| thread.malloc(size)));
                });
            }
        });
        assert_eq!(rig.walk().arenas().count(), 2);
        threads.into_iter().flatten().for_each(Thread::detach);
        rig.audit_empty();
    });
}

/// Slots come back to a slab, and leave it, while its free pages are on loan.
#[test]
fn flush_against_sweep_and_refill() {
    explore(2 * RUNS, || {
        let rig = one_arena();
        let (owner, other) = (rig.attach(), rig.attach());
        let mut blocks = slots(&owner, 64);
        // Half of each slab stays, too much for it to be dissolved.
        let mut index = 0..;
        rig.unattached().free_all(blocks.extract_if(.., |_| index.next().unwrap() % 32 < 16));
        race(|scope| {
            scope.spawn(|| rig.unattached().trim(0));
            scope.spawn(|| free_and_exit(other, blocks));
            scope.spawn(|| visit(owner, [HOT; 20]));
        });
        rig.audit_empty();
    });
}

/// Slots turn into chunks while they are cached, freed, resized and measured.
#[test]
fn dissolving_against_the_last_slots() {
    explore(3 * RUNS, || {
        let rig = one_arena();
        let (owner, other) = (rig.attach(), rig.attach());
        let mut survivors = thin_out(&rig, slots(&owner, 96), 11);
        let (witness, mut resized) = (survivors.remove(0), survivors.remove(0));
        owner.free_all(survivors.split_off(4));
        race(|scope| {
            scope.spawn(|| rig.unattached().trim(0));
            scope.spawn(|| {
                owner.flush_hot();
                visit(owner, [5000]);
            });
            scope.spawn(|| {
                assert!(other.reallocate(&mut resized, HOT / 2));
                survivors.push(resized);
                rig.unattached().free_all(survivors.split_off(2));
                free_and_exit(other, survivors);
            });
        });
        rig.audit();
        rig.unattached().trim(0);
        let chunks = census::chunks(&rig);
        assert!(chunks.iter().any(|chunk| chunk.word.has(SizeWord::IS_SLOT)), "none dissolved");
        rig.unattached().free(witness);
        rig.audit_empty();
    });
}

/// Holes and top are purged while their neighbours are freed and grown, and the arena grows.
#[test]
fn loans_against_frees_and_growth() {
    for machine in
        [Machine::PLAIN, Machine { break_room: 0, honours_hints: false, ..Machine::PLAIN }]
    {
        explore(RUNS, move || {
            let rig = new_rig(Machine { cpus: 1, ..machine });
            let thread = rig.unattached();
            thread.set(Setting::TopPad, 0);
            thread.set(Setting::MmapMax, 0);
            let blocks = Vec::from_iter((0..6).map(|_| thread.malloc(20 * KIB)));
            let mut neighbours = thin_out(&rig, blocks, 2);
            let mut last = neighbours.pop().unwrap();
            race(|scope| {
                scope.spawn(|| thread.trim(0));
                scope.spawn(|| {
                    thread.free_all(neighbours);
                    thread.trim(0);
                });
                scope.spawn(|| {
                    assert!(thread.reallocate(&mut last, 30 * KIB));
                    visit(rig.unattached(), [15 * KIB, 70 * KIB]);
                    thread.free(last);
                });
            });
            rig.audit_empty();
        });
    }
}

/// The only hole that fits may be on loan just when the kernel has no more to give.
#[test]
fn a_loan_against_the_last_resort() {
    explore(RUNS, || {
        let rig = one_arena();
        let thread = rig.unattached();
        thread.set(Setting::MmapMax, 0);
        let [hole, fence] = [200 * KIB, 100 * KIB].map(|size| thread.malloc(size));
        thread.free(hole);
        rig.kernel().set_limit(Some(0));
        race(|scope| {
            scope.spawn(|| thread.trim(0));
            scope.spawn(|| thread.free(thread.malloc(200 * KIB)));
        });
        thread.free(fence);
        rig.audit_empty();
    });
}

/// A program may copy an old key into a block that another thread is still busy flushing.
#[test]
fn a_flush_against_a_stale_key() {
    explore(RUNS, || {
        let rig = one_arena();
        let owner = rig.attach();
        let mut blocks = slots(&owner, 8);
        let first = Address(blocks[0].address);
        owner.free(blocks.remove(0));
        let key_word = || (first + WORD).as_ptr::<usize>();
        // SAFETY: the block is cached, so its memory is there.
        let key = unsafe { key_word().read() };
        race(|scope| {
            scope.spawn(|| owner.flush_hot());
            scope.spawn(|| {
                let tcache = &Tcache::unowned();
                let block = rig.heap.allocate(tcache, HOT, ALIGN).unwrap();
                // SAFETY: the block is this thread's, and is not used again.
                unsafe {
                    if block.address() == first {
                        key_word().write(key);
                    }
                    rig.heap.free(tcache, block);
                }
            });
        });
        free_and_exit(rig.attach(), blocks);
        rig.audit();
    });
}

/// One mapping moves or goes, and another takes its address.
#[test]
fn mappings_change_hands() {
    explore(RUNS, || {
        let rig = one_arena();
        let thread = rig.unattached();
        thread.set(Setting::MmapThreshold, 8 * KIB);
        thread.set(Setting::TopPad, 0);
        let [upper, mut lower] = [32 * KIB, 64 * KIB].map(|size| thread.malloc(size));
        race(|scope| {
            scope.spawn(|| {
                assert!(thread.reallocate(&mut lower, 128 * KIB));
                thread.free(lower);
            });
            scope.spawn(|| {
                // It is as long as both, so it starts where the lower one did.
                thread.free(upper);
                thread.free(thread.malloc(100 * KIB));
            });
        });
        assert!(rig.heap.figures().peak_mappings > 0);
        rig.audit_empty();
    });
}

/// Threads exit and hand their tcaches on, while another reads them all and changes the policy.
#[test]
fn detach_against_attach_and_settings() {
    explore(2 * RUNS, || {
        let rig = new_rig(Machine { cpus: 2, ..Machine::PLAIN });
        let (leaving, dead) = (rig.attach(), rig.attach());
        let mut blocks = slots(&leaving, 12);
        dead.free(dead.malloc(HOT));
        dead.free_all(blocks.split_off(6));
        leaving.free_all(blocks);
        assert!(rig.heap.figures().cached > 0);
        let mut staying = None;
        race(|scope| {
            scope.spawn(|| leaving.detach());
            scope.spawn(|| {
                let thread = staying.insert(rig.attach());
                thread.free(thread.malloc(HOT));
            });
            scope.spawn(|| visit(dead.succeed(), [HOT, 24]));
            scope.spawn(|| {
                let thread = rig.attach();
                rig.heap.figures();
                thread.set(Setting::Fit, 0);
                visit(thread, [HOT, 24]);
            });
        });
        rig.audit();
        staying.unwrap().detach();
        assert_eq!(rig.walk().tcaches().count(), 0);
        rig.audit_empty();
    });
}

/// A real fork, at any moment of threads that between them take every kind of lock.
#[test]
fn fork_against_everything() {
    explore(RUNS, || {
        let rig = new_rig(Machine { cpus: 3, ..Machine::PLAIN });
        let (forker, owner) = (rig.attach(), rig.attach());
        let mut blocks = slots(&owner, 64);
        let survivors = thin_out(&rig, blocks.split_off(32), 11);
        owner.free(owner.malloc(100 * KIB));
        race(|scope| {
            scope.spawn(|| rig.unattached().trim(0));
            scope.spawn(|| {
                owner.free_all(survivors);
                free_and_exit(owner, blocks);
            });
            scope.spawn(|| visit(rig.attach(), [HOT, MIB, 24, 20 * KIB]));
            scope.spawn(|| fork(forker));
        });
        rig.audit_empty();
    });
}

/// Forks as the heap's handlers do. The child checks the heap, and uses it.
fn fork(thread: Thread) {
    let rig = thread.rig;
    rig.heap.lock_all();
    // SAFETY: the child runs only the code below, and libc's malloc is safe across a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        leave_race();
    }
    // SAFETY: this thread took every lock.
    unsafe { rig.heap.unlock_all() };
    if child == 0 {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            rig.heap.forget_other_threads(thread.identity);
            rig.verify();
            assert!(rig.walk().arenas().all(|arena| !arena.unwrap().is_locked));
            visit(thread, [HOT, 24, 20 * KIB]);
            rig.unattached().trim(0);
            rig.verify();
        }));
        // SAFETY: nothing of the parent's is to be flushed or dropped.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let mut status = 0;
    // SAFETY: `status` is writable.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0, "the child found the heap unsound");
    thread.detach();
}
