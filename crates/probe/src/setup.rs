//! What the command asks of this process.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use clearheap_wire::Setup;

struct Once {
    is_read: AtomicBool,
    setup: UnsafeCell<Option<Setup>>,
}

// SAFETY: it is written by the process's first allocation, and starting a thread allocates.
unsafe impl Sync for Once {}

static ONCE: Once = Once { is_read: AtomicBool::new(false), setup: UnsafeCell::new(None) };

/// Apart from the setup and not atomic, so that the compiler can tell that no call changes it.
static mut SAMPLES_OWN_HEAP: bool = false;

/// Whether the process is sampled, on clearheap's heap. False before the first [`get`].
#[inline(always)]
pub fn samples_own_heap() -> bool {
    // SAFETY: it is written only with the setup.
    unsafe { SAMPLES_OWN_HEAP }
}

/// `None` if the probe was preloaded without the command, or its variable was dropped.
#[inline]
pub fn get() -> Option<&'static Setup> {
    if !ONCE.is_read.load(Acquire) {
        let setup = read();
        // SAFETY: there is one thread, and no reference yet.
        unsafe {
            ONCE.setup.get().write(setup);
            SAMPLES_OWN_HEAP = setup.is_some_and(|it| it.sample.is_some() && !it.system_malloc);
        }
        ONCE.is_read.store(true, Release);
    }
    // SAFETY: it is never written again.
    unsafe { (*ONCE.setup.get()).as_ref() }
}

/// The first call may come before libc has set `environ`, so this reads what the kernel left on the
/// stack: `argc`, the arguments, null, the variables, null.
#[cold]
fn read() -> Option<Setup> {
    unsafe extern "C" {
        static __libc_stack_end: *const usize;
    }
    // SAFETY: the loader has noted where `argc` lies, and each entry is a C string.
    let mut entries = unsafe {
        let first = __libc_stack_end.add(*__libc_stack_end + 2).cast::<*const c_char>();
        (0..).map_while(move |index| Some(CStr::from_ptr((*first.add(index)).as_ref()?)))
    };
    let value = entries.find_map(|entry| {
        entry.to_bytes().strip_prefix(Setup::VARIABLE.to_bytes())?.strip_prefix(b"=")
    });
    Setup::parse(str::from_utf8(value?).ok()?)
}
