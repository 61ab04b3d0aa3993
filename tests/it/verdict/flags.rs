//! `clearheap-valgrind`'s flags, where they come from, and how it ends.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use super::{CLEARHEAP_VALGRIND, isolated, memcheck, mistakes, on_mistakes};
use crate::support::{Run, compile, have, scratch, set_mode};

#[test]
fn the_status_is_the_programs_unless_errors_are_given_one() {
    memcheck("", "overflow exit_7").code(7).stderr_has("ERROR SUMMARY: 1 errors from 1 contexts");
    memcheck("--error-exitcode=9", "overflow nothing").code(9).stdout_has("fine");
    memcheck("--error-exitcode=9", "exit_7").code(7);
    memcheck("--error-exitcode=9", "lost").success().stderr_has("definitely lost: 4 bytes");
    memcheck("--error-exitcode=9 --leak-check=full", "interior").code(9);
    memcheck("--error-exitcode=9 --leak-check=yes --errors-for-leak-kinds=definite", "interior")
        .success();
    memcheck("--error-exitcode=9 --show-mismatched-frees=no", "mismatch").success();
    let stopped = memcheck("--error-exitcode=9 --exit-on-first-error=yes", "overflow say_pid");
    assert_eq!(stopped.code(9).stdout, "");
    let crashed = memcheck("--error-exitcode=9", "null_write").stderr_has("signal 11 (SIGSEGV)");
    assert_eq!(crashed.status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn a_refused_address_is_an_error_even_in_a_quiet_log() {
    memcheck("-q", "wild_read")
        .stderr_has("Invalid read of size 8")
        .stderr_has("General Protection");
    memcheck("-q", "null_call").stderr_has("Jump to the invalid address");
}

#[test]
fn each_process_has_its_own_status() {
    memcheck("--error-exitcode=9", "in_fork").success().stdout_has("child exited with 9");
    memcheck("--child-silent-after-fork=yes", "in_fork").stderr_lacks("Invalid write");
}

#[test]
fn the_program_keeps_the_id_that_its_caller_knows() {
    let mut shell = isolated("sh");
    shell.args(["-c", "echo $$; exec \"$@\"", "sh", CLEARHEAP_VALGRIND]);
    let run = on_mistakes(&mut shell, "", "say_pid").success();
    let [caller, program] = Vec::from_iter(run.stdout.lines())[..] else { panic!("{run}") };
    assert_eq!(caller, program);
    assert!(run.stderr.lines().all(|line| line.starts_with(&format!("=={caller}== "))), "{run}");
}

#[test]
fn a_daemon_is_checked_after_its_parent_has_returned() {
    memcheck("-q", "in_daemon").success().stderr_has("Invalid write of size 1");
}

#[test]
fn an_unchecked_daemon_does_not_keep_the_log_open() {
    let script = "sleep 1000 >/dev/null 2>&1 & echo $!";
    let run = isolated(CLEARHEAP_VALGRIND).args(["sh", "-c", script]).run().success();
    isolated("sh").args(["-c", "kill $0", run.stdout.trim()]).run().success();
}

#[test]
fn executed_programs_are_checked_only_on_request() {
    let faults = |flags: &[&str]| {
        let mut command = isolated(CLEARHEAP_VALGRIND);
        command.args(flags).args(["sh", "-c", "\"$0\" overflow; true"]).arg(mistakes());
        command.run().success().stderr.matches("Invalid write").count()
    };
    assert_eq!(faults(&[]), 0);
    assert_eq!(faults(&["--trace-children=yes"]), 1);
    assert_eq!(faults(&["--trace-children=yes", "--trace-children-skip=*/ls,*/mistakes"]), 0);
    assert_eq!(faults(&["--trace-children=yes", "--trace-children-skip-by-arg=over*"]), 0);
}

#[test]
fn a_program_with_its_own_malloc_fails_without_a_summary() {
    let run = isolated(CLEARHEAP_VALGRIND).arg(compile("run/own_malloc.c", &["-rdynamic"])).run();
    run.code(125).stderr_has("a malloc of its own").stderr_lacks("SUMMARY");
}

#[test]
fn no_flag_is_dropped_in_silence() {
    let run = memcheck("-q --track-origins=yes --track-fds=yes --fair-sched=yes", "nothing");
    assert_eq!(run.stderr.lines().count(), 2, "{run}");
    run.success().stderr_has("uninitialised values are not checked").stderr_has("descriptors are");
    assert_eq!(memcheck("-q --undef-value-errors=no --drd:x=1", "nothing").success().stderr, "");

    for (flag, words) in [
        ("--leak-chek=full", "--leak-chek=full: unknown option"),
        ("--leak-check", "it needs \"=\""),
        ("--leak-check=all", "expected no or summary"),
        ("--num-callers=0", "from 1 to 500"),
        ("--tool=helgrind --help", "only memcheck"),
        ("--xml=yes", "needs --xml-fd"),
        ("--log-fd=99", "descriptor 99"),
        ("--log-file=/no/such/folder", "cannot create /no/such/folder"),
        ("--exit-on-first-error=yes", "needs --error-exitcode"),
    ] {
        assert_eq!(memcheck(flag, "nothing").code(1).stderr_has(words).stdout, "");
    }
}

#[test]
fn every_flag_in_valgrinds_help_is_known() {
    if !have("valgrind") {
        return;
    }
    let help = isolated("valgrind").arg("--help").run().success().stdout;
    let flags = help.lines().filter_map(|line| line.strip_prefix("    --")?.split_once('='));
    let names = Vec::from_iter(flags.map(|(name, _)| name).filter(|name| !name.contains(' ')));
    assert!(names.len() > 60, "{help}");
    for name in names {
        let mut command = isolated(CLEARHEAP_VALGRIND);
        command.args([&format!("--{name}=?"), "--version"]).run().stderr_lacks("unknown option");
    }
}

#[test]
fn later_sources_of_flags_override_earlier_ones() {
    let (home, here) = (scratch(), scratch());
    let write = |path: &Path, text: &str| {
        fs::write(path.join(".valgrindrc"), text).unwrap();
        set_mode(&path.join(".valgrindrc"), 0o644);
    };
    let run = |variable: &str, flags: &str| {
        let mut command = isolated(CLEARHEAP_VALGRIND);
        command.current_dir(&here).env("HOME", home.path()).env("VALGRIND_OPTS", variable);
        on_mistakes(&mut command, flags, "lost")
    };
    write(home.path(), "\u{feff}# strict\r\n--memcheck:leak-check=full\r\n--error-exitcode=3\r\n");
    run("", "").code(3);
    run("-q  --error-exitcode=4", "").code(4);
    write(here.path(), "--error-exitcode=5");
    run("--error-exitcode=4", "").code(5);
    run("--error-exitcode=4", "--error-exitcode=6").code(6);

    write(here.path(), "-q\n--bad\n");
    run("", "").code(1).stderr_has("./.valgrindrc:2: --bad: unknown option");
    set_mode(&here.path().join(".valgrindrc"), 0o666);
    run("", "").code(3).stderr_has(".valgrindrc is not read");
}

#[test]
fn each_process_can_have_its_own_log_and_document() {
    let folder = scratch();
    let mut command = isolated(CLEARHEAP_VALGRIND);
    let flags = "--log-file=%q{KIND}.%p --xml=yes --xml-file=xml.%n";
    on_mistakes(command.current_dir(&folder).env("KIND", "log"), flags, "in_fork").success();
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    for (name, faults) in [("xml.1", 0), ("xml.2", 1)] {
        let xml = fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(xml.matches("<kind>InvalidWrite</kind>").count(), faults, "{xml}");
        assert!(xml.starts_with("<?xml") && xml.trim_end().ends_with("</valgrindoutput>"), "{xml}");
    }
}

#[test]
fn a_socket_gets_one_document_for_all_processes() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--xml=yes --xml-socket={}", listener.local_addr().unwrap());
    assert_eq!(memcheck(&flags, "in_fork lost").success().stderr, "");
    let mut xml = String::new();
    listener.accept().unwrap().0.read_to_string(&mut xml).unwrap();
    for text in ["InvalidWrite", "<leakedbytes>4</leakedbytes>", "</valgrindoutput>"] {
        assert_eq!(xml.matches(text).count(), 1, "{text} in {xml}");
    }
}
