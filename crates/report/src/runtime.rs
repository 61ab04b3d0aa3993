//! Tells a program's own code from that of the C, C++ and Rust runtimes, which allocate for it.

/// The name of the library that loads the others.
pub const LOADER: &str = "the loader";

/// How their files' names start, and their own.
const LIBRARIES: [(&str, &str); 7] = [
    ("libc.so", "libc"),
    ("ld-linux", LOADER),
    ("libstdc++.so", "libstdc++"),
    ("libc++.so", "libc++"),
    ("libc++abi.so", "libc++"),
    ("libgcc_s.so", "libgcc"),
    ("libstd-", "libstd"),
];

/// Where the sources of standard libraries lie, whose code is compiled into the program.
const SOURCES: [&str; 4] = ["/include/c++/", "/rustc/", "/rust/deps/", "/rustlib/"];
/// How their functions' names start, for code that has no debug information.
const NAMES: [&str; 9] = [
    "operator new",
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "hashbrown::",
    "__rust",
    "__rdl_",
    "T as alloc::",
];

/// The runtime library whose file has this name.
pub fn library(file_name: &str) -> Option<&'static str> {
    LIBRARIES.iter().find(|(start, _)| file_name.starts_with(start)).map(|&(_, name)| name)
}

/// Whether a function is a standard library's, in whatever module. What is not known is empty.
pub fn is_standard(function: &str, source: &str) -> bool {
    // Rust writes a trait's method as `<Type as Trait>::method`.
    let function = function.trim_start_matches('<');
    NAMES.iter().any(|start| function.starts_with(start))
        || SOURCES.iter().any(|folder| source.contains(folder))
}
