//! What `/proc` says of a process that is no child of this one.

use std::{fs, io};

use crate::embedded;

/// Whether any of its threads still runs. `kill` would take a zombie for alive.
pub fn is_alive(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    !(status.is_empty() || status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"))
}

/// Whether the probe is loaded in it.
pub fn has_probe(pid: u32) -> io::Result<bool> {
    // The main thread has no map once it has ended, though others go on.
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let maps = fs::read(thread?.path().join("maps"))?;
        if !maps.is_empty() {
            return Ok(String::from_utf8_lossy(&maps).contains(embedded::PROBE.name));
        }
    }
    Ok(false)
}

/// Whether it has a handler for `signal`.
pub fn catches(pid: u32, signal: i32) -> io::Result<bool> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t"));
    let caught = caught.and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or_default();
    Ok(caught >> (signal - 1) & 1 == 1)
}

/// The children of all its threads.
pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    String::from_iter(lists).split_whitespace().flat_map(str::parse).collect()
}
