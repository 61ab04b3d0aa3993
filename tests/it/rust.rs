//! The crate `clearheap-alloc`, as a dependency of other people's programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Run, assert_uses_clearheap, compile, preloaded, scratch, source};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The folder with `rust/global.rs` as a program and as a plugin.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("global");
    let (program, alloc) = (source("rust/global.rs"), Path::new(ROOT).join("crates/alloc"));
    let manifest = format!(
        "package = {{ name = 'global', edition = '2024' }}
        lib = {{ name = 'plugin', path = {program:?}, crate-type = ['cdylib'] }}
        bin = [{{ name = 'program', path = {program:?} }}]
        dependencies.clearheap-alloc.path = {alloc:?}
        profile.dev.debug = false
        [workspace]"
    );
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(ROOT).join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--target-dir", "."]).current_dir(&folder).run().success();
    folder.join("debug")
});

#[test]
fn the_global_allocator_works_beside_glibcs_malloc() {
    Command::new(BUILT.join("program")).run().success();
}

#[test]
fn the_global_allocator_works_beside_a_preloaded_clearheap() {
    preloaded(BUILT.join("program")).run().success();
}

#[test]
fn the_global_allocator_reads_the_settings() {
    assert_uses_clearheap(&mut Command::new(BUILT.join("program")));
}

#[test]
fn the_global_allocator_works_in_a_plugin_that_comes_and_goes() {
    let host = compile("rust/host.c", &["-pthread", "-ldl"]);
    Command::new(host).arg(BUILT.join("libplugin.so")).run().success();
}

/// The crate is built as for a target with no operating system: without `hosted`, and with no
/// dependency.
#[test]
fn the_buffer_heap_needs_only_core() {
    let folder = scratch();
    let run = |program: &str, flags: &str, file: &Path| {
        Command::new(program).args(flags.split(' ')).arg(file).current_dir(&folder).run().success()
    };
    let rustc =
        |flags, file| run("rustc", &format!("--edition=2024 -O -Cpanic=abort {flags}"), file);
    let (library, program) =
        (Path::new(ROOT).join("crates/alloc/src/lib.rs"), source("rust/bare.rs"));
    rustc("--crate-type=lib --crate-name=clearheap_alloc -Dwarnings", &library);
    rustc("--crate-type=staticlib --emit=obj,link -Clto -L. --extern=clearheap_alloc", &program);

    let needed = run("nm", "--undefined-only --portability", Path::new("bare.o")).stdout;
    // `core` needs these on every target.
    let names = ["memcpy", "memmove", "memset", "memcmp", "bcmp", "_GLOBAL_OFFSET_TABLE_"];
    assert!(needed.lines().all(|line| names.iter().any(|name| line.starts_with(name))), "{needed}");
    run("cc", "-o bare", Path::new("bare.o"));
    Command::new(folder.path().join("bare")).run().code(8);
}
