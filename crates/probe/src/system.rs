//! What the probe needs of the kernel. No call here allocates or changes `errno`.

use core::ptr;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::keeping_errno;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::process::{Pid, getpid};

/// The smallest page size, and so a unit of memory that is wholly readable or not at all.
pub const PAGE: usize = 4096;

/// Fresh, zeroed memory outside every heap.
pub fn map(len: usize) -> Result<Span, Errno> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
    Ok(Span::at(Address::of(start), len))
}

/// The same, but the child of a `fork` finds it zeroed again, even if no handlers ran.
pub fn map_for_this_process(len: usize) -> Result<Span, Errno> {
    let memory = map(len)?;
    // SAFETY: the memory is new.
    unsafe { madvise(memory.start.as_ptr(), len, Advice::LinuxWipeOnFork) }?;
    Ok(memory)
}

/// Whether the word that holds `address` can be read.
///
/// The kernel fetches a signal mask before it looks at what to do with it, and no sandbox forbids
/// this call. With an invalid action, the error tells whether the fetch worked.
pub fn is_readable(address: Address) -> bool {
    const INVALID_ACTION: libc::c_long = -1;
    let (word, mask_size) = (address.align_down(8).0, 8_usize);
    // SAFETY: the call fails, or for a null mask does nothing.
    let call = || unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, INVALID_ACTION, word, 0_usize, mask_size)
    };
    failure_of(call) == Some(Errno::INVAL)
}

/// Whether this process has a thread of that id.
pub fn is_alive(thread: Pid) -> bool {
    let (process, thread) = (getpid().as_raw_pid(), thread.as_raw_pid());
    // SAFETY: signal 0 is not sent.
    let signal = || unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) };
    failure_of(signal) != Some(Errno::SRCH)
}

/// For the calls that rustix does not have.
fn failure_of(call: impl FnOnce() -> libc::c_long) -> Option<Errno> {
    // SAFETY: it is this thread's own variable.
    let errno = || unsafe { *libc::__errno_location() };
    keeping_errno(|| (call() == -1).then(|| Errno::from_raw_os_error(errno())))
}
