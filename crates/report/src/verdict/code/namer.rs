//! Names the checker's frames. Each address is looked up once, however many processes have it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use clearheap_wire::check;

use super::{BELOW_MAIN, Code, Frame, Role, Stack, global_allocator};
use crate::symbols::table::Table;
use crate::symbols::{self, FileAddress, Module, Resolver};

/// A test suite may run thousands of programs, and each open one keeps its DWARF in memory.
const MAX_OPEN_MODULES: usize = 64;

#[derive(Default)]
pub struct Namer {
    /// Whether stacks go on below `main`.
    shows_start: bool,
    /// Whether glibc's frames get only their functions' names.
    skims_glibc: bool,
    resolver: Resolver,
    modules: HashMap<Module, Rc<Known>>,
}

/// The modules of one process by number, each with its bias.
#[derive(Default)]
pub struct Loaded(HashMap<u32, (Rc<Known>, u64)>);

/// What has been found out about a module. Nothing is read before it is needed.
struct Known {
    module: Module,
    path: OnceCell<Rc<Path>>,
    table: OnceCell<Table>,
    calls: RefCell<HashMap<u64, Vec<Rc<Code>>>>,
    bypasses_malloc: OnceCell<bool>,
}

impl Known {
    /// Without symbolic links, as valgrind has it and suppressions spell it.
    fn path(&self) -> &Rc<Path> {
        let path = &self.module.path;
        self.path.get_or_init(|| path.canonicalize().as_ref().unwrap_or(path).as_path().into())
    }
}

impl Loaded {
    /// The program's own file, which the loader lists first.
    fn program(&self) -> Option<&Known> {
        self.0.get(&1).map(|(known, _)| &**known)
    }

    pub fn executable(&self) -> Option<&Path> {
        self.program().map(|program| &*program.module.path)
    }

    /// Whether the program is written in Rust, and its global allocator never calls malloc.
    pub fn bypasses_malloc(&self) -> bool {
        self.program().is_some_and(|program| {
            let search = || global_allocator::bypasses_malloc(&program.module.path);
            *program.bypasses_malloc.get_or_init(search)
        })
    }
}

impl Namer {
    pub fn new(shows_start: bool, skims_glibc: bool) -> Self {
        Self { shows_start, skims_glibc, ..Self::default() }
    }

    pub fn load(&mut self, loaded: &mut Loaded, module: &clearheap_wire::Module) {
        let path = Path::new(OsStr::from_bytes(module.path));
        let key = Module { path: path.into(), build_id: module.build_id.into() };
        let known = self.modules.entry(key).or_insert_with_key(|module| {
            Rc::new(Known {
                module: module.clone(),
                path: OnceCell::new(),
                table: OnceCell::new(),
                calls: RefCell::default(),
                bypasses_malloc: OnceCell::new(),
            })
        });
        loaded.0.insert(module.number, (known.clone(), module.bias as u64));
    }

    /// `entry`, unless it is empty, is the linker's name for the function inside `frames`.
    pub fn stack(&mut self, loaded: &Loaded, entry: &str, frames: &[check::Frame]) -> Stack {
        let mut stack = Vec::new();
        if !entry.is_empty() {
            let (function, symbols) = (Some(readable(entry)), vec![entry.into()]);
            let code = Code { role: Role::Entry, function, symbols, ..Code::default() };
            stack.push(Frame { address: 0, code: code.into() });
        }
        for &frame in frames {
            stack.extend(self.frames(loaded, frame));
            let function = stack.last().and_then(|frame| frame.code.function.as_deref());
            if !self.shows_start && matches!(function, Some("main" | BELOW_MAIN)) {
                break;
            }
        }
        Stack(stack)
    }

    /// The calls at one address, innermost first. There is at least one.
    pub fn frames(&mut self, loaded: &Loaded, frame: check::Frame) -> Vec<Frame> {
        let unknown = |address| vec![Frame { address: address as u64, code: Rc::default() }];
        let (number, offset) = match frame.place() {
            Ok(place) => place,
            Err(address) => return unknown(address.0),
        };
        let Some((known, bias)) = loaded.0.get(&number) else { return unknown(offset) };
        let offset = offset as u64;
        let mut calls = known.calls.borrow_mut();
        let calls = calls.entry(offset).or_insert_with(|| self.look_up(known, offset));
        let address = bias.wrapping_add(offset);
        calls.iter().map(|code| Frame { address, code: code.clone() }).collect()
    }

    fn look_up(&mut self, known: &Known, offset: u64) -> Vec<Rc<Code>> {
        let module = Some((known.path().clone(), offset));
        let mut symbols = known.table.get_or_init(|| Table::read(&known.module)).names(offset);
        // Decided without DWARF, since libc's takes longer to open than a short program to check.
        if !self.shows_start && symbols.iter().any(|name| name.starts_with("__libc_start_")) {
            symbols.insert(0, BELOW_MAIN.into());
            let function = Some(BELOW_MAIN.into());
            return vec![Code { module, function, symbols, ..Code::default() }.into()];
        }

        self.resolver.trim_to(MAX_OPEN_MODULES);
        let mut frames = match self.skims_glibc && known.module.is_glibc() {
            true => Vec::new(),
            false => self.resolver.resolve(&known.module, FileAddress(offset)).unwrap_or_default(),
        };
        let outer = frames.pop().unwrap_or_default();
        let inlined = frames.into_iter().map(|frame| Code {
            role: Role::Inlined,
            module: module.clone(),
            function: Some(frame.function),
            symbols: vec![frame.symbol],
            file: frame.file,
            line: frame.line,
        });

        // Functions that were merged share an address, and only DWARF knows which one this is.
        let function = match symbols.first() {
            Some(symbol) if outer.function == outer.symbol => Some(readable(symbol)),
            _ => Some(outer.function).filter(|function| !function.is_empty()),
        };
        if !outer.symbol.is_empty() && !symbols.contains(&outer.symbol) {
            symbols.push(outer.symbol);
        }
        // valgrind refuses `clone3`, so its threads start in `clone`, and suppressions say so.
        if function.as_deref() == Some("clone3") {
            symbols.insert(0, "clone".into());
        }
        let (file, line) = (outer.file, outer.line);
        let called =
            Code { role: Role::Called, module: module.clone(), function, symbols, file, line };
        inlined.chain([called]).map(Rc::new).collect()
    }
}

/// Demangled, and without the suffix of a copy that the compiler made, as in `parse.part.0`.
fn readable(symbol: &str) -> String {
    let is_rust = rustc_demangle::try_demangle(symbol).is_ok();
    let symbol = symbol.split('.').next().filter(|_| !is_rust).unwrap_or(symbol);
    symbols::Frame::new(symbol, None, None).function
}
