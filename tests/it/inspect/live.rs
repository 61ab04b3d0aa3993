//! A running process must come to no harm.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use super::subject::{Malloc, Subject, inspect, view};
use crate::support::clearheap;

fn states(subject: &Subject) -> String {
    let state = |task: std::io::Result<fs::DirEntry>| {
        fs::read_to_string(task.ok()?.path().join("stat")).ok()?.rsplit_once(") ")?.1.chars().next()
    };
    fs::read_dir(format!("/proc/{}/task", subject.pid)).unwrap().filter_map(state).collect()
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

fn pid(subject: &Subject) -> Pid {
    Pid::from_raw(subject.pid.parse().unwrap()).unwrap()
}

#[test]
fn a_heap_that_never_rests_is_not_taken_for_damaged() {
    for (malloc, threads) in [(Malloc::Glibc, "1"), (Malloc::Glibc, "4"), (Malloc::Clearheap, "2")]
    {
        let subject = malloc.start("busy.c", &[threads]);
        for _ in 0..5 {
            inspect(&subject.pid, &["verify"]).success().stdout_has("Sound");
        }
    }
}

#[test]
fn the_process_runs_on_however_inspect_is_interrupted() {
    let mut subject = Malloc::Glibc.start("many.c", &["1000000", "all"]);
    for signal in [Signal::INT, Signal::KILL, Signal::TSTP] {
        let mut inspector = None;
        // An inspector may finish before it is seen at work.
        eventually(|| {
            let child = inspector.get_or_insert_with(|| {
                clearheap()
                    .args(["inspect", &subject.pid, "leaks"])
                    .stdout(Stdio::null())
                    .spawn()
                    .unwrap()
            });
            if child.try_wait().unwrap().is_some() {
                inspector = None;
            }
            inspector.is_some() && states(&subject) == "t"
        });
        let mut inspector = inspector.unwrap();
        kill_process(Pid::from_child(&inspector), signal).unwrap();
        eventually(|| states(&subject) != "t");
        subject.step();
        inspector.kill().unwrap();
        inspector.wait().unwrap();
    }
}

#[test]
fn the_process_runs_while_the_output_waits_in_a_pager() {
    let mut subject = Malloc::Glibc.start("many.c", &["50000", "all"]);
    let mut inspector = clearheap()
        .args(["inspect", &subject.pid, "chunks"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    inspector.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_ne!(states(&subject), "t");
    subject.step();
    assert!(inspector.try_wait().unwrap().is_none());
    drop(inspector.stdout.take());
    assert_eq!(inspector.wait().unwrap().signal(), Some(libc::SIGPIPE));
}

#[test]
fn no_signal_is_lost() {
    let mut subject = Malloc::Glibc.start("busy.c", &["2"]);
    let (pid, target) = (pid(&subject).as_raw_nonzero().get(), subject.pid.clone());
    let inspector =
        thread::spawn(move || (0..5).for_each(|_| drop(inspect(&target, &["arenas"]).success())));
    let mut sent = 0;
    while !inspector.is_finished() && sent < 5000 {
        // SAFETY: sending a signal touches no memory. A real-time one is queued, never merged.
        assert_eq!(unsafe { libc::kill(pid, libc::SIGRTMIN()) }, 0);
        sent += 1;
        thread::sleep(Duration::from_micros(100));
    }
    inspector.join().unwrap();
    eventually(|| subject.step()["signals"] == sent);
}

#[test]
fn a_stopped_process_stays_stopped() {
    let subject = Malloc::Glibc.start("places.c", &[]);
    kill_process(pid(&subject), Signal::STOP).unwrap();
    eventually(|| states(&subject) == "TT");
    assert_eq!(view(&subject.pid, &["verify"])["verdict"], "sound");
    eventually(|| states(&subject) == "TT");
}

#[test]
fn reading_maps_no_page_into_the_process() {
    let subject = Malloc::Glibc.start("spike.c", &[]);
    let faults = || {
        let status = fs::read_to_string(format!("/proc/{}/status", subject.pid)).unwrap();
        Vec::from_iter(
            status
                .lines()
                .filter(|line| line.starts_with("RssAnon") || line.starts_with("VmPTE"))
                .map(String::from),
        )
    };
    let before = faults();
    view(&subject.pid, &["leaks"]);
    assert_eq!(faults(), before);
}
