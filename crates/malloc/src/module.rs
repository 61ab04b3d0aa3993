//! A loaded program or shared library, and what its symbol table tells the loader.

use core::ffi::{CStr, c_int, c_void};
use core::slice;

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};

/// The definition of `name` in `scope`, a handle or one of the two pseudo-handles; or null.
pub(crate) fn find(scope: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: callers pass such a scope.
    unsafe { libc::dlsym(scope, name.as_ptr()) }
}

/// Its file's addresses are offsets from `base`.
pub(crate) struct Module {
    base: *mut u8,
    segments: &'static [Elf64_Phdr],
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.base == other.base
    }
}

impl Module {
    /// The module that holds `address`, and that is never unloaded. It takes a lock of the loader's.
    /// `dladdr` would also search every symbol, of which a C++ runtime has thousands.
    pub fn holding(address: *const c_void) -> Option<Self> {
        type Search = (usize, Option<Module>);
        unsafe extern "C" fn visit(
            info: *mut dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes a module, and passes the search on.
            let (info, (address, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: the headers stay as long as the module.
            let segments = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            let offset = (*address as u64).wrapping_sub(info.dlpi_addr);
            let holds = |it: &Elf64_Phdr| {
                it.p_type == libc::PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz
            };
            *found = segments
                .iter()
                .any(holds)
                .then_some(Module { base: info.dlpi_addr as _, segments });
            found.is_some().into()
        }
        let mut search: Search = (address.addr(), None);
        // SAFETY: `visit` takes a search.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// Makes each of its functions that is named stand for another address in later lookups, or
    /// for nothing if that is null. One thread at a time may do so.
    pub fn redefine<'name>(
        &self,
        functions: impl IntoIterator<Item = (&'name CStr, *mut c_void)>,
    ) -> Option<()> {
        const GLOBAL_FUNCTION: u8 = 0x12;
        let table = SymbolTable::of(self)?;
        let offset = (table.symbols.addr() - self.base.addr()) as u64;
        let segment = self.segments.iter().find(|segment| {
            segment.p_type == libc::PT_LOAD && segment.p_vaddr == 0 && offset < segment.p_memsz
        })?;
        // Some linkers put code in this segment, and other threads may be running it.
        let mut access = MprotectFlags::READ;
        access.set(MprotectFlags::EXEC, segment.p_flags & libc::PF_X != 0);
        // SAFETY: the segment loses none of its rights.
        let allow =
            |access| unsafe { mprotect(self.base.cast(), segment.p_memsz as usize, access) };

        allow(access | MprotectFlags::WRITE).ok()?;
        for (name, target) in functions {
            // The loader passes over a symbol whose value is 0.
            let value =
                if target.is_null() { 0 } else { target.addr().wrapping_sub(self.base.addr()) };
            // SAFETY: the table is writable now, and no lookup that is under way ends at this symbol.
            table.for_each_version(name, |symbol| unsafe {
                (*symbol).st_value = value as u64;
                // It may have been an indirect function, which the loader would call.
                (*symbol).st_info = GLOBAL_FUNCTION;
            });
        }
        allow(access).ok()
    }
}

/// The dynamic symbols, their names, and the GNU hash table that finds them.
struct SymbolTable {
    symbols: *mut Elf64_Sym,
    names: *const u8,
    hashes: *const u32,
}

impl SymbolTable {
    fn of(module: &Module) -> Option<Self> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let dynamic = module.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        // SAFETY: the segment is pairs of a tag and a value.
        let entries: &[[usize; 2]] = unsafe {
            let first = module.base.add(dynamic.p_vaddr as usize).cast();
            slice::from_raw_parts(first, dynamic.p_memsz as usize / size_of::<[usize; 2]>())
        };
        // The loader has turned these values from offsets into addresses.
        let pointer =
            |tag| Some(module.base.with_addr(entries.iter().find(|entry| entry[0] == tag)?[1]));
        Some(Self {
            symbols: pointer(DT_SYMTAB)?.cast(),
            names: pointer(DT_STRTAB)?,
            hashes: pointer(DT_GNU_HASH)?.cast(),
        })
    }

    fn for_each_version(&self, name: &CStr, visit: impl Fn(*mut Elf64_Sym)) {
        let step = |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(u32::from(byte));
        let hash = name.to_bytes().iter().fold(5381, step) as usize;
        // SAFETY: the table is four words, a Bloom filter of double words, each bucket's first
        // symbol, and a word for each symbol from `first_hashed` on, which is odd if it ends a bucket.
        unsafe {
            let word = |index| *self.hashes.add(index) as usize;
            let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
            let mut index = word(buckets + hash % bucket_count);
            while index != 0 {
                let symbol = self.symbols.add(index);
                if CStr::from_ptr(self.names.add((*symbol).st_name as usize).cast()) == name {
                    visit(symbol);
                }
                let is_last = word(buckets + bucket_count + index - first_hashed) % 2 == 1;
                index = if is_last { 0 } else { index + 1 };
            }
        }
    }
}
