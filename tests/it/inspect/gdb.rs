//! The `heap` command, in real GDB.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::subject::{Malloc, build};
use crate::support::{CLEARHEAP, Finished, Run, clearheap, executable, have, scratch};

const AT_CHECKPOINT: [&str; 3] = ["break checkpoint", "run", "up"];

#[track_caller]
fn debug(mut gdb: Command, commands: &[&[&str]], rest: &[&OsStr]) -> Finished {
    let commands = commands.concat().into_iter().flat_map(|command| ["-ex", command]);
    gdb.arg("-batch").args(commands).args(rest).env_remove("DEBUGINFOD_URLS").run()
}

fn clearheap_gdb(mut clearheap: Command) -> Command {
    clearheap.args(["gdb", "-nx"]);
    clearheap
}

/// Asks about the two blocks of `two_blocks.c`.
#[track_caller]
fn check_two_blocks(gdb: Command, program: &Path) -> Finished {
    let questions = [
        r#"printf "blocks %p %p\n", kept, freed"#,
        "heap",
        "heap chunks",
        "heap bins",
        "heap where freed + 1",
        "heap where kept[2]",
    ];
    let shown =
        debug(gdb, &[&AT_CHECKPOINT, &questions], &["--".as_ref(), program.as_ref()]).success();
    let (kept, freed) = shown
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("blocks ")?.split_once(' '))
        .unwrap();
    let has_line = |words: &[&str]| {
        shown
            .stdout
            .lines()
            .any(|line| words.iter().all(|word| line.split_whitespace().any(|w| w == *word)))
    };
    assert!(has_line(&[kept, "0x21", "PREV_INUSE", "in-use"]), "{shown}");
    assert!(has_line(&[freed, "0x21", "PREV_INUSE", "tcache"]), "{shown}");
    assert!(has_line(&["thread", "tcache", "0x20", "1", freed]), "{shown}");
    shown
        .stdout_has("is 4 bytes into a heap block")
        .stdout_has("is 8 bytes into a heap block")
        .stdout_has("free but resident")
}

#[test]
fn two_mallocs_and_a_free_on_either_heap() {
    if !have("gdb") {
        return;
    }
    let program = build("two_blocks.c", &[]);
    check_two_blocks(clearheap_gdb(clearheap()), &program).stdout_has("glibc heap");
    let mut gdb = clearheap_gdb(clearheap());
    gdb.args(["-ex", &format!("set exec-wrapper '{CLEARHEAP}' run --")]);
    check_two_blocks(gdb, &program).stdout_has("clearheap heap");
}

#[test]
fn only_the_debugger_need_be_allowed_to_read() {
    if !have("gdb") {
        return;
    }
    let confine = build("confine.c", &[]);
    let subject = Malloc::Glibc.start("idle.c", &[]);
    Command::new(&confine)
        .args([CLEARHEAP, "inspect", &subject.pid])
        .run()
        .code(125)
        .stderr_has("no permission");
    let outline = Command::new(&confine).args([CLEARHEAP, "layout", &subject.pid]).run();
    outline.success().stdout_has("bss").stderr_has("no permission");

    // The odd name tests the quoting of clearheap's own path.
    let folder = scratch();
    let mut confined = Command::new(confine);
    confined.arg(executable(folder.path(), "clear'heap \"é\\", fs::read(CLEARHEAP).unwrap()));
    check_two_blocks(clearheap_gdb(confined), &build("two_blocks.c", &[]));
}

#[test]
fn the_lines_for_gdbinit_work_on_a_core() {
    let mut subject = Malloc::Glibc.start("mistakes.c", &["overflow"]);
    let Some(core) = subject.crash().filter(|_| have("gdb")) else { return };
    let help = clearheap().args(["gdb", "--help"]).run().success().stdout;
    let lines: Vec<_> =
        help.lines().map(str::trim).filter(|line| line.starts_with("python ")).collect();
    let mut gdb = Command::new("gdb");
    let own = Path::new(CLEARHEAP).parent().unwrap().to_owned();
    gdb.arg("-nx").env(
        "PATH",
        env::join_paths([own].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())))
            .unwrap(),
    );
    let program = build("mistakes.c", &[]);
    debug(
        gdb,
        &[&lines, &["heap verify", "heap where blocks"]],
        &[program.as_ref(), core.as_ref()],
    )
    .success()
    .stdout_has(&format!("{} was written past its end", subject.fact("culprit")))
    .stdout_has("is blocks, in the bss");
}

#[test]
fn every_thread_is_seen_and_the_selection_is_kept() {
    if !have("gdb") {
        return;
    }
    let subject = Malloc::Glibc.start("churn.c", &["2", "small"]);
    let commands = [
        "thread 2",
        "up",
        "heap bins",
        "heap layout",
        "python print('in', gdb.selected_thread().num, gdb.selected_frame().level())",
    ];
    let shown =
        debug(clearheap_gdb(clearheap()), &[&commands], &["-p".as_ref(), subject.pid.as_ref()])
            .success();
    assert_eq!(
        shown.stdout.lines().filter(|line| line.starts_with("  thread ")).count(),
        3,
        "{shown}"
    );
    assert_eq!(shown.stdout.matches(" stack ").count(), 3, "{shown}");
    shown.stdout_has("in 2 1");
}

#[test]
fn mistakes_get_a_line_and_no_traceback() {
    if !have("gdb") {
        return;
    }
    let program = build("two_blocks.c", &[]);
    let from_outside = format!(
        "python import os; os.system(\"'{CLEARHEAP}' inspect %d\" % gdb.selected_inferior().pid)"
    );
    let mistakes = [from_outside.as_str(), "heap where nothing", "heap chunks --size big"];
    let shown = debug(
        clearheap_gdb(clearheap()),
        &[&["heap"], &AT_CHECKPOINT, &mistakes],
        &["--".as_ref(), program.as_ref()],
    );
    assert!(!shown.stderr.contains("Python"), "{shown}");
    shown
        .code(1)
        .stderr_has("The program is not running")
        .stderr_has("is being traced by process")
        .stderr_has("No symbol \"nothing\"")
        .stderr_has("expected a size");
}
