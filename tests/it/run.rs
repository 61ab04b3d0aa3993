//! What `clearheap run` passes through to a program, and what it adds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use clearheap_alloc::setting::{Setting, Values};

use crate::support::{
    CLEARHEAP, Run, assert_uses_clearheap, clearheap, clearheap_run, compile, executable, scratch,
};

fn library() -> String {
    clearheap().arg("lib").run().success().stdout.trim_end().to_owned()
}

#[test]
fn arguments_arrive_byte_for_byte() {
    let program = compile("run/inherited.c", &[]);
    let words = [b"--stats".as_slice(), b"--", b"", b"a b", b"$HOME;*", b"\xff\xfe", b"--help"];
    let words = words.map(OsStr::from_bytes);
    let direct = Command::new(&program).args(words).run().stdout_has("argument ff fe\n");

    assert_eq!(clearheap_run(&program).args(words).run().success().stdout, direct.stdout);
    let without_dashes = clearheap().arg("run").arg(&program).args(words).run().success();
    assert_eq!(without_dashes.stdout, direct.stdout);
}

#[test]
fn a_program_found_in_path_keeps_its_short_name() {
    let finished = clearheap_run("cat").arg("/proc/self/cmdline").run().success();
    assert_eq!(finished.stdout, "cat\0/proc/self/cmdline\0");
}

#[test]
fn the_search_passes_over_what_cannot_be_executed() {
    let (first, second) = (scratch(), scratch());
    std::fs::write(first.path().join("tool"), "#!/bin/sh\necho first").unwrap();
    executable(second.path(), "tool", "#!/bin/sh\necho second");
    let path = std::env::join_paths([first.path(), second.path()]).unwrap();
    assert_eq!(clearheap_run("tool").env("PATH", path).run().success().stdout, "second\n");
}

#[test]
fn signals_and_descriptors_stay_as_the_caller_left_them() {
    let program = compile("run/inherited.c", &[]);
    let caller = || {
        let mut caller = Command::new(compile("run/unusual_caller.c", &[]));
        caller.envs(clearheap().get_envs().map(|(name, value)| (name, value.unwrap())));
        caller
    };
    let direct = caller().arg(&program).run().stdout_has("ignored 13\n").stdout_has("blocked 10\n");
    assert!(!direct.stdout.contains("open 0\n") && direct.stdout.contains("open 9\n"), "{direct}");
    assert_eq!(caller().args([CLEARHEAP, "run"]).arg(&program).run().stdout, direct.stdout);
}

#[test]
fn streams_and_exit_status_pass_through() {
    let script = "cat; echo complaint >&2; exit 42";
    let finished = clearheap_run("sh").args(["-c", script]).run_with_input(b"input").code(42);
    assert_eq!((&*finished.stdout, &*finished.stderr), ("input", "complaint\n"));
}

#[test]
fn death_by_a_signal_passes_through() {
    let finished = clearheap_run("sh").args(["-c", "kill -TERM $$"]).run();
    assert_eq!(finished.status.signal(), Some(libc::SIGTERM), "{finished}");
}

#[test]
fn an_existing_preload_is_kept_behind_ours() {
    let preload = |inherited: &str| {
        clearheap_run("printenv").arg("LD_PRELOAD").env("LD_PRELOAD", inherited).run().stdout
    };
    let ours = library();
    assert_eq!(preload(""), format!("{ours}\n"));
    assert_eq!(preload("libm.so.6 libdl.so.2"), format!("{ours}:libm.so.6:libdl.so.2\n"));
    assert_eq!(preload(&format!("libm.so.6:{ours}")), format!("{ours}:libm.so.6\n"));
}

#[test]
fn the_program_and_its_children_use_clearheap() {
    let program = compile("link/fresh_byte.c", &[]);
    assert_uses_clearheap(&mut clearheap_run(&program));
    assert_uses_clearheap(clearheap_run("sh").args(["-c", r#"cd /; "$0"; true"#]).arg(&program));
}

#[test]
fn no_children_leaves_only_the_program_on_clearheap() {
    let folder = scratch();
    let body = r#"grep -q libclearheap /proc/$$/maps && echo program
        grep -q libclearheap /proc/self/maps && echo child
        printenv LD_PRELOAD CLEARHEAP_NO_CHILDREN; true"#;
    for line in ["#!/bin/sh", "#!/usr/bin/env bash"] {
        let script = executable(folder.path(), "script", format!("{line}\n{body}"));
        let mut command = clearheap();
        command.args(["run", "--no-children"]).arg(script);
        assert_eq!(command.env_remove("LD_PRELOAD").run().stdout, "program\n", "{line}");
        assert_eq!(command.env("LD_PRELOAD", "libm.so.6").run().stdout, "program\nlibm.so.6\n");
    }
}

#[test]
fn stats_go_to_standard_error_even_if_the_program_closes_it() {
    // GNU cat closes its streams as it exits.
    let finished = clearheap().args(["run", "--stats", "cat"]).run_with_input(b"text").success();
    assert_eq!(finished.stderr_has("peak").stdout, "text");
}

#[test]
fn scripts_get_what_their_first_line_asks_for() {
    let folder = scratch();
    let body = r#"printf '%s|' "$0" "$@" "$-" "${GREETING-}"; grep -q libclearheap /proc/$$/maps"#;
    let lines = ["#!/bin/sh -u", "#!/usr/bin/env sh", "#!/usr/bin/env -S GREETING=hi sh -u -f", ""];
    for (number, line) in lines.into_iter().enumerate() {
        let script = executable(folder.path(), &format!("{number}"), format!("{line}\n{body}\n"));
        // `env` hands a file with no `#!` line to the shell.
        let direct = Command::new("env").arg(&script).args(["a b", "c"]).run().code(1);
        let ours = clearheap_run(&script).args(["a b", "c"]).run().success();
        assert_eq!((ours.stdout, ours.stderr), (direct.stdout, direct.stderr), "{line}");
    }
}

#[test]
fn every_flag_becomes_its_variable() {
    for about in Setting::ALL.map(Setting::about) {
        let (flag, value) = match about.values {
            Values::Switch => (format!("--{}", about.name), "1"),
            Values::Fit => (format!("--{}=worst", about.name), "worst"),
            Values::UpTo(_) => (format!("--{}=0x40", about.name), "0x40"),
        };
        let variable = about.variable.to_str().unwrap();
        let mut command = clearheap();
        command.args(["run", &flag, "printenv", variable]).env(variable, "0");
        assert_eq!(command.run().success().stdout.trim_end(), value, "{flag}");
    }
}

#[test]
fn a_bad_value_gets_one_line_that_names_it() {
    let refused = |command: &mut Command, line: &str| {
        let finished = command.args(["echo", "started"]).run().code(2);
        assert_eq!(finished.stderr, format!("clearheap: error: {line}\n"));
        assert_eq!(finished.stdout, "");
    };
    refused(
        clearheap().args(["run", "--fit", "next"]),
        r#"--fit is "next"; expected first, best or worst"#,
    );
    refused(
        clearheap().args(["run", "--perturb", "-1"]),
        r#"--perturb is "-1"; expected a number from 0 to 255"#,
    );
    refused(
        clearheap().arg("run").env("CLEARHEAP_TOP_PAD", "1\nT"),
        r#"CLEARHEAP_TOP_PAD is "1\nT"; expected a number such as 4096, 0x1000 or 4K"#,
    );
}

#[test]
fn wrong_usage_exits_with_2() {
    clearheap().run().code(2).stderr_has("Usage: clearheap");
    clearheap().arg("run").run().code(2).stderr_has("<PROGRAM>");
    clearheap().args(["run", "--stat", "true"]).run().code(2).stderr_has("--stats");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut caller = Command::new(compile("run/unusual_caller.c", &[]));
    // With SIGPIPE ignored, the command itself sees the write fail.
    let output = caller.args([CLEARHEAP, "install", "--prefix"]).arg(scratch().path().join("p"));
    let output = output.stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
