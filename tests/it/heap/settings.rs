//! Each setting takes effect by each of its spellings, and a bad value gets one line.

use super::program::{EVERY_WAY, Program, assert_none_failed, on_clearheap, passed};

#[derive(Clone, Copy)]
enum Spelling {
    Mallopt,
    /// `MALLOC_TOP_PAD_`, with this suffix.
    Variable(&'static str),
    Tunable,
    Clearheap,
}
use Spelling::{Clearheap, Mallopt, Tunable, Variable};

const ALL: &[Spelling] = &[Mallopt, Variable("_"), Tunable, Clearheap];

/// Runs the setting's case of `settings.c` for each value and spelling. `tunables` are set too.
#[track_caller]
fn assert_takes_effect(name: &str, values: &[usize], spellings: &[Spelling], tunables: &str) {
    let upper = name.to_uppercase();
    let mut runs = Vec::new();
    for program in Program::build("contract/settings.c", EVERY_WAY) {
        for value in values.iter().map(usize::to_string) {
            let base = ("GLIBC_TUNABLES", tunables);
            let with = |variable: &str| program.run(&[name, &value], &[base, (variable, &value)]);
            runs.extend(spellings.iter().filter_map(|spelling| match spelling {
                Mallopt => Some(program.run(&[name, &value, "mallopt"], &[base])),
                Variable(suffix) => Some(with(&format!("MALLOC_{upper}{suffix}"))),
                Clearheap => on_clearheap().then(|| with(&format!("CLEARHEAP_{upper}"))),
                Tunable => {
                    let both = format!("{tunables}:glibc.malloc.{name}={value}");
                    Some(program.run(&[name, &value], &[(base.0, both.trim_start_matches(':'))]))
                }
            }));
        }
    }
    assert_none_failed(runs.into_iter().filter(|run| !passed(run)));
}

#[test]
fn top_pad() {
    assert_takes_effect("top_pad", &[1 << 20, 4 << 20], ALL, "");
}

#[test]
fn mmap_threshold() {
    assert_takes_effect("mmap_threshold", &[512 << 10, 4 << 20], ALL, "");
}

#[test]
fn mmap_max() {
    assert_takes_effect("mmap_max", &[0, 2], ALL, "");
}

#[test]
fn trim_threshold() {
    assert_takes_effect("trim_threshold", &[256 << 10, 64 << 20], ALL, "");
}

#[test]
fn perturb() {
    assert_takes_effect("perturb", &[17, 165], ALL, "");
}

#[test]
fn arena_max() {
    assert_takes_effect("arena_max", &[1, 3], &[Mallopt, Variable(""), Tunable, Clearheap], "");
}

#[test]
fn tcache_count() {
    assert_takes_effect("tcache_count", &[0, 3], &[Tunable, Clearheap], "");
}

#[test]
fn mxfast() {
    let no_tcache = "glibc.malloc.tcache_count=0";
    assert_takes_effect("mxfast", &[0, 64, 160], &[Mallopt, Tunable, Clearheap], no_tcache);
}

fn at_exit() -> Vec<Program> {
    Program::build("contract/at_exit.c", EVERY_WAY)
}

#[test]
fn a_bad_value_gets_one_line_and_the_program_runs() {
    let bad = [
        ("CLEARHEAP_FIT", "next", "CLEARHEAP_FIT"),
        ("CLEARHEAP_STATS", "maybe", "CLEARHEAP_STATS"),
        ("CLEARHEAP_TOP_PAD", "banana", "CLEARHEAP_TOP_PAD"),
        ("CLEARHEAP_MMAP_THRESHOLD", "99999999999999999999", "CLEARHEAP_MMAP_THRESHOLD"),
        ("CLEARHEAP_MMAP_MAX", "-2", "CLEARHEAP_MMAP_MAX"),
        ("CLEARHEAP_TRIM_THRESHOLD", "1\n2", "CLEARHEAP_TRIM_THRESHOLD"),
        ("CLEARHEAP_PERTURB", "256", "CLEARHEAP_PERTURB"),
        ("CLEARHEAP_ARENA_MAX", &"x".repeat(5000), "CLEARHEAP_ARENA_MAX"),
        ("CLEARHEAP_TCACHE_COUNT", "65536", "CLEARHEAP_TCACHE_COUNT"),
        ("CLEARHEAP_MXFAST", "161", "CLEARHEAP_MXFAST"),
        ("MALLOC_TOP_PAD_", "banana", "MALLOC_TOP_PAD_"),
        ("GLIBC_TUNABLES", "glibc.malloc.mxfast=161", "glibc.malloc.mxfast"),
    ];
    for program in at_exit() {
        for (variable, value, name) in bad {
            let run = program.run(&["plain"], &[(variable, value)]).success();
            // A recent glibc's loader warns too.
            let lines = run.stderr.split_inclusive('\n');
            let ours: Vec<_> = lines.filter(|line| !line.starts_with("WARNING: ld.so")).collect();
            let [line] = ours[..] else { panic!("not one line from {run}") };
            assert!(line.starts_with("clearheap: ") && line.ends_with('\n'), "{run}");
            assert!(line.contains(name), "{run}");
        }
    }
}

#[test]
fn what_glibc_accepts_gets_no_line() {
    let accepted = [
        ("GLIBC_TUNABLES", ""),
        (
            "GLIBC_TUNABLES",
            "glibc.malloc.hugetlb=0:glibc.pthread.rseq=1:glibc.malloc.tcache_max=64",
        ),
        ("GLIBC_TUNABLES", "glibc.malloc.top_pad=0x20000"),
        ("MALLOC_TRIM_THRESHOLD_", "-1"),
        ("MALLOC_ARENA_TEST", "4"),
        ("MALLOC_CHECK_", "3"),
    ];
    for program in at_exit() {
        let runs = accepted.map(|variable| program.run(&["plain"], &[variable]));
        assert_none_failed(runs.into_iter().filter(|run| !passed(run)));
    }
}

#[test]
fn the_largest_values_leave_a_working_heap() {
    let largest = usize::MAX.to_string();
    for program in at_exit() {
        let names = ["TOP_PAD", "MMAP_THRESHOLD", "MMAP_MAX", "TRIM_THRESHOLD", "ARENA_MAX"];
        let run = |name| program.run(&["plain"], &[(&format!("CLEARHEAP_{name}"), &largest)]);
        assert_none_failed(names.map(run).into_iter().filter(|run| !passed(run)));
    }
}

#[test]
fn stats_reach_the_standard_error_that_the_program_started_with() {
    for program in at_exit() {
        for case in program.cases() {
            let run = program.run(&[&case], &[("CLEARHEAP_STATS", "1")]).success();
            assert!(run.stdout.is_empty(), "{run}");
            // Headers and the rest of a page add a fraction.
            let row = run.stderr.lines().find_map(|line| line.trim().strip_prefix("in use"));
            let words = row.unwrap_or_default().split_whitespace();
            let whole: Vec<_> = words.filter_map(|word| word.split('.').next()).collect();
            assert_eq!(whole, ["8", "MiB", "24", "MiB"], "{run}");
        }
    }
}
