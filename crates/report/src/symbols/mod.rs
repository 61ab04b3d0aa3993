//! From an address in a module to its function, file and line.

pub(crate) mod table;

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use blazesym::helper::{ElfResolver, read_elf_build_id};
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use cpp_demangle::DemangleOptions;
use serde::Serialize;

use self::table::Table;

/// A program or a shared library, as a process loaded it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// Where the file was.
    pub path: PathBuf,
    /// Empty if the linker gave it none.
    pub build_id: Vec<u8>,
}

/// An address as the module's own symbols and `addr2line` count it: without the loader's bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

/// One call in the source. An address has several where calls were inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    /// Demangled.
    pub function: String,
    /// As the linker knows it.
    #[serde(skip)]
    pub symbol: String,
    /// The source file, if there is debug information.
    pub file: Option<String>,
    /// The line in `file`.
    pub line: Option<u32>,
}

/// Why a module gives no names at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unusable {
    /// The file is missing or damaged.
    Unreadable(String),
    /// Another build has taken the file's place, and its names would be wrong.
    Replaced,
}

impl Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(cause) => f.write_str(cause),
            Self::Replaced => f.write_str("it is not the build that ran"),
        }
    }
}

/// Reads symbol tables and DWARF, also from separate debug files, and keeps each module open.
#[derive(Default)]
pub struct Resolver {
    opened: HashMap<Module, Result<ElfResolver, Unusable>>,
    tables: HashMap<Module, Table>,
}

impl Resolver {
    /// The frames at `address`, innermost first. There are none in a stripped function.
    ///
    /// The address must lie inside the instruction, as those of the probe's stacks do.
    pub fn resolve(
        &mut self,
        module: &Module,
        address: FileAddress,
    ) -> Result<Vec<Frame>, Unusable> {
        if !self.opened.contains_key(module) {
            self.opened.insert(module.clone(), open(module));
        }
        let file = self.opened[module].as_ref().map_err(Unusable::clone)?;
        let Ok(Ok(outer)) = file.find_sym(address.0, &FindSymOpts::CodeInfoAndInlined) else {
            return Ok(Vec::new());
        };
        let inlined = outer.inlined.iter().rev();
        let mut frames: Vec<_> =
            inlined.map(|inner| Frame::at(&inner.name, inner.code_info.as_ref())).collect();
        let mut called = Frame::at(outer.name, outer.code_info.as_deref());
        // GCC's DWARF does not say whose lambda it is.
        if called.symbol == "operator()"
            && let Some(named) = self.skim(module, address)
        {
            called = Frame { file: called.file, line: called.line, ..named };
        }
        frames.push(called);
        Ok(frames)
    }

    /// The function at `address` by the symbol tables alone, which are much quicker to open.
    pub fn skim(&mut self, module: &Module, address: FileAddress) -> Option<Frame> {
        let table = self.tables.entry(module.clone()).or_insert_with(|| Table::read(module));
        Some(Frame::new(table.names(address.0).first()?, None, None))
    }

    /// Gives back the memory that the open modules take. They are opened again on demand.
    pub fn trim_to(&mut self, modules: usize) {
        if self.opened.len().max(self.tables.len()) > modules {
            *self = Self::default();
        }
    }
}

fn open(module: &Module) -> Result<ElfResolver, Unusable> {
    // Opening a pipe, which a trace may name, would wait for ever.
    let metadata =
        module.path.metadata().map_err(|cause| Unusable::Unreadable(cause.to_string()))?;
    if !metadata.is_file() {
        return Err(Unusable::Unreadable("it is not a regular file".into()));
    }
    let unreadable = |cause: blazesym::Error| Unusable::Unreadable(cause.to_string());
    let build_id = read_elf_build_id(&module.path).map_err(unreadable)?;
    if build_id.as_deref().unwrap_or_default() != module.build_id {
        return Err(Unusable::Replaced);
    }
    ElfResolver::open(&module.path).map_err(unreadable)
}

impl Module {
    /// The last part of its path.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether it is libc or the loader.
    pub fn is_glibc(&self) -> bool {
        let name = self.name();
        name.starts_with("libc.so") || name.starts_with("ld-linux")
    }
}

impl Frame {
    /// A frame in the function that the linker calls `symbol`.
    pub fn new(symbol: &str, file: Option<String>, line: Option<u32>) -> Self {
        Self { function: demangle(symbol), symbol: symbol.into(), file, line }
    }

    fn at(symbol: &str, source: Option<&CodeInfo>) -> Self {
        let file = source.map(|source| source.to_path().to_string_lossy().into_owned());
        // Line 0 is DWARF's word for code that belongs to no line.
        Self::new(symbol, file, source.and_then(|source| source.line).filter(|&line| line != 0))
    }

    /// `name.c:12`, without the folders.
    pub fn short_source(&self) -> Option<String> {
        let name = Path::new(self.file.as_ref()?).file_name()?.display();
        Some(self.line.map_or_else(|| name.to_string(), |line| format!("{name}:{line}")))
    }
}

pub(crate) fn demangle(symbol: &str) -> String {
    let symbol = table::unversioned(symbol);
    // Rust comes first, because its older names are valid C++ names too.
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    // Without the prefix, a C function called `f` would be read as the type `float`.
    let cpp = symbol.starts_with("_Z").then(|| {
        let options = DemangleOptions::new().no_return_type();
        // Of a signature that is beyond it, such as `std::make_shared`'s, it still reads the name.
        let (parsed, _) = cpp_demangle::Symbol::with_tail(symbol).ok()?;
        let name_only = |_| parsed.demangle_with_options(&options.no_params());
        parsed.demangle_with_options(&options).or_else(name_only).ok()
    });
    cpp.flatten().unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_is_demangled_as_its_own() {
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("fopen@@GLIBC_2.2.5"), "fopen");
        assert_eq!(demangle("_ZN4shop4Cart3addEi"), "shop::Cart::add(int)");
        assert_eq!(demangle("_ZN4shop4Cart3add17h0123456789abcdefE"), "shop::Cart::add");
        let hard = "_ZSt11make_sharedINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEJS5_EESt10\
                    shared_ptrINSt9enable_ifIXntsrSt8is_arrayIT_E5valueES9_E4typeEEDpOT0_";
        assert!(demangle(hard).starts_with("std::make_shared<std::"), "{}", demangle(hard));
        assert_eq!(demangle("_RNvCs123_4shop3add"), "shop::add");
    }
}
