//! Asks the loader about an address.
//!
//! Only `_dl_find_object` (glibc 2.35) answers without a lock. `dl_iterate_phdr` has one that
//! `fork` does not reset, so a child could wait on it for ever.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::{MaybeUninit, transmute};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::weak;
use rustix::fs::{CWD, readlinkat_raw};

use super::store;

/// `struct dl_find_object`: a loaded file.
#[repr(C)]
pub struct Object {
    flags: u64,
    /// The mapping that has the address. For some files that is only one segment.
    pub span: Span,
    pub(super) link_map: Address,
    pub(super) unwind_index: Address,
    reserved: [u64; 7],
}

/// The public start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

type FindObject = unsafe extern "C" fn(Address, *mut Object) -> c_int;

fn finder() -> Option<FindObject> {
    // SAFETY: that is the function's type.
    unsafe { transmute::<*mut c_void, Option<FindObject>>(weak!("_dl_find_object")) }
}

/// Whether glibc is new enough.
pub fn can_find_objects() -> bool {
    finder().is_some()
}

/// The loaded file that has `address`.
pub fn find_object(address: Address) -> Option<Object> {
    let mut object = MaybeUninit::zeroed();
    // SAFETY: it takes any address, and zeroes are valid for the fields that it leaves alone.
    unsafe { (finder()?(address, object.as_mut_ptr()) == 0).then(|| object.assume_init()) }
}

impl Object {
    /// Whether it is the loader itself.
    pub fn is_loader(&self) -> bool {
        unsafe extern "C" {
            fn __tls_get_addr();
        }
        find_object(Address::of(__tls_get_addr as *const ()))
            .is_some_and(|it| it.link_map == self.link_map)
    }

    /// The segment that has `address`, if it is executable and not writable.
    pub fn constant_code(&self, address: Address) -> Option<Span> {
        super::elf::Image::of(self).constant_code().find(|span| span.contains(address))
    }

    pub(super) fn bias(&self) -> usize {
        self.link_map().bias
    }

    pub(super) fn is_program(&self) -> bool {
        self.name().is_empty()
    }

    pub(super) fn path(&self) -> Option<&'static [u8]> {
        match self.name() {
            [] => with_target(c"/proc/self/exe", |program| store::join(&[program])),
            name if name.starts_with(b"/") || name.starts_with(b"linux-vdso") => {
                store::join(&[name])
            }
            name => with_target(c"/proc/self/cwd", |folder| store::join(&[folder, b"/", name])),
        }
    }

    fn name(&self) -> &[u8] {
        // SAFETY: the loader gives every module a name, which lasts as long as its `link_map`.
        unsafe { CStr::from_ptr(self.link_map().name) }.to_bytes()
    }

    fn link_map(&self) -> &LinkMap {
        // SAFETY: objects are looked up for code that is running, so the module stays loaded.
        unsafe { &*self.link_map.as_ptr() }
    }
}

/// Out of line, for its buffer should not be on the stack together with the unwind tables' rows.
#[inline(never)]
fn with_target<T>(link: &CStr, then: impl FnOnce(&[u8]) -> T) -> T {
    let mut buffer = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
    then(readlinkat_raw(CWD, link, &mut buffer).map_or(&[], |(target, _)| target))
}
