//! Reads a file of suppressions. It takes all that valgrind takes, and forgives more.

use std::path::Path;

use super::pattern::Pattern;
use super::{ACCESS_SIZES, Origin, Suppression, Target};
use crate::symbols::table::unversioned;
use crate::verdict::LeakKinds;

/// A line's number, and what is wrong with it.
type Result<T> = std::result::Result<T, (usize, String)>;

/// A line that is neither blank nor a comment, and its number.
type Line<'a> = (usize, &'a str);

/// Memcheck's names for what the checker does not look for, or never hides.
const OTHER_KINDS: &str = "Cond Value0 Value1 Value2 Value4 Value8 Value16 Value32 Overlap \
    FishyValue Mempool User CoreMem ReallocZero UnsafeZeroSize BadAlign BadSize SizeMismatch \
    AlignMismatch Jump";

const LEAK_KINDS: &str = "match-leak-kinds:";

pub fn entries(file: &Path, text: &str) -> Result<Vec<Suppression>> {
    let mut lines = (1..)
        .zip(text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')))
        .map(|(number, line)| (number, line.trim_start_matches('\u{feff}').trim()))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));

    let mut entries = Vec::new();
    while let Some((start, line)) = lines.next() {
        if uncommented(line) != "{" {
            return Err(expected((start, line), "\"{\""));
        }
        let mut body = Vec::new();
        loop {
            match lines.next() {
                Some((_, line)) if uncommented(line) == "}" => break,
                Some(line) if uncommented(line.1) != "{" => body.push(line),
                _ => return Err((start, "this \"{\" is never closed".into())),
            }
        }
        entries.extend(entry(file, start, &body)?);
    }
    Ok(entries)
}

/// `None` if it is for another tool, or for a check that is not made.
fn entry(file: &Path, start: usize, body: &[Line]) -> Result<Option<Suppression>> {
    let (name, heading, mut rest) = match *body {
        [heading, next, ..] if heading.1.starts_with("Memcheck:") && follows_heading(next) => {
            ((start, ""), heading, &body[1..])
        }
        [name, heading, ref rest @ ..] => (name, heading, rest),
        _ => return Err((start, "a suppression needs a name, a kind and a frame".into())),
    };
    let Some((tools, kind)) = uncommented(heading.1).split_once(':') else {
        return Err(expected(heading, "a tool and a kind, such as \"Memcheck:Leak\""));
    };
    if !tools.split(',').any(|tool| tool.trim().eq_ignore_ascii_case("Memcheck")) {
        return Ok(None);
    }

    let access_size = |kind: &str| kind.strip_prefix("Addr")?.parse().ok();
    let target = match kind.trim() {
        "Leak" => Target::Leak(leak_kinds(&mut rest)?),
        "Param" => Target::SystemCall(system_call(heading, &mut rest)?),
        "Free" => Target::Free,
        kind if OTHER_KINDS.split(' ').any(|other| other == kind) => return Ok(None),
        kind => Target::Access(
            access_size(kind)
                .filter(|size| ACCESS_SIZES.contains(size))
                .ok_or_else(|| (heading.0, format!("Memcheck has no kind {kind:?}")))?,
        ),
    };
    let patterns = rest.iter().copied().map(pattern).collect::<Result<Vec<_>>>()?;
    if patterns.iter().all(|pattern| *pattern == Pattern::Any) {
        return Err((start, "this suppression has no \"fun:\", \"obj:\" or \"src:\" line".into()));
    }
    let origin = Origin { file: file.into(), line: name.0, name: name.1.into() }.into();
    Ok(Some(Suppression { origin, target, patterns }))
}

fn follows_heading(line: Line) -> bool {
    line.1.starts_with(LEAK_KINDS) || pattern(line).is_ok()
}

fn leak_kinds(rest: &mut &[Line]) -> Result<LeakKinds> {
    let Some(&(number, line)) = rest.first() else { return Ok(LeakKinds::ALL) };
    let Some(list) = uncommented(line).strip_prefix(LEAK_KINDS) else { return Ok(LeakKinds::ALL) };
    *rest = &rest[1..];
    list.parse().map_err(|cause| (number, format!("{cause}, not {:?}", list.trim())))
}

/// `sendto`, from a line such as `socketcall.sendto(msg)`.
fn system_call(heading: Line, rest: &mut &[Line]) -> Result<String> {
    match rest.split_off_first() {
        Some(&line) if pattern(line).is_err() => {
            let name = line.1.split('(').next().unwrap_or_default();
            Ok(name.trim_start_matches("socketcall.").into())
        }
        line => Err(expected(*line.unwrap_or(&heading), "a system call, such as \"write(buf)\"")),
    }
}

fn pattern(line: Line) -> Result<Pattern> {
    let text = uncommented(line.1);
    Ok(match text.split_once(':').map(|(kind, rest)| (kind.trim_end(), rest.trim_start())) {
        None if text == "..." => Pattern::Any,
        Some(("fun", name)) => Pattern::Function(unversioned(name).into()),
        Some(("obj", path)) => Pattern::Module(path.into()),
        Some(("src", place)) => match place.rsplit_once(':').map(|(file, n)| (file, n.parse())) {
            Some((file, Ok(number))) => Pattern::Source(file.into(), Some(number)),
            _ => Pattern::Source(place.into(), None),
        },
        _ => return Err(expected(line, "\"fun:\", \"obj:\", \"src:\", \"...\" or \"}\"")),
    })
}

/// A `#` inside a word, as in `{closure#0}`, starts no comment.
fn uncommented(line: &str) -> &str {
    let mut starts = line.match_indices('#').map(|(at, _)| &line[..at]);
    starts.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(line).trim_end()
}

fn expected((number, line): Line, what: &str) -> (usize, String) {
    if line.contains('\0') {
        return (number, "this is not UTF-8 text".into());
    }
    let start: String = line.chars().take(60).collect();
    (number, format!("expected {what}, not {start:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(Target, Vec<Pattern>)>> {
        let entries = entries(Path::new("a.supp"), text)?;
        Ok(entries.into_iter().map(|entry| (entry.target, entry.patterns)).collect())
    }

    #[test]
    fn a_file_as_people_keep_it_reads_like_a_clean_one() {
        let clean = "{\nx\nMemcheck:Leak\nmatch-leak-kinds: definite,possible\nfun:a\n...\n}\n";
        let kept = "\u{feff}# ours\r\n{ # why\r\n\tx\r\n\r\n Addrcheck,Memcheck:Leak \r\n\
            match-leak-kinds:possible, definite\r\n# no\r\n fun: a@@V_1 # yes\r\n...\r\n}\r\n\
            {\ny\nHelgrind:Race\nwhatever\n}\n{\nz\nMemcheck:Cond\nfun:b\n}";
        assert_eq!(read(clean).unwrap().len(), 1);
        assert_eq!(read(kept), read(clean));
        assert_eq!(read(&clean.replace('\n', "\r")), read(clean));
        assert_eq!(read(&clean.replace("x\n", "")), read(clean));
    }

    #[test]
    fn each_target_and_pattern_is_read() {
        let text = "{\nx\nMemcheck:Param\nsocketcall.sendto(msg)\nsrc:a.c:7\nobj:*.so\n}\n\
            {\ny\nMemcheck:Addr16\nsrc:b.c\nfun:{closure#0}\n}";
        let call = vec![Pattern::Source("a.c".into(), Some(7)), Pattern::Module("*.so".into())];
        let access =
            vec![Pattern::Source("b.c".into(), None), Pattern::Function("{closure#0}".into())];
        let expected = [(Target::SystemCall("sendto".into()), call), (Target::Access(16), access)];
        assert_eq!(read(text).unwrap(), expected);
    }

    #[test]
    fn a_mistake_is_told_with_its_line() {
        for (text, line, words) in [
            ("\nfun:a", 2, "expected \"{\""),
            ("#\n{\nx\nMemcheck:Free\nfun:a\n{\n}", 2, "never closed"),
            ("{\nx\nLeak\nfun:a\n}", 3, "a tool and a kind"),
            ("{\nx\nMemcheck:Addr3\nfun:a\n}", 3, "no kind \"Addr3\""),
            ("{\nx\nMemcheck:Leak\nmatch-leak-kinds: lost\nfun:a\n}", 4, "not \"lost\""),
            ("{\nx\nMemcheck:Param\nfun:a\n}", 4, "a system call"),
            ("{\nx\nMemcheck:Leak\nfun:a\nmain\n}", 5, "not \"main\""),
            ("{\nx\nMemcheck:Leak\n...\n}", 1, "has no \"fun:\""),
        ] {
            let (number, cause) = read(text).unwrap_err();
            assert!(number == line && cause.contains(words), "{text:?}: {number}: {cause}");
        }
    }
}
