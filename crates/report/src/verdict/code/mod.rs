//! Stacks as reports and suppressions need them: with names, and ending at `main`.

mod global_allocator;
mod namer;
mod owner;

use std::path::Path;
use std::rc::Rc;

pub use self::namer::{Loaded, Namer};

/// valgrind's name for the C library's code that calls `main`.
pub const BELOW_MAIN: &str = "(below main)";

/// Innermost first. An inlined call has a frame of its own.
#[derive(Clone, Default)]
pub struct Stack(pub Vec<Frame>);

/// A call, in one process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// 0 for a [`Role::Entry`].
    pub address: u64,
    pub code: Rc<Code>,
}

/// A call, in any process that has loaded its module.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Code {
    pub role: Role,
    /// The file, and the address in it.
    pub module: Option<(Rc<Path>, u64)>,
    /// As people read it.
    pub function: Option<String>,
    /// Every name that the linker has for the function, the best known first.
    pub symbols: Vec<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// A function with a frame on the stack.
    #[default]
    Called,
    /// A function whose code is part of the next frame's.
    Inlined,
    /// `malloc`, `memcpy` or the like: where the program entered the checker.
    Entry,
}

impl Stack {
    /// The function that the checker ran for the program, if any.
    pub fn entry(&self) -> Option<&Code> {
        self.0.first().map(|frame| &*frame.code).filter(|code| code.role == Role::Entry)
    }

    /// The frames outside the entry.
    pub fn callers(&self) -> &[Frame] {
        &self.0[self.entry().is_some().into()..]
    }

    /// The innermost `depth` frames, and the calls that were inlined into them.
    pub fn innermost(&self, depth: usize) -> &[Frame] {
        let mut ends = (1..=self.0.len()).filter(|&end| self.0[end - 1].code.role != Role::Inlined);
        &self.0[..ends.nth(depth.saturating_sub(1)).unwrap_or(self.0.len())]
    }

    /// What is the same for this stack in every process.
    pub fn identity(&self) -> Vec<Rc<Code>> {
        self.0.iter().map(|frame| frame.code.clone()).collect()
    }
}

impl Code {
    /// The function without its scope, template arguments or parameters, as DWARF's `DW_AT_name`
    /// starts. It is what valgrind calls an inlined function.
    pub fn bare_name(&self) -> Option<&str> {
        let name = self.function.as_deref()?;
        let (mut depth, mut start, mut end, mut previous) = (0u32, 0, None, ' ');
        for (at, character) in name.char_indices() {
            match character {
                // Its own brackets would not pair up.
                'o' if depth == 0 && at == start && name[at..].starts_with("operator") => {
                    let parameters = name.rfind('(').filter(|&open| open > at + "operator".len());
                    return Some(&name[at..parameters.unwrap_or(name.len())]);
                }
                '<' | '(' | '[' => {
                    end = end.or((depth == 0 && at > start).then_some(at));
                    depth += 1;
                }
                '>' if previous == '-' => {}
                '>' | ')' | ']' => depth = depth.saturating_sub(1),
                ':' if depth == 0 && previous == ':' && name[at + 1..].starts_with('<') => {
                    end = end.or(Some(at - 1));
                }
                ':' if depth == 0 && previous == ':' => (start, end) = (at + 1, None),
                _ => {}
            }
            previous = character;
        }
        Some(&name[start..end.unwrap_or(name.len())])
    }

    /// The last part of the source file's path.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref()?.rsplit('/').next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_has_no_scope_and_no_arguments() {
        for (function, bare) in [
            ("parse", "parse"),
            ("std::vector<int, std::allocator<int> >::push_back(int const&)", "push_back"),
            ("(anonymous namespace)::make<a::b>(c::d) const", "make"),
            ("shop::Cart::operator<<(int)", "operator<<"),
            ("shop::Cart::operator()(int)", "operator()"),
            ("<alloc::alloc::Global as core::alloc::Allocator>::allocate", "allocate"),
            ("core::ptr::drop_in_place::<fn() -> a::B>", "drop_in_place"),
        ] {
            let code = Code { function: Some(function.into()), ..Code::default() };
            assert_eq!(code.bare_name(), Some(bare));
        }
    }
}
