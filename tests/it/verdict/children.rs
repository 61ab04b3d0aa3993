//! Children that have lost the checker's variables, or cannot load it.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{CLEARHEAP_VALGRIND, isolated};
use crate::support::{Finished, Run, clearheap, compile};

const UNREACHED: &str = "was run, but the checker never started in it";

fn starter() -> PathBuf {
    compile("verdict/starter.c", &["-w"])
}

fn started(flags: &[&str]) -> PathBuf {
    compile("verdict/started.c", &[&["-O0"], flags].concat())
}

/// Checks each way of starting `child`, with and without translation.
fn each_way(child: &Path, judge: impl Fn(Finished)) {
    let ways = Command::new(starter()).run().success().stdout;
    assert!(ways.lines().count() > 10);
    for way in ways.lines() {
        for flags in [&[][..], &["--leaks-only"]] {
            judge(clearheap().arg("check").args(flags).arg(starter()).arg(way).arg(child).run());
        }
    }
}

#[test]
fn a_child_with_a_cleared_environment_is_checked_and_finds_it_cleared() {
    each_way(&started(&[]), |run| {
        let run = run.code(23).stderr_has("5 bytes definitely lost").stderr_lacks("gap:");
        assert_eq!(run.stdout, "1 2 3 4 5 6 7 8 ONLY=1\n", "{run}");
    });
}

#[test]
fn a_child_keeps_the_preloads_that_its_parent_chose() {
    let script = "grep -q libm.so /proc/$$/maps && echo $LD_PRELOAD && exec $0";
    let mut command = clearheap();
    command.args(["check", "env", "LD_PRELOAD=libm.so.6", "sh", "-c", script]).arg(started(&[]));
    assert!(command.run().code(23).stdout.starts_with("libm.so.6\n"));
}

#[test]
fn a_static_child_is_named() {
    let child = started(&["-static"]);
    each_way(&child, |run| {
        let run = run.success().stderr_has("not every process could be checked");
        assert_eq!(run.stderr.matches("gap:").count(), 1, "{run}");
        run.stderr_has(&format!("{} {UNREACHED}", child.display()));
    });
}

#[test]
fn an_unchecked_child_fails_only_a_strict_check() {
    let check = |flags: &[&str], child: &Path| {
        clearheap().arg("check").args(flags).arg(starter()).arg("vfork").arg(child).run()
    };
    let child = started(&["-static"]);
    check(&["-q"], &child).success().stderr_has(UNREACHED);
    check(&["--strict"], &child).code(125);
    check(&["--strict"], "/bin/true".as_ref()).success();
    check(&["--strict"], "/no/such/program".as_ref()).success();
    check(&["--no-children"], &started(&[])).success().stderr_lacks(UNREACHED);

    let in_its_place = clearheap().args(["check", "env"]).arg(&child).run();
    in_its_place.code(125).stderr_has("no verdict").stderr_has(UNREACHED);
}

#[test]
fn the_valgrind_log_names_it_too() {
    let mut command = isolated(CLEARHEAP_VALGRIND);
    command.arg("--trace-children=yes").arg(starter()).arg("posix_spawn");
    command.arg(started(&["-static"])).run().success().stderr_has(UNREACHED);
}
