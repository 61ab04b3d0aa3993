//! The checker inside a program. Each case of `tests/programs/checker` prints what should be found
//! in it, and on which line; nothing else may be.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Finished, Run, clearheap, compile, have, scratch};

/// How often each kind is found on each line. A crash is its signal, on line 0.
type Findings = BTreeMap<(String, u64), u64>;

fn build(name: &str, flags: &[&str]) -> PathBuf {
    let usual = ["-g", "-O2", "-w", "-fno-builtin", "-U_FORTIFY_SOURCE"];
    compile(&format!("checker/{name}"), &[&usual, flags].concat())
}

fn cases_of(program: &Path) -> Vec<String> {
    let cases = Command::new(program).run().success().stdout;
    assert!(!cases.is_empty());
    cases.lines().map(str::to_owned).collect()
}

/// Runs `clearheap check`, with the arguments that `finish` adds.
fn check(finish: impl FnOnce(&mut Command) -> &mut Command) -> (Finished, Value) {
    let folder = scratch();
    let json = folder.path().join("verdict.json");
    let mut command = clearheap();
    command.arg("check").arg(format!("--json={}", json.display())).current_dir(&folder);
    let finished = finish(&mut command).run();
    let text = fs::read(json).unwrap_or_else(|_| panic!("no verdict from {finished}"));
    (finished, serde_json::from_slice(&text).unwrap())
}

fn items(array: &Value) -> &[Value] {
    array.as_array().expect("an array")
}

fn assert_as_expected(file: &str, (finished, verdict): &(Finished, Value)) {
    let mut expected = Findings::new();
    for line in finished.stdout.lines() {
        let ["expect", kind, line, count] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("the program has failed: {finished}")
        };
        *expected.entry((kind.into(), line.parse().unwrap())).or_default() +=
            count.parse::<u64>().unwrap();
    }

    let mut found = Findings::new();
    for finding in items(&verdict["errors"]).iter().chain(items(&verdict["leaks"])) {
        let kind = finding["kind"].as_str().unwrap().to_owned();
        let is_late = finding["noticed_late"] == true;
        let own_block = is_late || file == "writes.c";
        let stack =
            if own_block { &finding["block"]["allocated"]["stack"] } else { &finding["stack"] };
        let frames = items(stack)
            .iter()
            .filter(|frame| frame["file"].as_str().is_some_and(|it| it.ends_with(file)));
        let mut lines = frames.filter_map(|frame| frame["line"].as_u64());
        let line = lines.find(|&line| expected.contains_key(&(kind.clone(), line))).unwrap_or(0);
        *found.entry((kind, line)).or_default() +=
            finding["count"].as_u64().or(finding["blocks"].as_u64()).unwrap();
    }
    for crash in
        items(&verdict["processes"]).iter().map(|it| &it["crash"]).filter(|it| !it.is_null())
    {
        assert!(
            crash["signal"] != "SIGSEGV" || crash["stack"].to_string().contains(file),
            "the stack is not the program's: {finished}"
        );
        *found.entry((crash["signal"].as_str().unwrap().into(), 0)).or_default() += 1;
    }
    assert_eq!(found, expected, "{finished}");
}

fn run_cases(file: &str, build_flags: &[&str], flags: &[&str]) {
    let program = build(file, build_flags);
    let plugins =
        ["-DNUMBER=1", "-DNUMBER=2"].map(|number| build("plugin.c", &["-shared", "-fPIC", number]));
    for case in cases_of(&program) {
        let run = check(|command| {
            command.envs(["FIRST_PLUGIN", "SECOND_PLUGIN"].into_iter().zip(&plugins));
            command.args(flags).arg(&program).arg(case)
        });
        assert_as_expected(file, &run);
        assert!(!build_flags.is_empty() || items(&run.1["gaps"]).is_empty(), "{}", run.0);
    }
}

#[test]
fn frees_leaks_and_crashes() {
    run_cases("heap.c", &[], &[]);
}

#[test]
fn frees_leaks_and_crashes_with_leaks_only() {
    run_cases("heap.c", &[], &["--leaks-only"]);
}

#[test]
fn writes_are_found_with_and_without_translation() {
    run_cases("writes.c", &[], &[]);
    run_cases("writes.c", &[], &["--no-translate"]);
}

#[test]
fn an_address_space_limit_leads_to_the_fallback() {
    let program = build("writes.c", &[]);
    let script = r#"ulimit -v 2000000 && exec "$0" freed_blocks"#;
    let run = check(|command| command.args(["sh", "-c", script]).arg(&program));
    assert_as_expected("writes.c", &run);
    assert_eq!(run.1["errors"][0]["noticed_late"], true);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn checking_follows_every_change_of_control() {
    run_cases("control.c", &[], &[]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn operators_and_exceptions() {
    run_cases("operators.cpp", &[], &[]);
}

#[test]
fn a_linked_in_runtime_is_no_mismatch() {
    let plugin =
        build("maker.cpp", &["-shared", "-fPIC", "-static-libstdc++", "-Wl,--exclude-libs,ALL"]);
    run_cases("operators.cpp", &["-DPRIVATE_RUNTIME", plugin.to_str().unwrap()], &[]);
}

#[test]
fn a_program_keeps_its_own_operators() {
    run_cases("operators.cpp", &["-DOWN_OPERATORS"], &[]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn no_miss_and_no_false_alarm_at_any_width_offset_or_size() {
    run_cases("sweep.c", &[], &[]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn translated_instructions_do_what_native_ones_do() {
    let program = build("sequences.c", &[]);
    for case in cases_of(&program) {
        let native = Command::new(&program).arg(&case).run().success().stdout;
        let (translated, verdict) = check(|command| command.arg(&program).arg(&case));
        assert!(native.lines().count() >= 1000 && translated.success().stdout == native, "{case}");
        assert_eq!(verdict["processes"][0]["level"], "accesses");
        assert_eq!(items(&verdict["gaps"]).len(), 0);
    }
}

#[test]
fn a_real_jit_stays_checked_and_raises_no_alarm() {
    if cfg!(target_arch = "x86_64") && have("node") {
        let script =
            "let sum = 0; for (let i = 0; i < 3e6; i++) sum += [i, 1].length; console.log(sum)";
        let (finished, verdict) =
            check(|command| command.args(["--no-leaks", "node", "-e", script]));
        assert_eq!(finished.success().stdout, "6000000\n");
        assert_eq!(items(&verdict["gaps"]).len(), 0);
    }
}
