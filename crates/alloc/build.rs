//! Tells the command's build script where this crate lies, so that it can build the libraries,
//! and sets `hosted` on the targets that have more than the buffer heap.

use std::env;

fn main() {
    println!("cargo::metadata=folder={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");

    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    println!("cargo::rustc-check-cfg=cfg(hosted)");
    if target("OS") == "linux"
        && target("POINTER_WIDTH") == "64"
        && matches!(target("ARCH").as_str(), "x86_64" | "aarch64")
    {
        println!("cargo::rustc-cfg=hosted");
    }
}
