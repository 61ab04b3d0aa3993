//! What one address is.

use std::io::{self, Write};

use clearheap_text::count;
use serde::Serialize;

use super::areas::{self, Owner, Purpose};
use crate::address::{Address, holder};
use crate::elf::{Binary, ElfFile};
use crate::error::{Error, Result};
use crate::heap::{Chunk, Depth, Findings, Heap, State};
use crate::target::{Reader, Target, file_name};
use crate::view::Row;

#[derive(Default, Serialize)]
pub struct Place {
    address: Address,
    /// `None` where nothing is mapped.
    #[serde(flatten)]
    purpose: Option<Purpose>,
    section: Option<String>,
    symbol: Option<String>,
    chunk: Option<Row>,
    /// From the symbol or else the section, from the block, or from the stack pointer.
    offset: Option<i64>,
    description: String,
}

impl Place {
    pub fn in_file(file: &ElfFile, binary: &Binary, address: Address) -> Result<Self> {
        if !binary.is_linked() {
            return Err(Error::NotLinked(file.path.clone()));
        }
        let mut place = Self { address, ..Self::default() };
        let name = file_name(&file.path);
        place.description = place
            .look_up(binary, address, Owner { module: name.clone(), library: false })
            .unwrap_or_else(|| format!("{address} is in no section of {name}."));
        Ok(place)
    }

    /// Lets the process go as soon as the heap has been read, if that is needed at all.
    pub fn in_process(target: &Target, heap: Option<&Heap>, address: Address) -> (Self, Findings) {
        let mut place = Self { address, ..Self::default() };
        let around =
            heap.filter(|heap| holder(&heap.regions, address, |region| region.span).is_some());
        let findings = around.map(|heap| place.find_chunk(heap)).unwrap_or_default();
        target.resume();

        let areas = areas::all(target, heap);
        place.purpose = holder(&areas, address, |area| area.span).map(|area| area.purpose.clone());
        place.description = place.describe(target);
        (place, findings)
    }

    fn find_chunk(&mut self, heap: &Heap) -> Findings {
        let mut found: Option<Chunk> = None;
        let findings = heap.walk(Depth::Links, |chunk| {
            // A block's last word lies in the next chunk, so the first to claim it has it.
            if found.is_none()
                && (chunk.block.contains(self.address) || chunk.extent.contains(self.address))
            {
                found = Some(*chunk);
            }
        });
        self.offset = found.map(|chunk| (self.address - chunk.address()) as i64);
        self.chunk = found.map(|chunk| Row::read(heap, &mut Reader::new(heap.target), &chunk));
        findings
    }

    fn describe(&mut self, target: &Target) -> String {
        let address = self.address;
        let Some(purpose) = self.purpose.clone() else {
            return format!("{address} is not mapped.");
        };
        let (what, whose) = purpose.label();
        if let Some(row) = &self.chunk {
            return in_chunk(address, row);
        }
        match &purpose {
            Purpose::Text(owner) | Purpose::Data(owner) | Purpose::Bss(owner) => {
                let found = self.in_module(target, owner);
                found.unwrap_or_else(|| format!("{address} is in the {what} of {whose}."))
            }
            Purpose::Stack { thread, .. } => {
                let thread = target.threads.iter().find(|candidate| Some(candidate.id) == *thread);
                let pointer = thread
                    .filter(|thread| target.stack(thread).is_some())
                    .and_then(|thread| thread.stack_pointer);
                self.offset = pointer.map(|pointer| (address - pointer) as i64);
                let side = |offset: i64| {
                    let side = if offset < 0 { "below" } else { "above" };
                    format!(", {} {side} its stack pointer", count(offset.unsigned_abs(), "byte"))
                };
                format!(
                    "{address} is in the stack of {whose}{}.",
                    self.offset.map(side).unwrap_or_default()
                )
            }
            Purpose::Reserved => format!(
                "{address} is reserved but may not be touched: a guard page, or room to grow."
            ),
            Purpose::Bookkeeping => format!("{address} is in malloc's own records."),
            Purpose::File { .. } => format!("{address} is in a mapping of the file {whose}."),
            Purpose::Kernel { .. } => format!("{address} is in the kernel's {whose}."),
            _ => format!(
                "{address} is in an anonymous mapping{}{whose}.",
                if whose.is_empty() { "" } else { ", " }
            ),
        }
    }

    fn in_module(&mut self, target: &Target, owner: &Owner) -> Option<String> {
        let module =
            target.modules().into_iter().rfind(|module| module.span.start <= self.address)?;
        let file = target.file_of(&module)?;
        let binary = file.parse().ok()?;
        self.look_up(&binary, self.address - areas::bias(&module, &binary), owner.clone())
    }

    /// `linked` is the address as the file knows it.
    fn look_up(&mut self, binary: &Binary, linked: Address, owner: Owner) -> Option<String> {
        let section =
            binary.sections().into_iter().find(|s| s.has_memory() && s.span.contains(linked))?;
        let all = binary.symbols();
        let symbol = section
            .symbols(&all)
            .iter()
            .rfind(|s| !section.thread_local && s.span.contains(linked));
        let offset = linked - symbol.map_or(section.span.start, |symbol| symbol.span.start);
        self.symbol = symbol.map(|symbol| symbol.name());

        let (address, name, segment, module) =
            (self.address, &section.name, section.segment.name(), &owner.module);
        let plus = if offset == 0 { String::new() } else { format!("+{offset:#x}") };
        let description = match &self.symbol {
            Some(symbol) => format!(
                "{address} is {symbol}{plus}, in the {segment} of {module} (section {name})."
            ),
            None => format!("{address} is {name}{plus}, in the {segment} of {module}."),
        };
        self.offset = Some(offset as i64);
        self.purpose = Some(Purpose::in_module(section.segment, owner));
        self.section = Some(section.name);
        Some(description)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.description)?;
        self.chunk.as_ref().map_or(Ok(()), |row| row.write_alone(out))
    }
}

fn in_chunk(address: Address, Row { chunk, arena, .. }: &Row) -> String {
    let home = arena.map_or("a mapping of its own".into(), |arena| format!("arena {arena}"));
    let state = match chunk.state {
        State::InUse => "in use",
        State::Tcache => "freed and in a tcache",
        State::Fastbin => "freed and in a fastbin",
        State::Depot => "freed and in the depot",
        State::Unsorted => "free and in the unsorted bin",
        State::SmallBin => "free and in a small bin",
        State::LargeBin => "free and in a large bin",
        State::Tree | State::Free => "free",
        State::Top => return format!("{address} is in the top chunk of {home}, which is free."),
        State::Bookkeeping | State::Fence => {
            return format!("{address} is in malloc's own records, in {home}.");
        }
        State::Foreign => {
            return format!("{address} is in memory that other code than malloc took with sbrk.");
        }
        State::Unknown => {
            return format!("{address} is in a part of {home} that is damaged or unreadable.");
        }
    };
    let position = match address - chunk.address() {
        0 => "the start of".into(),
        offset if chunk.block.contains(address) => format!("{} into", count(offset, "byte")),
        _ if address < chunk.address() => "in the header of".into(),
        _ => "just past the end of".into(),
    };
    format!(
        "{address} is {position} a heap block of {}, {state}, in {home}.",
        count(chunk.block.len(), "usable byte")
    )
}
