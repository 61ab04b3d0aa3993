//! What `clearheap check` tells a person, and how it exits.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use super::{build, check, marked, mistakes};
use crate::support::{Run, clearheap, compile, say_skipped, scratch};

#[test]
fn a_clean_program_keeps_its_output_and_status_and_is_told_what_was_checked() {
    let run = check("", "nothing exit_7").code(7).stderr_has("no faults and no leaks");
    let run =
        run.stderr_has("every read and write").stderr_has("not checked: uninitialised values");
    assert_eq!(run.stdout, "fine\n");
    assert_eq!(check("-q", "nothing interior").success().stderr, "");
}

#[test]
fn the_two_classic_mistakes_are_told_with_their_source_lines() {
    for optimisation in ["-O0", "-O2"] {
        let mut command = clearheap();
        command.arg("check").arg(build("verdict/mistakes.cpp", optimisation));
        let run = command.args(["stale_read", "lost"]).run().code(23);
        let mut expected = vec![
            "use-after-free: read of 4 bytes, at the start of a freed block of 4 bytes".to_owned(),
        ];
        for comment in ["read", "freed", "allocated", "lost"] {
            if comment == "lost" {
                expected.push("4 bytes definitely lost in 1 block".into());
            }
            let (number, text) = marked(comment);
            expected.extend([format!("mistakes.cpp:{number})"), format!("{number} | {text}")]);
        }
        expected.iter().fold(run.stderr.as_str(), |rest, text| {
            rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in its turn in {run}")).1
        });
    }
}

#[test]
fn each_fault_has_its_name_and_its_sentence() {
    let sentences = [
        ("overflow", "heap-overflow: write of 1 byte, just past the end of a block of 10 bytes"),
        ("underflow", "heap-underflow: read of 1 byte, 2 bytes before a block of 10 bytes"),
        ("long_string", "write of 4 bytes by strcpy, running 1 byte past the end of a block of 3"),
        ("short_buffer", "read of 12 bytes by the system call write, running 2 bytes past the end"),
        ("double_free", "double-free: free of a block of 24 bytes that is already freed"),
        ("inner_free", "invalid-free: free of an address 8 bytes into a block of 24 bytes"),
        ("stack_free", "invalid-free: free of an address on the stack"),
        ("mismatch", "mismatched-free: delete of a block of 12 bytes that came from new[]"),
        ("in_thread", "freed by free in thread 2"),
    ];
    let run = check("", &sentences.map(|(case, _)| case).join(" ")).code(23).stderr_has("9 faults");
    sentences.iter().fold(run, |run, (_, sentence)| run.stderr_has(sentence));
}

#[test]
fn a_repeated_fault_is_told_once_with_its_count() {
    let run = check("", "stale_writes").code(23).stderr_has(", 3 times");
    assert_eq!(run.stderr.matches("8 bytes into a freed block of 32 bytes").count(), 1, "{run}");
}

#[test]
fn one_call_of_a_library_is_one_fault_unless_each_access_is_asked_for() {
    let told = |flags| {
        let report = check(flags, "closed_file").code(23).stderr;
        report.matches("use-after-free: read").count()
    };
    assert_eq!(told(""), 2);
    assert!(told("--full") > 2 && told("--gen-suppressions") == told("--full"));
}

#[test]
fn a_recursion_leaves_room_for_its_caller() {
    let run = check("", "lost_deep").code(23).stderr_has("… 29 frames more of this recursion");
    run.stderr_has("in lost_deep()");
    check("--full", "lost_deep").stderr_lacks("recursion");
}

#[test]
fn without_debug_information_the_programs_own_frames_still_stand_out() {
    let checked = |name, flags: &[&str], case| {
        let run = clearheap().arg("check").arg(compile(name, flags)).arg(case).run();
        run.code(23).stderr_has("no lines:    build with -g")
    };
    checked("verdict/mistakes.cpp", &["-w", "-std=c++17", "-pthread"], "lost_map")
        .stderr_has(" frames in libraries\n    in std::map<")
        .stderr_has("in lost_map()");
    checked("verdict/allocator.rs", &["-Awarnings"], "")
        .stderr_has("in allocator::main")
        .stderr_lacks("lang_start");
    check("", "lost").stderr_lacks("no lines");
}

#[test]
fn the_program_goes_on_after_a_fault_unless_it_is_told_to_stop() {
    check("", "overflow nothing").code(23).stdout_has("fine");
    let stopped = check("--stop", "overflow say_pid").code(23).stderr_has("at its first fault");
    assert_eq!(stopped.stdout, "");
}

#[test]
fn only_the_chosen_kinds_of_leak_fail() {
    check("", "lost_chain").code(23).stderr_has("1 block, holding 5 bytes more in 1 block");
    check("", "interior").success().stderr_has("leak: 30 bytes possibly lost");
    check("--fail-on possible", "interior").code(23);
    check("", "reachable").success().stderr_has("7 bytes still reachable").stderr_lacks("malloc");
    check("--show-leaks all", "reachable").success().stderr_has("allocated by malloc");
    check("--fail-on none", "lost").success().stderr_has("4 bytes definitely lost");
    check("--no-leaks", "lost").success().stderr_has("not checked: leaks");
    check("--fail-on lost", "lost").code(2).stderr_has("a list of definite");
}

#[test]
fn a_lighter_check_says_what_it_leaves_out() {
    check("--leaks-only", "stale_read").success().stderr_has("not checked: reads and writes");
    check("--leaks-only", "lost").code(23);
    let late = check("--no-translate", "overflow").code(23).stderr_has("not checked: reads,");
    late.stderr_has("an earlier write just past the end");
}

#[test]
fn a_crash_is_told_with_its_stack_and_passed_on() {
    let run = check("", "null_write").stderr_has("crash: SIGSEGV, from a write at 0x0");
    let run = run.stderr_has("in null_write()").stderr_lacks("no leaks");
    assert_eq!(run.status.signal(), Some(libc::SIGSEGV), "{run}");
    check("", "smashed_stack").stderr_has("0x4141414141414141 (an overwritten return address?)");
    check("", "endless_recursion").stderr_has("(a stack overflow?)");
    let wiped = check("", "lost wiped_stack").code(23).stderr_has("4 bytes definitely lost");
    wiped.stderr_lacks("stack overflow");
}

#[test]
fn a_fault_in_any_descendant_counts() {
    check("", "in_fork").code(23).stderr_has("[mistakes, process ").stdout_has("exited with 0");
    check("", "in_daemon").code(23);
    let script = ["sh", "-c", "\"$0\" overflow; \"$0\" overflow; true"];
    let run = clearheap().arg("check").args(script).arg(mistakes()).run().code(23);
    run.stderr_has("at the same place as in process");
    clearheap().args(["check", "--no-children"]).args(script).arg(mistakes()).run().success();
}

#[test]
fn a_program_that_was_not_checked_to_its_end_is_never_called_clean() {
    let killed = check("", "killed").stderr_has("no verdict").stderr_lacks("no faults");
    assert_eq!(killed.status.signal(), Some(libc::SIGKILL));

    let mut escaped = clearheap();
    escaped.args(["check", "--no-children", "env"]).arg(mistakes()).arg("lost");
    escaped.run().code(125).stderr_has("no verdict").stderr_lacks("no faults");

    let mut script = clearheap();
    script.args(["check", "sh", "-c", "\"$0\" killed; true"]).arg(mistakes());
    script.run().success().stderr_has("not every process").stderr_has("gap:         mistakes (");

    let own = clearheap().arg("check").arg(compile("run/own_malloc.c", &["-rdynamic"])).run();
    own.code(125).stderr_has("a malloc of its own").stderr_lacks("no faults");
}

#[test]
fn a_rust_program_is_checked_only_if_its_allocator_calls_malloc() {
    let checked = |flags: &[&str]| {
        let program = compile("verdict/allocator.rs", &[&["-Awarnings", "-g"], flags].concat());
        clearheap().arg("check").arg(program).run()
    };
    checked(&[])
        .code(23)
        .stderr_has("definitely lost")
        .stderr_lacks("global_allocator")
        .stderr_lacks("possibly");
    checked(&["--cfg=own"]).code(125).stderr_has("#[global_allocator] does not call malloc");
}

#[test]
fn a_program_has_the_same_addresses_in_every_run() {
    let may_fix = Command::new("setarch").args(["-R", "true"]).run().status.success();
    if may_fix || say_skipped("a sandbox that allows fixed addresses") {
        let addresses = || check("", "say_addresses").success().stdout;
        assert_eq!(addresses(), addresses());
    }
}

#[test]
fn a_running_program_reports_its_leaks_on_demand() {
    let mut command = clearheap();
    command.arg("check").arg(mistakes()).args("lost say_pid await_line nothing".split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let mut said = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut report = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);

    let pid = said.next().unwrap();
    clearheap().args(["check", "--scan", &pid]).run().success();
    let totals = report.find(|line| line.contains("scanned process")).unwrap();
    assert!(totals.contains(&format!("{pid}: 4 bytes definitely lost in 1 block")), "{totals}");

    // The signal would have killed this one.
    let stranger = clearheap().args(["check", "--scan", &server.id().to_string()]).run();
    stranger.code(125).stderr_has("not a program that `clearheap check` runs");

    server.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(said.next().unwrap(), "fine");
    assert_eq!(server.wait().unwrap().code(), Some(23));
}

#[test]
fn the_report_can_go_to_a_file_and_a_bad_name_costs_no_run() {
    let folder = scratch();
    let mut command = clearheap();
    command.current_dir(&folder).args(["check", "-o", "report"]).arg(mistakes()).arg("lost");
    assert_eq!(command.run().code(23).stderr, "");
    let report = fs::read_to_string(folder.path().join("report")).unwrap();
    assert!(report.contains("4 bytes definitely lost") && !report.contains('\x1b'), "{report}");

    let refused = check("--json=/no/such/folder", "nothing").code(125);
    assert_eq!(refused.stderr_has("cannot write /no/such/folder").stdout, "");
    check("--json=/dev/full", "nothing").code(125).stderr_has("No space left");
}
