//! The form of the two libraries, and linking them into programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{
    Run, SHARED_LIBRARY, STATIC_LIBRARY, assert_uses_clearheap, clearheap, compile, have,
    preloaded, scratch, source,
};

/// The output of one of binutils, which come with the C compiler.
fn binutils(tool: &str, flags: &[&str], file: &str) -> String {
    Command::new(tool).args(flags).arg(file).env("LC_ALL", "C").run().success().stdout
}

fn symbols(flags: &[&str], file: &str) -> BTreeSet<String> {
    let listing = binutils("nm", &[flags, &["--portability"]].concat(), file);
    let lines = listing.lines().filter(|line| !line.ends_with(':'));
    lines.filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn the_shared_library_needs_only_libc_and_binds_at_once() {
    let dynamic = binutils("readelf", &["--dynamic"], SHARED_LIBRARY);
    let mut needed = dynamic.lines().filter(|line| line.contains("(NEEDED)"));
    assert!(
        needed.all(|line| line.contains("[libc.so.6]") || line.contains("[ld-linux")),
        "{dynamic}"
    );
    for wanted in ["[libc.so.6]", "soname: [libclearheap.so]", " NOW", " NODELETE"] {
        assert!(dynamic.contains(wanted), "no {wanted} in {dynamic}");
    }
}

#[test]
fn the_shared_library_preloads_into_c_and_cpp() {
    for name in ["link/fresh_byte.c", "link/fresh_byte.cc"] {
        assert_uses_clearheap(&mut preloaded(compile(name, &[])));
    }
}

#[test]
fn the_static_library_is_one_object_that_defines_only_the_interface() {
    assert_eq!(binutils("ar", &["t"], STATIC_LIBRARY).lines().count(), 1);
    let interface = symbols(&["--dynamic", "--defined-only"], SHARED_LIBRARY);
    let defined = symbols(&["--extern-only", "--defined-only"], STATIC_LIBRARY);
    assert!(defined.contains("malloc"));
    let others = defined.difference(&interface).filter(|name| !name.contains("clearheap"));
    assert_eq!(others.collect::<Vec<_>>(), ["pthread_atfork"]);
}

#[test]
fn the_static_library_links_into_c_and_cpp() {
    for name in ["link/fresh_byte.c", "link/fresh_byte.cc"] {
        for mode in ["-pie", "-static", "-static-pie"] {
            let program = compile(name, &[mode, "-u", "malloc", STATIC_LIBRARY]);
            assert_uses_clearheap(&mut Command::new(program));
        }
    }
}

#[test]
fn the_static_library_links_into_rust() {
    let folder = Path::new(STATIC_LIBRARY).parent().unwrap().to_str().unwrap();
    for mode in ["-Ctarget-feature=-crt-static", "-Ctarget-feature=+crt-static"] {
        let program = compile("link/fresh_byte.rs", &[mode, "-lstatic=clearheap", "-L", folder]);
        assert_uses_clearheap(&mut Command::new(program));
    }
}

/// An installation in a prefix that a careless pkg-config file would get wrong.
struct Installed(TempDir);

impl Installed {
    const PREFIX: &str = "it's #1";

    fn new() -> Self {
        let folder = scratch();
        clearheap()
            .args(["install", "--prefix", Self::PREFIX])
            .current_dir(&folder)
            .run()
            .success();
        Self(folder)
    }

    /// Builds as a makefile does: a shell parses what pkg-config prints.
    fn build(&self, compiler: &str, name: &str, package: &str) -> PathBuf {
        let mut pkg_config = Command::new("pkg-config");
        pkg_config.env("PKG_CONFIG_PATH", self.0.path().join(Self::PREFIX).join("lib/pkgconfig"));
        let flags =
            pkg_config.args(["--cflags", "--libs"]).args(package.split(' ')).run().success();
        let script = format!("{compiler} \"$0\" -x none -Wl,--as-needed {}", flags.stdout);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(source(name)).current_dir(&self.0).run().success();
        self.0.path().join("a.out")
    }
}

#[test]
fn pkg_config_links_either_library() {
    if !have("pkg-config") {
        return;
    }
    let installed = Installed::new();
    for (compiler, name) in [("cc", "link/fresh_byte.c"), ("c++", "link/fresh_byte.cc")] {
        for (mode, package, shared) in [
            ("", "clearheap", true),
            ("", "clearheap-static", false),
            ("-static", "clearheap-static", false),
            ("-static", "--static clearheap", false),
        ] {
            let program = installed.build(&format!("{compiler} {mode}"), name, package);
            assert_uses_clearheap(&mut Command::new(&program));
            let dynamic = binutils("readelf", &["--dynamic"], program.to_str().unwrap());
            assert_eq!(dynamic.contains("[libclearheap.so]"), shared, "{package}: {dynamic}");
        }
    }
}

#[test]
fn the_header_is_valid_in_c_and_cpp_and_has_this_version() {
    if !have("pkg-config") {
        return;
    }
    let installed = Installed::new();
    let version = env!("CARGO_PKG_VERSION");
    for compiler in ["cc -std=c89", "cc -std=c2x", "c++ -xc++ -std=c++98", "c++ -xc++ -std=c++17"] {
        let strict = format!("{compiler} -pedantic -Wall -Wextra -Werror");
        let program = installed.build(&strict, "link/header.c", "clearheap");
        assert_eq!(Command::new(program).run().success().stdout, format!("{version} {version}\n"));
    }
}
