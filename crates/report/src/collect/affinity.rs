//! Keeps the command's threads off the CPUs that the program is busy on.
//!
//! The kernel likes to wake a thread on the CPU of its waker, and in a virtual machine it shuns an
//! idle CPU that the host has put to sleep. The program would then wait for all of our work.

use std::fs;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub struct Affinity {
    allowed: Vec<usize>,
    present: CpuSet,
}

impl Affinity {
    /// `None` if the machine has more CPUs than a set can hold.
    pub fn new() -> Option<Self> {
        let present = sched_getaffinity(None).ok()?;
        let allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| present.is_set(cpu)).collect();
        Some(Self { allowed, present })
    }

    /// Moves to the CPUs that are not busy, or if all are, to any. A failure costs only time.
    pub fn make_way(&mut self, busy_cpus: impl Iterator<Item = usize>) {
        let mut busy = CpuSet::new();
        busy_cpus.filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| busy.set(cpu));
        let is_full = self.allowed.iter().all(|&cpu| busy.is_set(cpu));
        let mut wanted = CpuSet::new();
        self.allowed
            .iter()
            .filter(|&&cpu| is_full || !busy.is_set(cpu))
            .for_each(|&cpu| wanted.set(cpu));
        if busy.count() > 0 && wanted != self.present {
            self.present = wanted;
            own_threads().for_each(|thread| _ = sched_setaffinity(Some(thread), &wanted));
        }
    }
}

fn own_threads() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
}
