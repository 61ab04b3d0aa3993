//! What the lock and the page map are built on in unit tests: the real things, but within [`race`]
//! a scheduler decides who runs, and knows who sleeps on a futex.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{self, Ordering};
use std::time::Duration;

use shuttle::sync::{Condvar, Mutex};
use shuttle::thread::{self, Scope};

/// The threads that sleep on one futex.
#[derive(Default)]
struct Queue(Mutex<()>, Condvar);

// All of shuttle's threads share one real one.
thread_local! {
    static IS_RACING: Cell<bool> = const { Cell::new(false) };
    static UNTIL_STALL: Cell<i32> = const { Cell::new(0) };
    static QUEUES: RefCell<HashMap<*const AtomicU32, Rc<Queue>>> = RefCell::default();
}

/// Runs the threads that `spawn` starts against each other, until all have ended.
pub fn race<'env>(spawn: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>)) {
    IS_RACING.set(true);
    UNTIL_STALL.set(fastrand::i32(0..4 << fastrand::u32(..5)));
    thread::scope(spawn);
    leave_race();
    QUEUES.take();
}

/// Lets no other thread of the race run again, as in the child of a fork.
pub fn leave_race() {
    IS_RACING.set(false);
}

/// Lets the scheduler switch threads.
pub fn pause() {
    if IS_RACING.get() && !std::thread::panicking() {
        thread::sleep(Duration::ZERO);
    }
}

/// In one of these in each race, the thread goes to the back of the queue. Few schedules would
/// otherwise stall it at one of the rare steps that others can see with no lock.
pub fn long_pause() {
    pause();
    if IS_RACING.get()
        && !std::thread::panicking()
        && UNTIL_STALL.replace(UNTIL_STALL.get() - 1) == 0
    {
        thread::yield_now();
    }
}

pub fn is_only_thread() -> bool {
    !IS_RACING.get() && crate::os::weak::is_only_thread()
}

/// Defines an atomic, laid out as the real one, before whose operations threads may switch.
macro_rules! switched {
    ($name:ident $(<$generic:ident>)?: $value:ty, loads: $before_load:expr, writes: $before_write:expr) => {
        #[repr(transparent)]
        pub struct $name$(<$generic>)?(atomic::$name$(<$generic>)?);

        #[allow(dead_code, reason = "no atomic uses every operation")]
        impl$(<$generic>)? $name$(<$generic>)? {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub fn load(&self, order: Ordering) -> $value {
                $before_load();
                self.0.load(order)
            }

            pub fn store(&self, value: $value, order: Ordering) {
                write($before_write, order, || self.0.store(value, order));
            }

            pub fn swap(&self, value: $value, order: Ordering) -> $value {
                write($before_write, order, || self.0.swap(value, order))
            }

            pub fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                write($before_write, success, || self.0.compare_exchange(old, new, success, failure))
            }
        }
    };
}

switched!(AtomicU8: u8, loads: pause, writes: long_pause);
switched!(AtomicUsize: usize, loads: pause, writes: long_pause);
switched!(AtomicPtr<T>: *mut T, loads: pause, writes: long_pause);
// The lock loads its word only to spin, and each turn would multiply the schedules.
switched!(AtomicU32: u32, loads: || (), writes: pause);

/// What follows a release is no longer guarded, so others may come in between there too.
fn write<T>(before: fn(), order: Ordering, operation: impl FnOnce() -> T) -> T {
    before();
    let result = operation();
    if order == Ordering::Release {
        pause();
    }
    result
}

fn queue_of(word: &AtomicU32) -> Rc<Queue> {
    QUEUES.with_borrow_mut(|queues| queues.entry(word).or_default().clone())
}

pub mod futex {
    use std::sync::atomic::Ordering::Relaxed;

    use rustix::io::Result;
    use rustix::thread::futex::{self as real, Flags, Timespec};

    use super::{AtomicU32, IS_RACING, queue_of};

    pub fn wait(
        word: &AtomicU32,
        flags: Flags,
        value: u32,
        limit: Option<&Timespec>,
    ) -> Result<()> {
        if !IS_RACING.get() {
            return real::wait(&word.0, flags, value, limit);
        }
        let queue = queue_of(word);
        let guard = queue.0.lock().unwrap();
        if word.load(Relaxed) == value {
            drop(queue.1.wait(guard));
        }
        Ok(())
    }

    pub fn wake(word: &AtomicU32, flags: Flags, count: u32) -> Result<()> {
        if !IS_RACING.get() {
            return real::wake(&word.0, flags, count).map(drop);
        }
        let queue = queue_of(word);
        let _guard = queue.0.lock().unwrap();
        (0..count).for_each(|_| queue.1.notify_one());
        Ok(())
    }
}
