//! The files that options name for output.

use std::fs;

use crate::support::{Run, clearheap, compile, executable, scratch};

/// As in `clearheap record -o ./compiler ./input`, where the name of the trace was forgotten.
#[test]
fn no_command_empties_a_program() {
    assert_spared(&fs::read(compile("link/fresh_byte.c", &[])).unwrap());
    assert_spared(b"#!/bin/sh\nexec \"$@\"\n");
}

fn assert_spared(bytes: &[u8]) {
    let folder = scratch();
    let program = executable(folder.path(), "program", bytes);
    for option in ["explain --output", "explain --html", "record --output", "check --sarif"] {
        let (command, option) = option.split_once(' ').unwrap();
        let option = format!("{option}={}", program.display());
        let refused = clearheap().args([command, &option, "true"]).run();
        refused.code(2).stderr_has("is a program or a core, and would be overwritten");
        assert!(fs::read(&program).unwrap() == bytes, "{command} {option}");
    }
}

#[test]
fn two_outputs_cannot_share_a_file_but_can_a_device() {
    let folder = scratch();
    let run = |line: &str| clearheap().current_dir(&folder).args(line.split(' ')).run();
    for line in [
        "check --output=out --json=./out true",
        "explain --output out --html out true",
        "report --pprof out --html out any.trace",
    ] {
        run(line).code(2).stderr_has("out is named for two outputs");
    }
    run("check --output=/dev/null --json=/dev/null true").success();
}
