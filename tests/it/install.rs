//! `clearheap install`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::{CLEARHEAP, Finished, Run, SHARED_LIBRARY, clearheap, have, scratch};

fn install(prefix: &Path) -> Finished {
    clearheap().args(["install", "--prefix"]).arg(prefix).run()
}

#[test]
fn every_file_is_listed_and_readable_whatever_the_umask() {
    let folder = scratch();
    let mut shell = Command::new("sh");
    shell.args(["-c", "umask 077; \"$0\" install --prefix new/prefix", CLEARHEAP]);
    let listed = shell.current_dir(&folder).run().success().stdout;

    let prefix = folder.path().canonicalize().unwrap().join("new/prefix");
    for file in [
        "include/clearheap.h",
        "lib/libclearheap.so",
        "lib/libclearheap.a",
        "lib/pkgconfig/clearheap.pc",
        "lib/pkgconfig/clearheap-static.pc",
        "share/man/man1/clearheap.1",
        "share/man/man1/clearheap-run.1",
        "share/man/man1/clearheap-valgrind.1",
        "share/bash-completion/completions/clearheap",
        "share/fish/vendor_completions.d/clearheap.fish",
        "share/zsh/site-functions/_clearheap",
    ] {
        let path = prefix.join(file);
        assert!(listed.lines().any(|line| Path::new(line) == path), "no {file} in {listed}");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o644, "{file}");
        assert_eq!(path.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o755, "{file}");
    }
}

#[test]
fn a_link_named_valgrind_lies_off_the_usual_path() {
    let prefix = scratch();
    for _again in 0..2 {
        install(prefix.path()).success().stdout_has("libexec/clearheap/valgrind\n");
    }
    assert!(!prefix.path().join("bin/valgrind").exists());
    let mut link = Command::new(prefix.path().join("libexec/clearheap/valgrind"));
    link.arg("--version").run().success().stdout_has("clearheap-valgrind");
}

#[test]
fn destdir_moves_the_files_and_not_the_paths_in_them() {
    let (stage, prefix) = (scratch(), scratch());
    let mut command = clearheap();
    command.args(["install", "--libdir", "lib64", "--prefix"]).arg(prefix.path());
    command.env("DESTDIR", stage.path()).run().success();

    assert_eq!(prefix.path().read_dir().unwrap().count(), 0);
    let staged = stage.path().join(prefix.path().strip_prefix("/").unwrap());
    let text = fs::read_to_string(staged.join("lib64/pkgconfig/clearheap.pc")).unwrap();
    let name = |folder: &Path| folder.file_name().unwrap().to_str().unwrap().to_owned();
    assert!(text.contains(&format!("{}/lib64\n", name(prefix.path()))), "{text}");
    assert!(!text.contains(&name(stage.path())), "{text}");
}

#[test]
fn a_library_in_use_is_replaced_and_not_rewritten() {
    let prefix = scratch();
    let library = prefix.path().join("lib/libclearheap.so");
    install(prefix.path()).success();
    fs::write(&library, "an older version").unwrap();
    let in_use = File::open(&library).unwrap();

    install(prefix.path()).success();
    assert_eq!(std::io::read_to_string(in_use).unwrap(), "an older version");
    assert!(fs::read(library).unwrap() == fs::read(SHARED_LIBRARY).unwrap());
}

#[test]
fn a_bad_prefix_is_named() {
    let folder = scratch();
    install(&folder.path().join("a,b")).code(2).stderr_has("cannot name a path with ','");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    fs::write(folder.path().join("file"), "").unwrap();
    install(&folder.path().join("file"))
        .code(125)
        .stderr_has("file/include/clearheap.h: Not a dir");
}

#[test]
fn bash_completes_flags_and_their_values() {
    if !have("bash") {
        return;
    }
    let prefix = scratch();
    install(prefix.path()).success();
    let complete = |previous: &str, word: &str| {
        let script = r#"source share/bash-completion/completions/clearheap
            COMP_WORDS=(clearheap run "$@") COMP_CWORD=3
            _clearheap clearheap "$2" "$1"; echo "${COMPREPLY[@]}""#;
        let mut bash = Command::new("bash");
        bash.current_dir(&prefix).args(["-c", script, "bash", previous, word]).run().stdout
    };
    assert_eq!(complete("--stats", "--top"), "--top-pad\n");
    assert_eq!(complete("--fit", "w"), "worst\n");
}

#[test]
fn man_shows_the_pages_without_complaint() {
    if !have("man") {
        return;
    }
    let prefix = scratch();
    install(prefix.path()).success();
    for (page, text) in [
        ("clearheap", "clearheap-run(1)"),
        ("clearheap-valgrind", "--leak-check"),
        ("clearheap-run", "--tcache-count"),
    ] {
        let mut man = Command::new("man");
        man.args(["--warnings", "-M"]).arg(prefix.path().join("share/man")).arg(page);
        assert_eq!(man.env("LC_ALL", "C").run().success().stdout_has(text).stderr, "");
    }
}
