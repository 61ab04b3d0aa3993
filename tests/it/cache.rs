//! `clearheap lib`, and the folder that it picks.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::support::{
    CLEARHEAP, NOBODY, Run, SHARED_LIBRARY, STATIC_LIBRARY, have_root, public_scratch, set_mode,
    skip,
};

/// A machine in miniature, with a `home` and a `tmp`.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(public_scratch());
        machine.folder("home", 0o755);
        machine.folder("tmp", 0o1777);
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn folder(&self, name: &str, mode: u32) -> PathBuf {
        fs::create_dir(self.path(name)).unwrap();
        set_mode(&self.path(name), mode);
        self.path(name)
    }

    /// The user's folder in `tmp`.
    fn last_resort(&self) -> PathBuf {
        self.path(&format!("tmp/clearheap-{}", geteuid().as_raw()))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_remove("XDG_CACHE_HOME");
        command.env("HOME", self.path("home")).env("TMPDIR", self.path("tmp"));
        command
    }

    fn lib(&self) -> Command {
        let mut command = self.command(CLEARHEAP);
        command.arg("lib");
        command
    }
}

/// Asserts that `command` prints the path of a copy of `original` in `folder`, and returns it.
#[track_caller]
fn assert_stores(command: &mut Command, original: &str, folder: &Path) -> PathBuf {
    let path = PathBuf::from(command.run().success().stdout.trim_end());
    assert!(path.starts_with(folder), "{path:?} is not in {folder:?}");
    assert!(fs::read(&path).unwrap() == fs::read(original).unwrap(), "{path:?} is not {original}");
    path
}

#[test]
fn both_libraries_go_to_the_users_cache() {
    let machine = Machine::new();
    let cache = machine.path("home/.cache/clearheap");
    assert_stores(&mut machine.lib(), SHARED_LIBRARY, &cache);
    assert_stores(machine.lib().arg("--static"), STATIC_LIBRARY, &cache);

    let chosen = machine.folder("chosen", 0o700);
    symlink(&chosen, machine.path("link")).unwrap();
    assert_stores(
        machine.lib().env("XDG_CACHE_HOME", machine.path("link")),
        SHARED_LIBRARY,
        &chosen,
    );
}

#[test]
fn a_library_is_written_once_and_again_only_if_damaged() {
    let machine = Machine::new();
    let store = || assert_stores(&mut machine.lib(), SHARED_LIBRARY, machine.0.path());
    let inode = store().metadata().unwrap().ino();
    assert_eq!(store().metadata().unwrap().ino(), inode);

    fs::write(store(), "").unwrap();
    assert_ne!(store().metadata().unwrap().ino(), inode);
}

#[test]
fn first_runs_at_the_same_moment_agree() {
    let machine = Machine::new();
    let children: Vec<_> =
        (0..8).map(|_| machine.lib().stdout(Stdio::piped()).spawn().unwrap()).collect();
    for child in children {
        let path = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(Path::new(&path).starts_with(machine.path("home")), "{path:?}");
    }
}

#[test]
fn a_home_that_will_not_do_is_passed_over() {
    let machine = Machine::new();
    let homes = [
        machine.folder("with space", 0o755),
        machine.folder("with:colon", 0o755),
        machine.folder("$LIB", 0o755),
        machine.folder("shared", 0o777),
        machine.path("absent"),
        "/proc".into(),
        "relative".into(),
    ];
    for home in &homes {
        assert_stores(machine.lib().env("HOME", home), SHARED_LIBRARY, &machine.last_resort());
    }
    assert_stores(machine.lib().env_remove("HOME"), SHARED_LIBRARY, &machine.last_resort());
    assert!(!machine.path("absent").exists());
}

#[test]
fn a_planted_link_is_passed_over() {
    let machine = Machine::new();
    let cache = machine.folder("cache", 0o1777);
    symlink(machine.folder("elsewhere", 0o755), cache.join("clearheap")).unwrap();
    assert_stores(
        machine.lib().env("XDG_CACHE_HOME", cache),
        SHARED_LIBRARY,
        &machine.path("home"),
    );
}

#[test]
fn another_users_folder_is_passed_over() {
    if !have_root() {
        return;
    }
    let machine = Machine::new();
    // As under `sudo` with HOME kept.
    chown(machine.path("home"), Some(NOBODY), None).unwrap();
    assert_stores(&mut machine.lib(), SHARED_LIBRARY, &machine.last_resort());
    assert!(!machine.path("home/.cache").exists());
}

/// A shell that sees an empty `noexec` mount at each of `folders`, and has the command at
/// `./clearheap`. The mounts are in a namespace of its own.
fn with_noexec(machine: &Machine, folders: &str, script: &str) -> Option<Command> {
    let shell = |script: &str| {
        let mount = "mount -t tmpfs -o noexec,mode=755 none";
        let script = format!("for folder in {folders}; do {mount} \"$folder\"; done; {script}");
        let mut command = machine.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", &script]);
        command.current_dir(Path::new(CLEARHEAP).parent().unwrap());
        command
    };
    let works = shell("true").output().is_ok_and(|output| output.status.success());
    (works || skip("mount namespaces")).then(|| shell(script))
}

#[test]
fn a_noexec_mount_is_passed_over() {
    let machine = Machine::new();
    let Some(mut shell) = with_noexec(&machine, r#""$HOME""#, "./clearheap lib") else { return };
    assert_stores(&mut shell, SHARED_LIBRARY, &machine.path("tmp"));
}

#[test]
fn with_no_usable_folder_the_program_is_not_started() {
    let script = "HOME=/no/home TMPDIR= ./clearheap run echo started";
    let Some(mut shell) = with_noexec(&Machine::new(), "/var/tmp /tmp", script) else { return };
    let finished = shell.run().code(125).stderr_has("no folder can hold libclearheap.so");
    let finished = finished.stderr_has("/no/home/.cache/clearheap: No such file");
    assert_eq!(finished.stderr_has("/var/tmp/clearheap-0: code may not run").stdout, "");
}
