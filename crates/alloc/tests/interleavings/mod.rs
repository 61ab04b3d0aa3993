//! The heap's own code, with its threads interleaved in many ways by shuttle.
//!
//! These are built with the crate's unit tests, where the lock and the page map take their atomics
//! from [`switched`]. A thread can then lose the processor at each operation on either, around each
//! call of the kernel, and at each step that the heap reports. Memory is sequentially consistent.

mod lock;
mod races;
#[allow(dead_code, reason = "the tests in `heap/` use the rest")]
#[path = "../support/mod.rs"]
mod support;
pub mod switched;

use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::{Config, FailurePersistence, Runner};

use self::support::MIB;
use self::support::script::for_seeds;

/// Runs `test` under about twice `runs` schedules. Most switch once or twice, at moments picked at
/// random, which finds more than switching at every turn.
fn explore(runs: usize, test: impl Fn() + Copy + Send + Sync + 'static) {
    for_seeds(1, |mut rng| {
        fastrand::seed(rng.u64(..));
        for (depth, runs) in [(2, runs), (1, runs / 2), (4, runs / 3)] {
            run(PctScheduler::new_from_seed(rng.u64(..), depth, runs), test);
        }
        run(RandomScheduler::new_from_seed(rng.u64(..), runs / 4), test);
    });
}

/// Says how many schedules there were. A deadlock fails the test.
fn run(scheduler: impl Scheduler + 'static, test: impl Fn() + Send + Sync + 'static) -> usize {
    let mut config = Config::new();
    // A heap is built on the stack.
    config.stack_size = 4 * MIB;
    config.failure_persistence = FailurePersistence::None;
    Runner::new(scheduler, config).run(test)
}
