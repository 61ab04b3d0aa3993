//! The type of a C++ object with virtual functions, by the Itanium ABI. It needs no symbols.
//!
//! ```text
//!  object: | vptr | ...          vtable: | 0 | type_info | functions ...
//!             '──────────────────────────────────────────^
//!  type_info: | vptr | name |    name: "N3app6WidgetE"
//! ```

use rustc_hash::FxHashMap;

use crate::address::{Address, holder};
use crate::elf::{ElfFile, demangle};
use crate::target::{Backing, Module, Target};

pub struct CppTypes<'a> {
    target: &'a Target,
    modules: Vec<Module<'a>>,
    files: FxHashMap<Address, Option<ElfFile>>,
    /// By vptr.
    known: FxHashMap<Address, Option<usize>>,
    pub names: Vec<String>,
}

impl<'a> CppTypes<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            target,
            modules: target.modules(),
            files: FxHashMap::default(),
            known: FxHashMap::default(),
            names: Vec::new(),
        }
    }

    /// The index in `names` of the type of an object that starts with `first_word`.
    pub fn of(&mut self, first_word: Address) -> Option<usize> {
        holder(&self.modules, first_word, |module| module.span)?;
        if let Some(&known) = self.known.get(&first_word) {
            return known;
        }
        let index = self.name(first_word).map(|name| {
            self.names.push(name);
            self.names.len() - 1
        });
        *self.known.entry(first_word).or_insert(index)
    }

    fn name(&mut self, vptr: Address) -> Option<String> {
        const LONGEST: usize = 4096;
        let (machine, word) = (self.target.machine, self.target.word_size());
        let mut pair = |address| {
            let bytes = self.constant(address, 2 * word as usize)?;
            (bytes.len() as u64 == 2 * word).then(|| machine.words(&bytes).map(Address))
        };
        let [Address::NULL, type_info] = pair(vptr - 2 * word)? else { return None };
        let [_, name] = pair(type_info)?;
        let text = self.constant(name, LONGEST)?;
        let name = &text[..memchr::memchr(0, &text)?];
        // GCC puts a star before the name of a type that is local to its file.
        let name = name.strip_prefix(b"*").unwrap_or(name);
        let is_class =
            name.first().is_some_and(|first| first.is_ascii_digit() || b"NSZ".contains(first));
        let plain = demangle(&[b"_ZTS", name].concat());
        plain.strip_prefix("typeinfo name for ").filter(|_| is_class).map(String::from)
    }

    /// Up to `len` bytes of a module. A core leaves out the pages that are as in the file.
    fn constant(&mut self, address: Address, len: usize) -> Option<Vec<u8>> {
        let module = holder(&self.modules, address, |module| module.span)?;
        let mut bytes = vec![0; len];
        if let read @ 1.. = self.target.read(address, &mut bytes) {
            bytes.truncate(read);
            return Some(bytes);
        }
        let mapping = self.target.mapping(address)?;
        let Backing::File { offset, .. } = mapping.backing else { return None };
        let file = self
            .files
            .entry(module.span.start)
            .or_insert_with(|| self.target.file_of(module))
            .as_ref()?;
        let rest = file.bytes.get(offset.checked_add(address - mapping.span.start)? as usize..)?;
        Some(rest[..len.min(rest.len())].into())
    }
}
