//! All the names that a module's symbol tables have for a function.
//!
//! DWARF has one, and often not the one that people know: `__GI___strdup` for `strdup`. Suppressions
//! use any of them.

use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

use super::Module;

pub type Elf<'a> = ElfFile64<'a, Endianness>;

/// The functions of a module, by address.
#[derive(Default)]
pub struct Table {
    functions: Vec<Function>,
    names: String,
}

struct Function {
    start: u64,
    end: u64,
    name: std::ops::Range<usize>,
}

impl Table {
    /// It is empty if the file is gone, or is not the build that ran.
    pub fn read(module: &Module) -> Self {
        let mut table = Self::default();
        for bytes in [Some(module.path.clone()), debug_file(module)].iter().flatten().flat_map(map)
        {
            if let Ok(file) = Elf::parse(&*bytes)
                && file.build_id().ok().flatten().unwrap_or_default() == module.build_id
            {
                table.add(&file);
            }
        }
        table.functions.sort_unstable_by_key(|function| function.start);
        table
    }

    fn add(&mut self, file: &Elf) {
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            if symbol.kind() == SymbolKind::Text
                && symbol.size() > 0
                && !symbol.is_undefined()
                && let Ok(name) = symbol.name()
            {
                let (start, first) = (symbol.address(), self.names.len());
                self.names += unversioned(name);
                let (end, name) = (start.saturating_add(symbol.size()), first..self.names.len());
                self.functions.push(Function { start, end, name });
            }
        }
    }

    /// The names of the function at `address`, the best known first.
    pub fn names(&self, address: u64) -> Vec<String> {
        let before = &self.functions[..self.functions.partition_point(|f| f.start <= address)];
        let nearest = before.chunk_by(|a, b| a.start == b.start).next_back().unwrap_or_default();
        let mut names: Vec<_> = (nearest.iter())
            .filter(|function| address < function.end)
            .map(|function| &self.names[function.name.clone()])
            .collect();
        names.sort_unstable_by_key(|&name| (name.starts_with('_'), name.len(), name));
        names.dedup();
        names.into_iter().map(String::from).collect()
    }
}

/// `fopen` for `fopen@@GLIBC_2.2.5`.
pub fn unversioned(symbol: &str) -> &str {
    symbol.split_once('@').map_or(symbol, |(name, _)| name)
}

pub fn map(path: impl AsRef<Path>) -> Option<Mmap> {
    // Opening a pipe would wait for ever.
    let file = path.as_ref().is_file().then(|| File::open(path))?.ok()?;
    // SAFETY: the bytes are only parsed, with every offset checked, so a change to the file can at
    // worst give a wrong name.
    unsafe { Mmap::map(&file) }.ok()
}

/// Where a distribution's debug package puts the module's full symbol table.
fn debug_file(module: &Module) -> Option<PathBuf> {
    let (first, rest) = module.build_id.split_first()?;
    let mut path = format!("/usr/lib/debug/.build-id/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(path, "{byte:02x}")).ok()?;
    Some((path + ".debug").into())
}
