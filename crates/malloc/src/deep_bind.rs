//! Plugins opened with `RTLD_DEEPBIND`, as PHP and Samba open theirs.
//!
//! Such a plugin looks for `free` in its own dependencies before the preloaded libraries, finds
//! libc's, and hands it the host's blocks. So `dlopen` is wrapped, and before the first such plugin
//! loads, libc's symbol table is made to name the functions that the program uses. A process that
//! opens no such plugin is left as it is.

use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::slice;

use clearheap_alloc::os::lock::Lock;
use clearheap_alloc::os::message::{die, say};
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};
use rustix::mm::{MprotectFlags, mprotect};

/// libc's functions that take or return a block. The others can do no harm, and the probe looks
/// them up whenever they are called.
#[rustfmt::skip]
const NAMES: [&CStr; 21] = [
    c"malloc", c"calloc", c"realloc", c"reallocarray", c"free", c"cfree", c"free_sized",
    c"free_aligned_sized", c"memalign", c"aligned_alloc", c"posix_memalign", c"valloc", c"pvalloc",
    c"malloc_usable_size", c"__libc_malloc", c"__libc_calloc", c"__libc_realloc", c"__libc_free",
    c"__libc_memalign", c"__libc_valloc", c"__libc_pvalloc",
];

/// Exports `dlopen` and `dlmopen`, for a shared library.
#[macro_export]
macro_rules! export_dlopen {
    () => {
        $crate::call_then_jump!(dlopen, $crate::deep_bind::before_dlopen);
        $crate::call_then_jump!(dlmopen, $crate::deep_bind::before_dlmopen);
    };
}

/// Exports a function of up to three arguments that shows them to `$before`, and jumps to what
/// that returns. A call would not do: the loader takes `$ORIGIN`, the run path and the namespace
/// from the return address.
#[doc(hidden)]
#[macro_export]
macro_rules! call_then_jump {
    ($name:ident, $before:path) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!(
                "push rdi; push rsi; push rdx",
                "call {}",
                "pop rdx; pop rsi; pop rdi",
                "jmp rax",
                sym $before,
            );
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!(
                "stp x0, x1, [sp, #-32]!; stp x2, x30, [sp, #16]",
                "bl {}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]; ldp x0, x1, [sp], #32",
                "br x16",
                sym $before,
            );
        }
    };
}

#[doc(hidden)]
pub extern "C" fn before_dlopen(_file: usize, flags: c_int) -> *mut c_void {
    before(c"dlopen", flags)
}

#[doc(hidden)]
pub extern "C" fn before_dlmopen(_namespace: usize, _file: usize, flags: c_int) -> *mut c_void {
    before(c"dlmopen", flags)
}

/// Prepares for a call of `function`, and returns its next definition.
fn before(function: &CStr, flags: c_int) -> *mut c_void {
    if flags & libc::RTLD_DEEPBIND != 0 && redirect_once().is_none() {
        say(format_args!(
            "cannot change libc's symbols, so an RTLD_DEEPBIND plugin gets its malloc"
        ));
    }
    let next = find(libc::RTLD_NEXT, function);
    if next.is_null() { die(format_args!("libc has no {function:?}")) } else { next }
}

fn find(scope: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: `scope` is one of the two pseudo-handles.
    unsafe { libc::dlsym(scope, name.as_ptr()) }
}

/// `None` if this was the one attempt, and it failed.
fn redirect_once() -> Option<()> {
    static IS_TRIED: Lock<bool> = Lock::new(false);
    if *IS_TRIED.lock() {
        return Some(());
    }
    // These take the loader's lock, whose holder may be a constructor that waits for ours.
    let (libc, targets) = (Libc::find(), NAMES.map(|name| find(libc::RTLD_DEFAULT, name)));
    let mut is_tried = IS_TRIED.lock();
    if core::mem::replace(&mut *is_tried, true) { Some(()) } else { libc?.redirect(targets) }
}

/// The loaded libc. Its file's addresses start at 0, so they are offsets from `base`.
struct Libc {
    base: *mut u8,
    segments: &'static [Elf64_Phdr],
}

impl Libc {
    fn find() -> Option<Self> {
        let (inside, mut info) =
            (find(libc::RTLD_NEXT, c"gnu_get_libc_version"), MaybeUninit::uninit());
        // SAFETY: `dladdr` fills `info` if it succeeds, and libc's first segment holds its headers.
        unsafe {
            let info =
                (libc::dladdr(inside, info.as_mut_ptr()) != 0).then(|| info.assume_init())?;
            let (base, header) =
                (info.dli_fbase.cast::<u8>(), &*info.dli_fbase.cast::<Elf64_Ehdr>());
            let first = base.add(header.e_phoff as usize).cast();
            Some(Self { base, segments: slice::from_raw_parts(first, header.e_phnum.into()) })
        }
    }

    /// Makes each of `NAMES` stand for its target.
    fn redirect(&self, targets: [*mut c_void; NAMES.len()]) -> Option<()> {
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
        for (name, target) in NAMES.into_iter().zip(targets) {
            // SAFETY: the table is writable now. Ordinary lookups end before they reach libc.
            table.for_each_version(name, |symbol| unsafe {
                (*symbol).st_value = target.addr().wrapping_sub(self.base.addr()) as u64;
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
    fn of(libc: &Libc) -> Option<Self> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let dynamic = libc.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        // SAFETY: the segment is pairs of a tag and a value.
        let entries: &[[usize; 2]] = unsafe {
            let first = libc.base.add(dynamic.p_vaddr as usize).cast();
            slice::from_raw_parts(first, dynamic.p_memsz as usize / size_of::<[usize; 2]>())
        };
        // The loader has turned these values from offsets into addresses.
        let pointer =
            |tag| Some(libc.base.with_addr(entries.iter().find(|entry| entry[0] == tag)?[1]));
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
