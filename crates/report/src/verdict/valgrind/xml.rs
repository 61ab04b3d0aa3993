//! The elements of valgrind's XML, protocol 4. Some readers go line by line, so each has its own.

use std::fmt::Display;
use std::time::Duration;

use super::Format;
use super::error::{Error, crash_event};
use super::text::{self, ENTRY_MODULE};
use crate::verdict::code::{Frame, Role, Stack};
use crate::verdict::model::{Crash, Process};
use crate::verdict::suppress::Proposal;

/// Some elements, to be written at once.
pub struct Elements<'a> {
    pub text: String,
    format: &'a Format,
    depth: usize,
}

impl<'a> Elements<'a> {
    pub fn new(format: &'a Format) -> Self {
        Self { text: String::new(), format, depth: 0 }
    }

    fn leaf(&mut self, name: &str, value: impl Display) {
        let (indent, value) = ("  ".repeat(self.depth), escape(&value.to_string()));
        self.text += &format!("{indent}<{name}>{value}</{name}>\n");
    }

    fn group(&mut self, name: &str, fill: impl FnOnce(&mut Self)) {
        let indent = "  ".repeat(self.depth);
        self.text += &format!("{indent}<{name}>\n");
        self.depth += 1;
        fill(self);
        self.depth -= 1;
        self.text += &format!("{indent}</{name}>\n{}", if self.depth == 0 { "\n" } else { "" });
    }

    pub fn header(&mut self, process: &Process, time: Duration) {
        self.text += "<?xml version=\"1.0\"?>\n\n<valgrindoutput>\n\n";
        self.leaf("protocolversion", 4);
        self.leaf("protocoltool", "memcheck");
        self.group("preamble", |xml| {
            text::preamble(process).iter().for_each(|it| xml.leaf("line", it))
        });
        self.leaf("pid", process.pid);
        self.leaf("ppid", process.parent);
        self.leaf("tool", "memcheck");
        let format = self.format;
        if let Some(comment) = &format.xml_comment {
            // Not escaped, as valgrind documents: it is how users add elements of their own.
            self.text += &format!("<usercomment>{comment}</usercomment>\n");
        }
        self.group("args", |xml| {
            for (name, words) in [("vargv", &format.invocation), ("argv", &process.arguments)] {
                xml.group(name, |xml| {
                    for (index, word) in words.iter().enumerate() {
                        xml.leaf(if index == 0 { "exe" } else { "arg" }, word);
                    }
                });
            }
        });
        self.status("RUNNING", time);
    }

    pub fn status(&mut self, state: &str, time: Duration) {
        self.group("status", |xml| {
            xml.leaf("state", state);
            xml.leaf("time", text::clock(time));
        });
    }

    pub fn error(&mut self, error: &Error, unique: u64) {
        self.group("error", |xml| {
            xml.leaf("unique", format_args!("{unique:#x}"));
            xml.leaf("tid", error.thread);
            xml.leaf("kind", error.kind);
            match error.leaked {
                None => xml.leaf("what", &error.what),
                Some(leaked) => xml.group("xwhat", |xml| {
                    xml.leaf("text", &error.what);
                    xml.leaf("leakedbytes", leaked.bytes);
                    xml.leaf("leakedblocks", leaked.blocks);
                }),
            }
            xml.stack(error.subject.stack);
            for (text, stack) in &error.more {
                xml.leaf("auxwhat", text);
                stack.iter().for_each(|stack| xml.stack(stack));
            }
            if xml.format.proposes {
                xml.suppression(&Proposal::new(error.subject, xml.format.callers));
            }
        });
    }

    fn stack(&mut self, stack: &Stack) {
        // The protocol has no empty stack.
        let unknown = [Frame { address: 0, code: Default::default() }];
        let frames = Some(stack.innermost(self.format.callers)).filter(|frames| !frames.is_empty());
        self.group("stack", |xml| {
            for frame in frames.unwrap_or(&unknown) {
                xml.group("frame", |xml| xml.frame(frame));
            }
        });
    }

    fn frame(&mut self, Frame { address, code }: &Frame) {
        self.leaf("ip", format_args!("{address:#X}"));
        match &code.module {
            Some((path, _)) => self.leaf("obj", path.display()),
            None if code.role == Role::Entry => self.leaf("obj", ENTRY_MODULE),
            None => {}
        }
        text::function(code, self.format).iter().for_each(|function| self.leaf("fn", function));
        if let (Some(path), Some(line)) = (&code.file, code.line) {
            path.rsplit_once('/').iter().for_each(|(folder, _)| self.leaf("dir", folder));
            code.file_name().iter().for_each(|name| self.leaf("file", name));
            self.leaf("line", line);
        }
    }

    fn suppression(&mut self, proposal: &Proposal) {
        self.group("suppression", |xml| {
            xml.leaf("sname", Proposal::NAME);
            xml.leaf("skind", &proposal.kind);
            proposal.detail.iter().for_each(|detail| xml.leaf("skaux", detail));
            for (kind, pattern) in &proposal.frames {
                xml.group("sframe", |xml| xml.leaf(kind, pattern));
            }
            xml.leaf("rawtext", format_args!("\n{proposal}"));
        });
    }

    pub fn crash(&mut self, crash: &Crash) {
        self.group("fatal_signal", |xml| {
            xml.leaf("tid", crash.event.thread);
            xml.leaf("signo", crash.signal);
            xml.leaf("signame", crash.signal_name());
            crash_event(crash).iter().for_each(|event| xml.leaf("event", event));
            if let Some(address) = crash.address {
                xml.leaf("siaddr", format_args!("{address:#X}"));
            }
            xml.stack(&crash.event.stack);
        });
    }

    /// `counts` has each fault's `unique`, and how often it happened.
    pub fn footer(&mut self, counts: &[(u64, u64)], suppressions: &[(String, u64)]) {
        self.group("errorcounts", |xml| {
            for (unique, count) in counts {
                xml.group("pair", |xml| {
                    xml.leaf("count", count);
                    xml.leaf("unique", format_args!("{unique:#x}"));
                });
            }
        });
        self.group("suppcounts", |xml| {
            for (name, count) in suppressions {
                xml.group("pair", |xml| {
                    xml.leaf("count", count);
                    xml.leaf("name", name);
                });
            }
        });
        self.text += "</valgrindoutput>\n\n";
    }
}

fn escape(text: &str) -> String {
    // XML 1.0 has no way at all to write these.
    let is_illegal = |it| matches!(it, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    let text = text.replace(is_illegal, "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
