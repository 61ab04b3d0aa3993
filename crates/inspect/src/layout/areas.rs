//! Cuts the mappings of a process into areas, each with one purpose.
//!
//! The kernel merges neighbours that are alike, so one mapping may hold a library's bss, a mapped
//! chunk and a stack. Each known purpose therefore claims its span, the surest first, and only what
//! is left goes by the kernel's name for it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use clearheap_text::printable;
use serde::Serialize;

use crate::address::{Address, Span};
use crate::elf::{Binary, Segment};
use crate::heap::Heap;
use crate::target::{Backing, Mapping, Module, Permissions, Target};

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Purpose {
    Text(Owner),
    Data(Owner),
    Bss(Owner),
    /// A region of the main arena.
    Heap,
    Arena {
        arena: usize,
    },
    MappedChunk,
    /// The allocator's records outside its regions.
    Bookkeeping,
    Stack {
        thread: Option<u32>,
        main: bool,
    },
    /// Addresses that are taken, but may not be touched: guard pages, and room to grow.
    Reserved,
    Anonymous {
        name: String,
    },
    Kernel {
        name: String,
    },
    File {
        name: String,
    },
}

/// A program or a library.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub module: String,
    pub library: bool,
}

impl Purpose {
    pub fn in_module(segment: Segment, owner: Owner) -> Self {
        match segment {
            Segment::Text => Self::Text(owner),
            Segment::Data => Self::Data(owner),
            Segment::Bss => Self::Bss(owner),
        }
    }

    pub fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Text(owner) | Self::Data(owner) | Self::Bss(owner) => Some(owner),
            _ => None,
        }
    }

    /// A word for it, and whose it is.
    pub fn label(&self) -> (&'static str, String) {
        match self {
            Self::Text(owner) => ("text", owner.module.clone()),
            Self::Data(owner) => ("data", owner.module.clone()),
            Self::Bss(owner) => ("bss", owner.module.clone()),
            Self::Heap => ("heap", "arena 0".into()),
            Self::Arena { arena } => ("heap", format!("arena {arena}")),
            Self::MappedChunk => ("mapped chunk", String::new()),
            Self::Bookkeeping => ("bookkeeping", "malloc".into()),
            Self::Stack { thread: Some(id), main: false } => ("stack", format!("thread {id}")),
            Self::Stack { thread: Some(id), main: true } => {
                ("stack", format!("thread {id} (main)"))
            }
            Self::Stack { thread: None, .. } => ("stack", "the main thread".into()),
            Self::Reserved => ("reserved", String::new()),
            Self::Anonymous { name } => ("anonymous", name.clone()),
            Self::Kernel { name } => ("kernel", name.clone()),
            Self::File { name } => ("file", name.clone()),
        }
    }

    /// What the kernel alone says of a mapping.
    fn of(mapping: &Mapping, target: &Target) -> Self {
        match &mapping.backing {
            Backing::Anonymous { .. } if !mapping.permissions.read => Self::Reserved,
            Backing::Anonymous { name } if name == "[stack]" => {
                Self::Stack { thread: target.identity.pid, main: true }
            }
            Backing::Anonymous { name } => Self::Anonymous { name: name.clone() },
            Backing::Kernel { name } => Self::Kernel { name: name.clone() },
            Backing::File { path, .. } => {
                Self::File { name: printable(path.as_os_str().as_bytes()) }
            }
        }
    }
}

pub struct Area {
    pub span: Span,
    pub permissions: Permissions,
    pub purpose: Purpose,
}

/// Disjoint spans by their start.
#[derive(Default)]
struct Claims(BTreeMap<Address, (Address, Purpose)>);

impl Claims {
    /// Takes what of `span` nobody has claimed yet.
    fn add(&mut self, span: Span, purpose: &Purpose) {
        let taken: Vec<_> = self.within(span).map(|(span, _)| span).collect();
        for part in span.without(&taken) {
            self.0.insert(part.start, (part.end, purpose.clone()));
        }
    }

    fn within(&self, span: Span) -> impl Iterator<Item = (Span, &Purpose)> {
        let first = self.0.range(..=span.start).next_back().map_or(span.start, |(&start, _)| start);
        let claims = self.0.range(first..span.end.max(first));
        let parts =
            claims.map(move |(start, (end, purpose))| (start.to(*end).intersection(span), purpose));
        parts.filter(|(part, _)| !part.is_empty())
    }

    fn add_module(&mut self, target: &Target, module: &Module) {
        let owner = Owner::of(target, module);
        let file = target.file_of(module);
        if let Some(binary) = file.as_ref().and_then(|file| file.parse().ok()) {
            let (sections, bias) = (binary.sections(), bias(module, &binary));
            let spans = |segment| {
                let own = sections.iter().filter(move |section| section.segment == segment);
                own.filter(|section| section.has_memory()).map(|section| section.span)
            };
            let hull = |a: Span, b: Span| a.start.min(b.start).to(a.end.max(b.end));
            if let Some(bss) = spans(Segment::Bss).reduce(hull) {
                let end = (bss.end + bias).align_up(target.page_size);
                self.add((bss.start + bias).to(end), &Purpose::Bss(owner.clone()));
            }
            // The loader makes the first of the data read-only, once it has filled that in.
            if let Some(data) = spans(Segment::Data).reduce(hull) {
                let start = (data.start + bias).align_down(target.page_size);
                let span = start.to(module.span.end).intersection(module.span);
                self.add(span, &Purpose::Data(owner.clone()));
            }
        }
        for mapping in target.mappings_in(module.span) {
            let segment = if mapping.permissions.write { Segment::Data } else { Segment::Text };
            self.add(mapping.span, &Purpose::in_module(segment, owner.clone()));
        }
    }
}

impl Owner {
    pub fn of(target: &Target, module: &Module) -> Self {
        Self {
            module: module.name(),
            library: !target.entry.is_some_and(|entry| module.span.contains(entry)),
        }
    }
}

/// How far the loader has moved a module from the addresses in its file.
pub fn bias(module: &Module, binary: &Binary) -> u64 {
    module.span.start - binary.link_base()
}

/// All areas, by address.
pub fn all(target: &Target, heap: Option<&Heap>) -> Vec<Area> {
    let mut claims = Claims::default();
    for region in heap.iter().flat_map(|heap| &heap.regions) {
        let purpose = match region.arena {
            Some(0) => Purpose::Heap,
            Some(arena) => Purpose::Arena { arena },
            None => Purpose::MappedChunk,
        };
        claims.add(region.span, &purpose);
    }
    for module in target.modules() {
        claims.add_module(target, &module);
    }
    for &span in heap.iter().flat_map(|heap| &heap.bookkeeping) {
        claims.add(span.start.to(span.end.align_up(target.page_size)), &Purpose::Bookkeeping);
    }
    // Stacks without guard pages share a mapping, and each begins where the one below it ends.
    let mut stacks: Vec<_> =
        target.threads.iter().filter_map(|t| Some((target.stack(t)?, t.id))).collect();
    stacks.sort();
    for (stack, id) in stacks {
        claims.add(
            stack,
            &Purpose::Stack { thread: Some(id), main: Some(id) == target.identity.pid },
        );
    }

    let mut areas = Vec::new();
    for mapping in &target.mappings {
        claims.add(mapping.span, &Purpose::of(mapping, target));
        let area = |(span, purpose): (Span, &Purpose)| Area {
            span,
            permissions: mapping.permissions,
            purpose: purpose.clone(),
        };
        areas.extend(claims.within(mapping.span).map(area));
    }
    areas
}
