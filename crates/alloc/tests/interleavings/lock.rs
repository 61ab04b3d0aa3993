//! The lock lets one thread in at a time, and leaves none asleep.

use shuttle::scheduler::DfsScheduler;

use super::switched::{pause, race};
use super::{explore, run};
use crate::os::lock::Lock;

/// Each thread adds to a count in two halves, as often as its entry of `turns` says.
fn count(turns: &[usize]) {
    let lock = &Lock::new(0_usize);
    race(|scope| {
        for &turns in turns {
            scope.spawn(move || {
                for _ in 0..turns {
                    let mut count = lock.lock();
                    let old = *count;
                    pause();
                    *count = old + 1;
                }
            });
        }
    });
    assert_eq!(*lock.lock(), turns.iter().sum());
}

#[test]
fn every_schedule_of_two_threads() {
    let schedules = run(DfsScheduler::new(None, false), || count(&[1, 1]));
    println!("{schedules} schedules");
    assert!(schedules > 100, "the lock is not under the scheduler");
}

/// A lost wake-up takes two sleepers.
#[test]
fn four_threads() {
    explore(2000, || count(&[2, 2, 1, 1]));
}
