//! Programs that `clearheap run` cannot start, or that would not run on clearheap.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{XattrFlags, setxattr};
use rustix::thread::set_no_new_privs;
use tempfile::TempDir;

use crate::support::{
    CLEARHEAP, NOBODY, Run, assert_uses_clearheap, clearheap_run, compile, executable, have_root,
    public_scratch, scratch, set_mode,
};

/// Asserts that the program is not started, and that one line gives `reason`.
#[track_caller]
fn assert_refused(command: &mut Command, status: i32, reason: &str) {
    let finished = command.run().code(status).stderr_has(reason);
    assert!(finished.stdout.is_empty() && finished.stderr.lines().count() == 1, "{finished}");
}

/// A copy in `folder` of `fresh_byte`, after `edit` has changed its bytes.
fn copy_program(folder: &Path, edit: impl FnOnce(&mut Vec<u8>)) -> PathBuf {
    let mut bytes = fs::read(compile("link/fresh_byte.c", &[])).unwrap();
    edit(&mut bytes);
    executable(folder, "program", bytes)
}

/// `clearheap run program` as a user who is not root.
fn run_as_nobody(folder: &TempDir, program: &Path) -> Command {
    let mut command =
        Command::new(executable(folder.path(), "clearheap", fs::read(CLEARHEAP).unwrap()));
    let cache = folder.path().join("cache");
    fs::create_dir(&cache).unwrap();
    chown(&cache, Some(NOBODY), None).unwrap();
    command.arg("run").arg(program).env("XDG_CACHE_HOME", cache).uid(NOBODY).gid(NOBODY);
    command
}

#[test]
fn a_missing_program_is_127() {
    assert_refused(&mut clearheap_run("no-such-program"), 127, r#""no-such-program": not found"#);
    assert_refused(&mut clearheap_run("./no/such"), 127, r#""./no/such": no such file"#);
    assert_refused(&mut clearheap_run(""), 127, r#""": not found"#);

    let folder = scratch();
    executable(folder.path(), "just-built", "#!/bin/sh\n");
    assert_refused(clearheap_run("just-built").current_dir(&folder), 127, r#"is "./just-built""#);
}

#[test]
fn a_file_that_cannot_be_executed_is_126() {
    let folder = scratch();
    let plain = folder.path().join("plain");
    fs::write(&plain, "echo started").unwrap();
    assert_refused(&mut clearheap_run(&plain), 126, "no permission to execute it");
    assert_refused(clearheap_run("plain").env("PATH", folder.path()), 126, "no permission");
    assert_refused(&mut clearheap_run(folder.path()), 126, "not a regular file");

    let data = executable(folder.path(), "data", b"MZ\0\0");
    assert_refused(&mut clearheap_run(data), 126, "neither an ELF file nor a script");
    let truncated = copy_program(folder.path(), |bytes| bytes.truncate(100));
    assert_refused(&mut clearheap_run(truncated), 126, "damaged file");
}

#[test]
fn static_programs_are_refused() {
    for flags in [["-static"], ["-static-pie"]] {
        assert_refused(
            &mut clearheap_run(compile("link/fresh_byte.c", &flags)),
            125,
            "statically linked",
        );
    }
}

#[test]
fn programs_for_another_system_are_refused() {
    let folder = scratch();
    let (class, machine) = (4, 18);
    let narrow = copy_program(folder.path(), |bytes| bytes[class] = object::elf::ELFCLASS32.0);
    assert_refused(&mut clearheap_run(narrow), 125, "32-bit");
    let riscv = copy_program(folder.path(), |bytes| bytes[machine] = 243);
    assert_refused(&mut clearheap_run(riscv), 125, "built for Riscv64");

    let musl = compile("link/fresh_byte.c", &["-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1"]);
    assert_refused(&mut clearheap_run(musl), 125, "built for musl");
    let orphan = compile("link/fresh_byte.c", &["-Wl,--dynamic-linker=/no/ld.so"]);
    assert_refused(&mut clearheap_run(orphan), 127, r#"its loader, "/no/ld.so", is missing"#);
}

#[test]
fn the_loader_itself_is_not_taken_for_a_static_program() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|word| word.contains("/ld-linux")).unwrap();
    let mut command = clearheap_run(loader);
    command.args(["/bin/cat", "/proc/self/maps"]).run().success().stdout_has("libclearheap.so");
}

#[test]
fn a_script_is_judged_by_its_interpreter() {
    let folder = scratch();
    let fixed = compile("link/fresh_byte.c", &["-static"]);
    executable(folder.path(), "fixed", fs::read(fixed).unwrap());
    executable(folder.path(), "inner", "#!./fixed");
    for (line, status, reason) in [
        ("#!./fixed", 125, r#""./fixed", the interpreter of "./script": it is statically"#),
        ("#!./inner", 125, r#""./fixed", the interpreter of "./inner": it is statically"#),
        ("#!/usr/bin/env fixed", 125, "statically linked"),
        ("#!/usr/bin/env -S A=1 inner -x", 125, "statically linked"),
        ("#!/usr/bin/env -S -i /bin/sh", 125, "drops LD_PRELOAD"),
        ("#!/usr/bin/env absent", 127, r#""absent", the interpreter of "./script": not found"#),
        ("#!/bin/sh\r", 127, r#""/bin/sh\r", the interpreter of "./script": no such file"#),
        ("#!./script", 126, "form a loop"),
    ] {
        executable(folder.path(), "script", format!("{line}\necho started\n"));
        let mut command = clearheap_run("./script");
        assert_refused(command.current_dir(&folder).env("PATH", folder.path()), status, reason);
    }
}

#[test]
fn a_script_that_cannot_be_followed_runs_with_a_warning() {
    let folder = scratch();
    let script = executable(folder.path(), "script", "#!/usr/bin/env -S sh -c 'echo started'\n");
    clearheap_run(script).run().success().stdout_has("started").stderr_has("warning: cannot tell");
}

#[test]
fn a_program_with_its_own_malloc_runs_with_a_warning() {
    for flags in [["-pie"], ["-no-pie"]] {
        let program = compile("run/own_malloc.c", &flags);
        let finished = clearheap_run(program).run().code(7).stderr_has("defines its own malloc");
        assert_eq!(finished.stderr.lines().count(), 1, "{finished}");
    }
}

#[test]
fn a_sanitizer_is_named() {
    let mut checked = clearheap_run(compile("link/fresh_byte.c", &["-fsanitize=address"]));
    assert_refused(&mut checked, 125, "AddressSanitizer insists on its own");
    for (flag, name) in [("-fsanitize=thread", "Thread"), ("-fsanitize=leak", "Leak")] {
        let finished = clearheap_run(compile("link/fresh_byte.c", &[flag])).run();
        finished.stderr_has(&format!("has {name}Sanitizer"));
    }
    assert_uses_clearheap(&mut clearheap_run(compile(
        "link/fresh_byte.c",
        &["-fsanitize=undefined"],
    )));
}

#[test]
fn setuid_and_setgid_are_refused_when_they_change_an_id() {
    if !have_root() {
        return;
    }
    let folder = scratch();
    let program = copy_program(folder.path(), |_| ());
    set_mode(&program, 0o6755);
    assert_uses_clearheap(&mut clearheap_run(&program));

    chown(&program, Some(NOBODY), Some(NOBODY)).unwrap();
    for (mode, reason) in [(0o4755, "it is setuid"), (0o2755, "it is setgid")] {
        set_mode(&program, mode);
        assert_refused(&mut clearheap_run(&program), 125, reason);
        // This flag, which containers often set, makes the kernel ignore both bits.
        let mut confined = clearheap_run(&program);
        // SAFETY: the closure makes one system call.
        unsafe { confined.pre_exec(|| Ok(set_no_new_privs(true)?)) };
        assert_uses_clearheap(&mut confined);
    }
}

#[test]
fn file_capabilities_are_refused_except_to_root() {
    if !have_root() {
        return;
    }
    let folder = public_scratch();
    let program = copy_program(folder.path(), |_| ());
    // Revision 2 and effective, then CAP_NET_BIND_SERVICE as the one permitted capability.
    let capabilities = [0x0200_0001_u32, 1 << 10, 0, 0, 0].map(u32::to_le_bytes);
    setxattr(&program, "security.capability", capabilities.as_flattened(), XattrFlags::empty())
        .unwrap();

    assert_refused(&mut run_as_nobody(&folder, &program), 125, "it has file capabilities");
    assert_uses_clearheap(&mut clearheap_run(&program));
}

#[test]
fn an_unreadable_program_runs_with_a_warning() {
    if !have_root() {
        return;
    }
    let folder = public_scratch();
    let program = copy_program(folder.path(), |_| ());
    set_mode(&program, 0o711);
    assert_uses_clearheap(&mut run_as_nobody(&folder, &program)).stderr_has("it cannot be read");
}
