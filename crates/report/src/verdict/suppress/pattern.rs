//! Patterns for frames, and their wildcards.

use crate::verdict::code::{Code, Frame, Role};

/// One line of a suppression's stack.
#[derive(Debug, PartialEq)]
pub enum Pattern {
    /// `...`: any number of frames.
    Any,
    /// `fun:`
    Function(String),
    /// `obj:`
    Module(String),
    /// `src:`
    Source(String, Option<u32>),
}

/// The other names that valgrind has for a function that the checker runs. It has one copy of the
/// routines that do the same, and hands `realloc(NULL, n)` on to `malloc`.
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("memcpy", &["memmove", "__GI_memcpy"]),
    ("memmove", &["memcpy", "__GI_memmove"]),
    ("memcmp", &["bcmp"]),
    ("strchr", &["index"]),
    ("strrchr", &["rindex"]),
    ("realloc", &["malloc"]),
    ("posix_memalign", &["memalign"]),
    ("aligned_alloc", &["memalign"]),
    ("valloc", &["memalign"]),
];

/// Where valgrind has those functions, for patterns that name its library.
const VALGRIND_LIBRARY: &str = "vgpreload";

/// Whether the innermost of `frames` fit `patterns`.
pub fn matches(patterns: &[Pattern], frames: &[Frame]) -> bool {
    // Where valgrind's own functions call each other, it has two frames for our one.
    let patterns = match (patterns, frames) {
        ([Pattern::Function(inner), Pattern::Function(outer), ..], [first, ..])
            if other_names(&first.code).contains(&&**inner) && first.code.symbols[0] == *outer =>
        {
            &patterns[1..]
        }
        _ => patterns,
    };
    let fits = |pattern: &Pattern, frame: &Frame| pattern.fits(&frame.code);
    wildcard(patterns, frames, Extent::Start, |pattern| *pattern == Pattern::Any, fits)
}

impl Pattern {
    fn fits(&self, code: &Code) -> bool {
        // valgrind matches what it cannot name as this.
        const UNKNOWN: &str = "???";
        match self {
            Self::Any => true,
            Self::Function(pattern) => {
                let names = code.symbols.iter().map(String::as_str);
                let mut names = names.chain(other_names(code).iter().copied());
                // valgrind spells template arguments as DWARF does, so they are not compared.
                let template = pattern.split_once('<').map(|(name, _)| name);
                let fits_bare = |name: &str| template == Some(name) || glob(pattern, name);
                names.any(|name| glob(pattern, name))
                    || glob(pattern, code.function.as_deref().unwrap_or(UNKNOWN))
                    || code.role == Role::Inlined && code.bare_name().is_some_and(fits_bare)
            }
            Self::Module(pattern) => match &code.module {
                Some((path, _)) => glob(pattern, &path.to_string_lossy()),
                None if code.role == Role::Entry && pattern.contains(VALGRIND_LIBRARY) => true,
                None => glob(pattern, UNKNOWN),
            },
            Self::Source(pattern, line) => {
                let names = [code.file_name(), code.file.as_deref()];
                line.is_none_or(|line| code.line == Some(line))
                    && names.into_iter().flatten().any(|name| glob(pattern, name))
            }
        }
    }
}

fn other_names(code: &Code) -> &'static [&'static str] {
    let is_entry = |name: &str| code.role == Role::Entry && code.symbols[0] == name;
    OTHER_NAMES.iter().find(|(name, _)| is_entry(name)).map_or(&[], |(_, others)| others)
}

/// Whether all of `text` fits `pattern`, in which `*` is any bytes and `?` is any one.
pub fn glob(pattern: &str, text: &str) -> bool {
    let fits = |wanted: &u8, byte: &u8| *wanted == b'?' || wanted == byte;
    wildcard(pattern.as_bytes(), text.as_bytes(), Extent::Whole, |&byte| byte == b'*', fits)
}

/// How much of the input a pattern must cover.
#[derive(PartialEq)]
enum Extent {
    Start,
    Whole,
}

/// Only the latest star is ever tried again, so it takes at most the product of the two lengths.
fn wildcard<P, T>(
    pattern: &[P],
    input: &[T],
    extent: Extent,
    is_star: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut place, mut at, mut retry) = (0, 0, None);
    loop {
        match (pattern.get(place), input.get(at)) {
            (None, rest) if rest.is_none() || extent == Extent::Start => return true,
            (Some(wanted), _) if is_star(wanted) => {
                place += 1;
                retry = Some((place, at + 1));
            }
            (Some(wanted), Some(item)) if fits(wanted, item) => (place, at) = (place + 1, at + 1),
            _ => match retry {
                Some(next) if next.1 <= input.len() => {
                    (place, at) = next;
                    retry = Some((place, at + 1));
                }
                _ => return false,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_the_whole_text() {
        for (pattern, text) in [("", ""), ("*", ""), ("a*b?d", "axbbcd"), ("*.so*", "a.s.so.6")] {
            assert!(glob(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("", "a"), ("?", ""), ("a*b", "abc"), ("malloc", "g_malloc")] {
            assert!(!glob(pattern, text), "{pattern} {text}");
        }
        assert!(!glob(&format!("{}b", "a*".repeat(100)), &"a".repeat(1000)));
    }

    #[test]
    fn an_inlined_call_fits_by_its_bare_name_and_by_no_other() {
        let fits = |pattern: &str, function: &str| {
            let function = Some(function.into());
            let code = Code { role: Role::Inlined, function, ..Code::default() };
            Pattern::Function(pattern.into()).fits(&code)
        };
        assert!(fits("make<long unsigned int>", "shop::make<unsigned long>()"));
        assert!(fits("operator<<*", "shop::Cart::operator<<(int)"));
        assert!(fits("*<Order>*", "shop::make<Order>()"));
        assert!(!fits("*<Order>*", "parse"));
    }

    #[test]
    fn patterns_start_at_the_innermost_frame_and_may_end_early() {
        let frame = |(index, name): (usize, &str)| {
            let role = if index == 0 { Role::Entry } else { Role::Called };
            let code = Code { role, symbols: vec![name.into()], ..Code::default() };
            Frame { address: 0, code: code.into() }
        };
        let stack: Vec<_> = "realloc grow add add main".split(' ').enumerate().map(frame).collect();
        let fits = |names: &str| {
            let pattern = |name: &str| match name {
                "..." => Pattern::Any,
                _ => Pattern::Function(name.into()),
            };
            matches(&Vec::from_iter(names.split(' ').map(pattern)), &stack)
        };
        for names in ["realloc grow", "... add main ...", "*alloc ... grow", "malloc realloc grow"]
        {
            assert!(fits(names), "{names}");
        }
        for names in ["grow", "realloc add", "... main start", "calloc grow"] {
            assert!(!fits(names), "{names}");
        }
    }
}
