//! Tells the command's build script where this crate lies, so that it can build the libraries.

fn main() {
    println!("cargo::metadata=folder={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
