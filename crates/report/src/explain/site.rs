//! Which line of the program a call came from, and through what.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clearheap_alloc::address::{Address, Span};
use clearheap_text::printable;
use clearheap_wire::CodeAddress;
use serde::Serialize;

use crate::runtime::{self, LOADER, plain_name};
use crate::symbols::{FileAddress, Frame, Module, Resolver};

/// A larger source file is not quoted, and a longer line is cut.
const MAX_SOURCE: u64 = 4 << 20;
const MAX_LINE: usize = 80;

/// Where a call came from.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Site {
    /// Such as `list.c:12 in append`, or `list.c:30 in main, inside libc's fopen`.
    pub place: String,
    /// The text of that line.
    pub code: Option<String>,
}

impl Site {
    pub fn add(&mut self, part: &str) {
        if !self.place.is_empty() {
            self.place += ", ";
        }
        self.place += &printable(part.as_bytes());
    }
}

/// The code that a process has loaded.
#[derive(Default)]
pub struct Code {
    /// By where each module starts: its span and its bias.
    modules: BTreeMap<Address, (Span, usize, Module)>,
    /// The stacks that have been seen with these modules.
    sites: HashMap<Vec<CodeAddress>, Site>,
}

/// A frame, and the module that it is in.
struct Located<'a> {
    module: Option<&'a Module>,
    runtime: Option<&'static str>,
    /// `None` in a stripped function.
    frame: Option<Frame>,
    /// Such as `ls+0x4f20`.
    offset: String,
}

impl Code {
    /// Notes a module, in the place of those that were unloaded from there.
    pub fn load(&mut self, loaded: clearheap_wire::Module) {
        let path = OsStr::from_bytes(loaded.path).into();
        let module = Module { path, build_id: loaded.build_id.into() };
        self.sites.clear();
        self.modules.retain(|_, (span, ..)| span.overlap(loaded.span).is_empty());
        self.modules.insert(loaded.span.start, (loaded.span, loaded.bias, module));
    }

    pub fn site(&mut self, resolver: &mut Resolver, stack: Vec<CodeAddress>) -> Site {
        if let Some(site) = self.sites.get(&stack) {
            return site.clone();
        }
        let site = self.describe(resolver, &stack);
        self.sites.insert(stack, site.clone());
        site
    }

    fn describe(&self, resolver: &mut Resolver, stack: &[CodeAddress]) -> Site {
        let mut inner = Vec::new();
        let mut frames = stack.iter().flat_map(|&address| self.locate(resolver, address));
        let own = frames.find_map(|located| {
            if located.is_own() {
                return Some(located);
            }
            inner.push(located);
            None
        });
        // The `main` that calls this is the compiler's, and comes before the program's.
        if inner
            .last()
            .and_then(Located::function)
            .is_some_and(|name| name.starts_with("std::rt::lang_start"))
        {
            return Site { place: "inside Rust's runtime".into(), code: None };
        }
        // Every program's outermost frame is its own, and says nothing.
        let own = own.filter(|own| own.function() != Some("_start"));
        let parts = [own.as_ref().map(Located::line), detour(&inner, own.is_some())];
        let mut site = Site { place: String::new(), code: own.as_ref().and_then(Located::code) };
        parts.into_iter().flatten().for_each(|part| site.add(&part));
        site
    }

    fn locate(
        &self,
        resolver: &mut Resolver,
        CodeAddress(address): CodeAddress,
    ) -> Vec<Located<'_>> {
        let below = self.modules.range(..=Address(address)).next_back();
        let Some((_, (_, bias, module))) = below.filter(|(_, it)| it.0.contains(Address(address)))
        else {
            let offset = format!("{address:#x}");
            return vec![Located { module: None, runtime: None, frame: None, offset }];
        };
        let (name, in_file) = (module.name(), address.wrapping_sub(*bias) as u64);
        let runtime = runtime::library(&name);
        let located = |frame| Located {
            module: Some(module),
            runtime,
            frame,
            offset: format!("{name}+{in_file:#x}"),
        };
        match resolver.resolve(module, FileAddress(in_file)) {
            Ok(frames) if !frames.is_empty() => frames.into_iter().map(Some).map(located).collect(),
            _ => vec![located(None)],
        }
    }
}

impl Located<'_> {
    fn function(&self) -> Option<&str> {
        self.frame.as_ref().map(|frame| frame.function.as_str())
    }

    fn is_own(&self) -> bool {
        let file = self.frame.as_ref().and_then(|frame| frame.file.as_deref()).unwrap_or_default();
        self.runtime.is_none() && !runtime::is_standard(self.function().unwrap_or_default(), file)
    }

    /// The text of its line, unless the file has been edited since the module was built.
    fn code(&self) -> Option<String> {
        let Frame { file, line, .. } = self.frame.as_ref()?;
        let path = Path::new(file.as_ref()?);
        let (source, built) = (path.metadata().ok()?, self.module?.path.metadata().ok()?);
        let is_current = source.modified().ok()? <= built.modified().ok()?;
        let text = (source.is_file() && source.len() <= MAX_SOURCE && is_current)
            .then(|| fs::read(path).ok())??;
        let text = String::from_utf8_lossy(&text);
        let words = text.lines().nth((*line)?.checked_sub(1)? as usize)?.split_whitespace();
        let mut line = printable(words.collect::<Vec<_>>().join(" ").as_bytes());
        if let Some((end, _)) = line.char_indices().nth(MAX_LINE) {
            line.replace_range(end.., "…");
        }
        Some(line)
    }

    fn line(&self) -> String {
        let source = self.frame.as_ref().and_then(Frame::short_source);
        let place = source.unwrap_or_else(|| self.offset.clone());
        self.function().map_or_else(|| place.clone(), |function| format!("{place} in {function}"))
    }
}

/// What lies between the program's line and the heap: `inner`, innermost first.
fn detour(inner: &[Located], has_line: bool) -> Option<String> {
    let (first, last) = (inner.first()?, inner.last()?);
    let called = last.function().map(plain_name).filter(|_| has_line);
    // `new` does nothing but call `malloc`.
    let runtime = inner.iter().find(|it| !it.function().is_some_and(is_operator)).unwrap_or(first);
    let mut text = match (runtime.runtime, called) {
        (Some(_), Some(called)) if is_operator(&called) => format!("through {called}"),
        (Some(library), Some(called)) if last.runtime == Some(library) => {
            format!("inside {library}'s {called}")
        }
        (Some(library), Some(called)) => format!("inside {library}, through {called}"),
        (Some(library), None) if last.runtime == Some(LOADER) && library != LOADER => {
            format!("inside {library}, as the program starts")
        }
        (Some(library), None) => format!("inside {library}"),
        (None, called) => format!("through {}", called?),
    };
    if inner.iter().any(|it| it.function().is_some_and(|name| name.ends_with("_doallocate"))) {
        text += " (a stdio buffer)";
    }
    Some(text)
}

fn is_operator(function: &str) -> bool {
    function.starts_with("operator new") || function.starts_with("operator delete")
}
