//! A stack for a person: the user's own frames stand out, and the first shows its source line.
//!
//! ```text
//!     … 4 frames in libraries
//!     in std::vector<…>::push_back(int const&) (stl_vector.h:1287)
//!     in fill (src/cart.cpp:12)
//!         12 | items.push_back(item);
//!     in main (src/main.cpp:30)
//! ```

use std::fmt::{self, Write};

use clearheap_text::{BOLD, DIM, count, printable};

use super::source::Sources;
use crate::verdict::code::{BELOW_MAIN, Code, Frame, Stack};

/// The most frames of a brief stack.
const BRIEF_FRAMES: usize = 10;
/// Longer names lose their template arguments in a brief stack.
const BRIEF_NAME: usize = 70;
/// Rust's runtime calls `main`, and the closure of each thread, through this function.
const RUST_START: &str = "__rust_begin_short_backtrace";

pub fn write(out: &mut String, stack: &Stack, sources: &mut Sources, is_full: bool) -> fmt::Result {
    let is_own = stack.own_frames();
    let frames = if is_full { stack.callers() } else { without_start(stack.callers(), is_own) };
    if frames.is_empty() {
        return writeln!(out, "    {DIM}(no stack){DIM:#}");
    }

    let (mut room, mut left) = (if is_full { usize::MAX } else { BRIEF_FRAMES }, frames.len());
    let hides_libraries = !is_full && frames.iter().any(is_own);
    let mut has_culprit = false;
    for mut run in frames.chunk_by(|a, b| is_own(a) == is_own(b)) {
        // The last of a library's frames is the function that the user called.
        if hides_libraries && !is_own(&run[0]) && run.len() > 3 && room > 0 {
            let hidden = run.split_off(..run.len() - 1).unwrap_or_default().len();
            writeln!(out, "    {DIM}… {} in libraries{DIM:#}", count(hidden as u64, "frame"))?;
            left -= hidden;
        }
        for recursion in run.chunk_by(|a, b| !is_full && a == b).take(room) {
            let is_culprit = !has_culprit && is_own(&recursion[0]);
            write_frame(out, &recursion[0], sources, is_culprit, is_full)?;
            if let more @ 1.. = recursion.len() as u64 - 1 {
                writeln!(out, "    {DIM}… {} more of this recursion{DIM:#}", count(more, "frame"))?;
            }
            has_culprit |= is_culprit;
            (room, left) = (room - 1, left - recursion.len());
        }
    }
    if left > 0 {
        writeln!(out, "    {DIM}… {} more{DIM:#}", count(left as u64, "frame"))?;
    }
    Ok(())
}

/// What started the thread tells nothing.
fn without_start(frames: &[Frame], is_own: fn(&Frame) -> bool) -> &[Frame] {
    let is_in = |frame: &Frame, name: &str| {
        frame.code.function.as_deref().is_some_and(|function| function.contains(name))
    };
    // A Rust program's outermost `main` is the compiler's.
    let start = frames.iter().position(|frame| is_in(frame, RUST_START)).unwrap_or(frames.len());
    match (frames[..start].iter().rposition(is_own), frames) {
        (Some(last), _) => &frames[..=last],
        (None, [_, .., last]) if is_in(last, BELOW_MAIN) => &frames[..frames.len() - 1],
        (None, _) => frames,
    }
}

fn write_frame(
    out: &mut String,
    frame: &Frame,
    sources: &mut Sources,
    is_culprit: bool,
    is_full: bool,
) -> fmt::Result {
    let code = &*frame.code;
    let name = match code.function.as_deref() {
        Some(name) if !is_full && name.len() > BRIEF_NAME => without_arguments(name),
        name => name.unwrap_or("??").into(),
    };
    let place = place(code, sources).unwrap_or_else(|| format!("{:#x}", frame.address));
    let text = printable(format!("{name} ({place})").as_bytes());
    if !is_culprit {
        return writeln!(out, "    in {text}");
    }
    writeln!(out, "    in {BOLD}{text}{BOLD:#}")?;
    if let (Some(line), Some(number)) = (sources.line(code), code.line) {
        write!(out, "    {DIM}{number:>6} |{DIM:#} {}", line.text)?;
        if line.is_doubtful {
            write!(out, "  {DIM}(this file is newer than the program){DIM:#}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn place(code: &Code, sources: &Sources) -> Option<String> {
    let own = code.own_file().map(|file| sources.shorten(file).display().to_string());
    match (own.as_deref().or(code.file_name()), code.line) {
        (Some(file), Some(line)) => Some(format!("{file}:{line}")),
        (Some(file), None) => Some(file.into()),
        (None, _) => {
            let (path, offset) = code.module.as_ref()?;
            Some(format!("{}+{offset:#x}", path.file_name()?.display()))
        }
    }
}

/// `std::map<…>::find(key)`. The brackets of Rust's `<T as Trait>` and of `operator<` stay.
fn without_arguments(name: &str) -> String {
    let (mut short, mut depth, mut previous) = (String::new(), 0, ' ');
    for character in name.chars() {
        let follows_name = previous.is_alphanumeric() || matches!(previous, '_' | ':');
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name && !short.ends_with("operator") => {
                short += "<…>";
                depth = 1;
            }
            '>' if depth > 0 && previous != '-' => depth -= 1,
            _ if depth == 0 => short.push(character),
            _ => {}
        }
        previous = character;
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_template_arguments_are_left_out() {
        for (long, short) in [
            ("std::map<a, b<c> >::find(d<e> const&)", "std::map<…>::find(d<…> const&)"),
            ("a<b>::operator<<(int)", "a<…>::operator<<(int)"),
            ("<a::B<fn() -> C> as D>::e::<F>", "<a::B<…> as D>::e::<…>"),
        ] {
            assert_eq!(without_arguments(long), short);
        }
    }
}
