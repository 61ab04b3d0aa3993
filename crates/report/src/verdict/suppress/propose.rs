//! Writes the suppression that would hide a finding, here and in valgrind.

use std::fmt::{self, Display};

use clearheap_text::printable;

use super::{Subject, SubjectKind};
use crate::verdict::code::{Code, Role};
use crate::verdict::kinds;

/// A suppression's lines.
pub struct Proposal {
    /// As in `Memcheck:Leak`.
    pub kind: String,
    /// The line that some kinds have before their frames.
    pub detail: Option<String>,
    /// `fun` or `obj`, and the pattern.
    pub frames: Vec<(&'static str, String)>,
}

impl Proposal {
    /// valgrind's, which scripts look for.
    pub const NAME: &str = "insert_a_suppression_name_here";

    pub fn new(subject: Subject, depth: usize) -> Self {
        let (kind, detail) = match subject.kind {
            SubjectKind::Leak(kind) => {
                ("Leak".into(), Some(format!("match-leak-kinds: {}", kinds::keyword(kind))))
            }
            SubjectKind::Free => ("Free".into(), None),
            SubjectKind::Access(size) => (format!("Addr{}", size.unwrap_or(1)), None),
            SubjectKind::SystemCall(name, parameter) => {
                ("Param".into(), Some(format!("{name}({parameter})")))
            }
            SubjectKind::Jump => ("Jump".into(), None),
        };
        let frames = subject.stack.innermost(depth).iter().map(|frame| line(&frame.code)).collect();
        Self { kind: format!("Memcheck:{kind}"), detail, frames }
    }
}

fn line(code: &Code) -> (&'static str, String) {
    let (kind, pattern) = match (code.bare_name(), code.symbols.first(), &code.module) {
        // In valgrind, template arguments may follow.
        (Some(name), Some(symbol), _) if code.role == Role::Inlined && name != symbol => {
            ("fun", format!("{name}*"))
        }
        (_, Some(symbol), _) => ("fun", without_hash(symbol)),
        (_, None, Some((path, _))) => ("obj", path.to_string_lossy().into()),
        (_, None, None) => ("obj", "*".into()),
    };
    (kind, printable(pattern.as_bytes()).replace('\u{fffd}', "*").replace(" #", " ?"))
}

/// A Rust symbol has hashes, which change with each version of its crates and of the compiler: at its
/// end in the older scheme, and before each crate's name, as in `Cs1a2b_3std`, in the newer.
fn without_hash(symbol: &str) -> String {
    if symbol.starts_with("_R") {
        let is_hash =
            |hash: &str| hash.len() > 8 && hash.bytes().all(|it| it.is_ascii_alphanumeric());
        let parts = symbol.split_inclusive('_').map(|part| match part.split_once("Cs") {
            Some((before, hash)) if hash.strip_suffix('_').is_some_and(is_hash) => {
                format!("{before}Cs*_")
            }
            _ => part.into(),
        });
        return parts.collect();
    }
    let hash = symbol.len().checked_sub("17h0123456789abcdefE".len());
    match hash.and_then(|at| symbol.split_at_checked(at)) {
        Some((name, hash)) if name.starts_with("_ZN") && hash.starts_with("17h") => {
            format!("{name}*")
        }
        _ => symbol.into(),
    }
}

impl Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{{\n   <{}>\n   {}", Self::NAME, self.kind)?;
        self.detail.iter().try_for_each(|detail| writeln!(f, "   {detail}"))?;
        self.frames.iter().try_for_each(|(kind, pattern)| writeln!(f, "   {kind}:{pattern}"))?;
        writeln!(f, "}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rusts_hashes_become_wildcards() {
        assert_eq!(without_hash("_ZN4shop3add17h0123456789abcdefE"), "_ZN4shop3add*");
        assert_eq!(without_hash("_RNvCsjrHSEGnQ3l9_4shop7add_one"), "_RNvCs*_4shop7add_one");
        assert_eq!(
            without_hash("_ZN4shop4Cart12add_and_countEii"),
            "_ZN4shop4Cart12add_and_countEii"
        );
    }
}
