//! An ELF file's text, data and bss, as `size` counts them.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use clearheap_text::{BOLD, DIM, Number, Table, printable};
use serde::Serialize;

use crate::address::Address;
use crate::elf::{Binary, ElfFile, Section, Segment, Symbol};

#[derive(Serialize)]
pub struct FileLayout {
    file: String,
    bits: u32,
    text: u64,
    data: u64,
    bss: u64,
    sections: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    section: Named,
    segment: Segment,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbols: Option<Vec<Named>>,
}

/// A section or a symbol.
#[derive(Serialize)]
pub struct Named {
    pub name: String,
    pub address: Address,
    pub size: u64,
}

impl Named {
    /// `bias` is how far the loader has moved the file.
    pub fn symbol(symbol: &Symbol, bias: u64) -> Self {
        Self { name: symbol.name(), address: symbol.span.start + bias, size: symbol.span.len() }
    }
}

impl FileLayout {
    pub fn new(file: &ElfFile, binary: &Binary, with_symbols: bool) -> Self {
        let symbols = with_symbols.then(|| binary.symbols());
        let entry = |section: Section| Entry {
            symbols: symbols
                .as_ref()
                .map(|all| section.symbols(all).iter().map(|s| Named::symbol(s, 0)).collect()),
            segment: section.segment,
            section: Named {
                name: section.name,
                address: section.span.start,
                size: section.span.len(),
            },
        };
        let sections: Vec<_> = binary.sections().into_iter().map(entry).collect();
        let [text, data, bss] = Segment::ALL.map(|segment| {
            let sizes = sections
                .iter()
                .filter(|entry| entry.segment == segment)
                .map(|entry| entry.section.size);
            sizes.fold(0, u64::saturating_add)
        });
        Self {
            file: printable(file.path.as_os_str().as_bytes()),
            bits: binary.bits(),
            text,
            data,
            bss,
            sections,
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{BOLD}{}{BOLD:#}: {}-bit ELF\n", self.file, self.bits)?;
        let meanings = [
            "code and constants, which processes share",
            "variables whose first values are in the file",
            "variables that start as zeros, and take no room in the file",
        ];
        let mut table = Table::new(["", ">address", ">bytes", ""]);
        for ((segment, total), meaning) in
            Segment::ALL.into_iter().zip([self.text, self.data, self.bss]).zip(meanings)
        {
            table.styled_row(BOLD, [&segment.name(), &"", &Number(total), &meaning]);
            for Entry { section, symbols, .. } in
                self.sections.iter().filter(|entry| entry.segment == segment)
            {
                table.row([
                    &format!("  {}", section.name),
                    &section.address,
                    &Number(section.size),
                    &"",
                ]);
                for symbol in symbols.iter().flatten() {
                    table.styled_row(
                        DIM,
                        [&"", &symbol.address, &Number(symbol.size), &symbol.name],
                    );
                }
            }
        }
        table.write(out)
    }
}
