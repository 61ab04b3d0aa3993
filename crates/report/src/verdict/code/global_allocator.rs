//! Whether a Rust program's blocks come from malloc.
//!
//! A `#[global_allocator]` leaves malloc in place for libc, so from inside the process nothing is
//! amiss. Many only count and then call `System`, so having one is not enough: this follows the
//! calls from `__rust_alloc`, and sees if they get to malloc.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SymbolKind,
};

use crate::symbols::table::{self, Elf};

/// Wrappers in an unoptimised build nest about this deep.
const MAX_CALLS: usize = 8;

/// Texts in the error messages of jemalloc, mimalloc and snmalloc. They outlast `strip`, and
/// link-time optimisation, which leaves no `__rust_alloc`.
const ALLOCATOR_TEXTS: [&str; 3] = ["<jemalloc>: ", "mimalloc: warning: ", "snmalloc: "];

pub fn bypasses_malloc(program: &Path) -> bool {
    let Some(bytes) = table::map(program) else { return false };
    let Ok(file) = Elf::parse(&*bytes) else { return false };
    let has = |section, text: &str| {
        let bytes = file.section_by_name(section).and_then(|section| section.data().ok());
        bytes.is_some_and(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    };
    if !has(".comment", "rustc version") {
        return false;
    }
    let defined = |end: &str| {
        let is_named = |name: &[u8]| name.ends_with(end.as_bytes());
        file.symbols()
            .find(|symbol| symbol.is_definition() && symbol.name_bytes().is_ok_and(is_named))
    };
    // The default allocator's function is linked only if the program names no other.
    if defined("__rdl_alloc").is_some() {
        return false;
    }
    match defined("__rust_alloc") {
        Some(entry) if file.architecture() == Architecture::X86_64 => {
            !Calls::new(&file).reach_malloc(entry.address())
        }
        _ => ALLOCATOR_TEXTS.iter().any(|text| has(".rodata", text)),
    }
}

/// What an x86-64 instruction can name to make a call.
struct Calls<'a> {
    code: HashMap<u64, &'a [u8]>,
    /// Slots of the global offset table that hold one of the program's own functions.
    slots: HashMap<u64, u64>,
    /// Those that hold an allocating function of libc, or lead to another library's Rust code.
    exits: HashSet<u64>,
}

impl<'a> Calls<'a> {
    fn new(file: &Elf<'a>) -> Self {
        let mut calls = Self { code: HashMap::new(), slots: HashMap::new(), exits: HashSet::new() };
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let section = symbol.section_index().and_then(|at| file.section_by_index(at).ok());
            let code = section
                .and_then(|section| section.data_range(symbol.address(), symbol.size()).ok()?);
            // Any function may panic, and a panic allocates.
            if let Some(code) = code
                && !symbol.name().is_ok_and(|name| name.contains("panic"))
            {
                calls.code.insert(symbol.address(), code);
            }
        }
        let imports = file.dynamic_symbol_table();
        for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                calls.slots.insert(slot, relocation.addend() as u64);
                continue;
            };
            let name =
                imports.as_ref().and_then(|all| all.symbol_by_index(index).ok()?.name().ok());
            if name.is_some_and(|name| {
                ["malloc", "calloc", "posix_memalign", "aligned_alloc", "memalign"].contains(&name)
                    || name.ends_with("__rdl_alloc")
            }) {
                calls.exits.insert(slot);
            }
        }
        calls
    }

    fn reach_malloc(mut self, entry: u64) -> bool {
        let mut callers = vec![entry];
        for _ in 0..MAX_CALLS {
            let mut callees = Vec::new();
            for start in callers {
                for target in targets(start, self.code.remove(&start).unwrap_or_default()) {
                    if self.exits.contains(&target) {
                        return true;
                    }
                    callees.push(*self.slots.get(&target).unwrap_or(&target));
                }
            }
            callers = callees;
        }
        false
    }
}

/// The addresses that the code at `start` may call, jump to or load from. Trying every offset needs
/// no decoder, and other bytes will hardly ever name exactly a function or a slot.
fn targets(start: u64, code: &[u8]) -> impl Iterator<Item = u64> {
    (start + 5..).zip(code.array_windows()).filter_map(
        |(end, &[before, ref distance @ ..]): (u64, &[u8; 5])| {
            let is_relative = matches!(before, 0xe8 | 0xe9 | 0x80..=0x8f) || before & 0xc7 == 0x05;
            is_relative.then(|| end.wrapping_add_signed(i32::from_le_bytes(*distance).into()))
        },
    )
}
