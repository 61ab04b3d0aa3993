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
const CPP_NAMES: [&str; 3] = ["operator new", "std::", "__gnu_cxx::"];
const RUST_NAMES: [&str; 6] =
    ["alloc::", "core::", "hashbrown::", "__rust", "__rdl_", "T as alloc::"];

/// The runtime library whose file has this name.
pub fn library(file_name: &str) -> Option<&'static str> {
    LIBRARIES.iter().find(|(start, _)| file_name.starts_with(start)).map(|&(_, name)| name)
}

/// Whether a function is a standard library's, in whatever module. What is not known is empty.
pub fn is_standard(function: &str, source: &str) -> bool {
    // Rust writes a trait's method as `<Type as Trait>::method`.
    let function = function.trim_start_matches('<');
    let starts_with = |names: &[&str]| names.iter().any(|start| function.starts_with(start));
    // Many a C++ program has a namespace `core` of its own. Rust's names have no parameters.
    let has_parameters = function.trim_end_matches(" const").ends_with(')');
    starts_with(&CPP_NAMES)
        || starts_with(&RUST_NAMES) && !has_parameters
        || SOURCES.iter().any(|folder| source.contains(folder))
}

/// A library's function as programs spell it: without glibc's prefixes, or any arguments.
pub fn plain_name(function: &str) -> String {
    let mut name = function.trim_start_matches("__GI_").trim_start_matches('_');
    for prefix in ["IO_", "new_", "libc_", "isoc99_", "isoc23_"] {
        name = name.strip_prefix(prefix).unwrap_or(name);
    }
    let name = name.split('(').next().unwrap_or(name).replace("::__cxx11", "");
    let name = name.trim_end_matches("_chk").trim_end_matches("_internal").trim_end_matches("_2_1");
    if let Some(at) = name.rfind("operator") {
        // Template arguments start with a letter, which no operator has after a `<`.
        let is_arguments =
            |&(at, _): &(usize, &str)| name[at + 1..].starts_with(char::is_alphabetic);
        let end = name.match_indices('<').filter(is_arguments).find(|&(open, _)| open > at);
        return name[at..end.map_or(name.len(), |(open, _)| open)].trim_end().into();
    }
    if name.starts_with('<') {
        return name.into();
    }
    let mut depth = 0_usize;
    let is_outside = |&letter: &char| {
        depth += usize::from(letter == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(letter == '>'));
        is_outside
    };
    name.chars().filter(is_outside).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpp_namespace_is_not_taken_for_a_crate_of_rusts() {
        assert!(is_standard("<alloc::vec::Vec<(u8, u8)>>::push", ""));
        assert!(is_standard("std::vector<int>::size() const", ""));
        assert!(!is_standard("core::Engine::start(int)", "/src/engine.cpp"));
        assert!(!is_standard("alloc::Pool::grow() const", ""));
    }

    #[test]
    fn library_functions_go_by_the_names_that_programs_use() {
        for (linked, spelled) in [
            ("__GI__IO_puts", "puts"),
            ("_IO_new_fopen", "fopen"),
            ("__fopen_internal", "fopen"),
            ("__printf_chk", "printf"),
            (
                "std::vector<int, std::allocator<int> >::push_back(int const&)",
                "std::vector::push_back",
            ),
            ("std::ostream::operator<<(int)", "operator<<"),
            ("std::operator<< <char, std::char_traits<char> >(int)", "operator<<"),
            ("std::operator+<char, std::allocator<char> >(int)", "operator+"),
            ("operator new[](unsigned long)", "operator new[]"),
        ] {
            assert_eq!(plain_name(linked), spelled);
        }
    }
}
