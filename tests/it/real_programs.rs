//! Real programs give the same results under `clearheap run` as without it.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Run, clearheap_run, compile, have, scratch, source};

/// Runs `script` in a shell, with `$0` as given, in an empty folder: once plainly and once on
/// clearheap. Asserts that all output agrees, and that it contains `expected`.
#[track_caller]
fn assert_same(tool: &str, script: &str, argument: &Path, expected: &str) {
    if !have(tool) {
        return;
    }
    let folder = scratch();
    let [plain, ours] = [Command::new("sh"), clearheap_run("sh")].map(|mut shell| {
        // The same path both times, for tools that write it into their results.
        let work = folder.path().join("work");
        fs::create_dir(&work).unwrap();
        let finished = shell.args(["-ec", script]).arg(argument).current_dir(&work).run();
        fs::remove_dir_all(work).unwrap();
        finished.success().stdout_has(expected)
    });
    assert_eq!((ours.stdout, ours.stderr), (plain.stdout, plain.stderr));
}

#[test]
fn python() {
    assert_same(
        "python3",
        r#"PYTHONMALLOC=malloc python3 "$0""#,
        &source("real/work.py"),
        "child: 0",
    );
}

#[test]
fn perl() {
    assert_same("perl", r#"perl "$0""#, &source("real/work.pl"), " 42=");
}

#[test]
fn sqlite() {
    assert_same("sqlite3", r#"sqlite3 -bail <"$0""#, &source("real/work.sql"), "\nok\n");
}

#[test]
fn node() {
    assert_same("node", r#"node "$0""#, &source("real/work.js"), "200 buffers");
}

#[test]
fn git() {
    let script = r#"
        unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
        export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'
        git init --quiet --initial-branch main
        git config user.name test
        git config user.email ''
        cp -R "$0" .
        for step in 3 5 7; do
            seq 1 $step 100000 >numbers
            git add --all
            git commit --quiet --message "Count in steps of $step"
        done
        git -c pack.threads=4 gc --quiet --aggressive
        git fsck --strict
        git log --stat"#;
    assert_same("git", script, &source("real"), "Count in steps of 3");
}

#[test]
fn cpp_compiler() {
    let script = r#"g++ -O2 "$0" -o program; ./program; cksum program"#;
    assert_same("g++", script, &source("real/work.cc"), " program\n");
}

#[test]
fn gdb() {
    let script = r#"gdb -nx -batch -ex 'info scope multiples' -ex 'ptype/o multiples::table' \
        -ex 'disassemble/s main' -ex 'info types ^std::vector' "$0""#;
    assert_same("gdb", script, &compile("real/work.cc", &["-g"]), "End of assembler dump");
}

#[test]
fn cargo() {
    let script = r#"
        printf '[package]\nname = "tiny"\nedition = "2024"\n[workspace]\n' >Cargo.toml
        mkdir src
        echo 'fn main() { println!("{:?}", Vec::from_iter(1..4)); }' >src/main.rs
        cargo build --quiet --offline --release --target-dir target
        target/release/tiny
        cksum target/release/tiny"#;
    assert_same("cargo", script, Path::new("sh"), "[1, 2, 3]\n");
}
