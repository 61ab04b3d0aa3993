//! The table that the setting `stats` prints at exit.

use core::ffi::{CStr, c_char};
use core::fmt::{self, Write};

use clearheap_alloc::heap::Figures;
use clearheap_alloc::os::lock::Lock;
use clearheap_alloc::os::message::Message;
use rustix::fd::{BorrowedFd, IntoRawFd};
use rustix::fs::{self, Mode, OFlags};

/// Above the descriptors that programs and shell scripts choose by number.
const SPARE_DESCRIPTOR: i32 = 200;

/// A copy of standard error, which many programs close before they exit, and the file's identity.
static SINK: Lock<Option<(i32, (u64, u64))>> = Lock::new(None);

fn borrow(descriptor: i32) -> BorrowedFd<'static> {
    // SAFETY: calls on it only fail if the program has closed it.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}

fn identity(descriptor: i32) -> Option<(u64, u64)> {
    fs::fstat(borrow(descriptor)).ok().map(|file| (file.st_dev, file.st_ino))
}

/// Notes where the table is to go.
pub(crate) fn prepare() {
    let copy = rustix::io::fcntl_dupfd_cloexec(borrow(libc::STDERR_FILENO), SPARE_DESCRIPTOR);
    let descriptor = copy.map_or(libc::STDERR_FILENO, IntoRawFd::into_raw_fd);
    *SINK.lock() = identity(descriptor).map(|file| (descriptor, file));
}

/// Prints the table, but never into a file that has since taken the descriptor's number.
pub(crate) fn print(figures: impl FnOnce() -> Figures) {
    let Some((copy, file)) = *SINK.lock() else { return };
    if let Some(descriptor) =
        [copy, libc::STDERR_FILENO].into_iter().find(|&d| identity(d) == Some(file))
    {
        let _ = write_table(&mut Message::<1024>::to(descriptor), &figures());
    }
}

fn write_table(out: &mut impl Write, figures: &Figures) -> fmt::Result {
    unsafe extern "C" {
        static program_invocation_short_name: *const c_char;
    }
    // SAFETY: libc points it at a string before any constructor runs.
    let (name, pid) = unsafe { (CStr::from_ptr(program_invocation_short_name), libc::getpid()) };
    let Figures { arenas, cached, mapped, peak_used, .. } = *figures;
    let mut status = [0; 4096];
    let status = read_status(&mut status).unwrap_or_default();

    writeln!(out, "clearheap: {} (pid {pid})", name.to_bytes().escape_ascii())?;
    writeln!(out, "                  at exit        peak")?;
    let used = arenas.used() + mapped;
    writeln!(
        out,
        "  in use      {} {}",
        Bytes(used.saturating_sub(cached)),
        Bytes(peak_used.max(used))
    )?;
    if let (Some(now), Some(peak)) = (kib_field(status, "VmRSS:"), kib_field(status, "VmHWM:")) {
        writeln!(out, "  RSS         {} {}", Bytes(now), Bytes(peak))?;
    }
    writeln!(out, "  free        {}", Bytes(arenas.free() + cached))?;
    [
        ("tcache", cached),
        ("fastbins", arenas.fast),
        ("depots", arenas.depot),
        ("bins", arenas.binned),
        ("slabs", arenas.free_slots),
        ("top", arenas.top),
    ]
    .into_iter()
    .try_for_each(|(place, bytes)| writeln!(out, "    {place:<10}{}", Bytes(bytes)))
}

fn read_status(buffer: &mut [u8]) -> Option<&[u8]> {
    let file =
        fs::open(c"/proc/self/status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let len = rustix::io::read(file, &mut *buffer).ok()?;
    buffer.get(..len)
}

/// The bytes on a line such as `VmRSS:   1234 kB`.
fn kib_field(status: &[u8], name: &str) -> Option<usize> {
    let line =
        status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))?;
    let kib: usize = str::from_utf8(line).ok()?.split_ascii_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}

/// A size, eleven columns wide.
struct Bytes(usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        if power == 0 {
            return write!(f, "{:9} B", self.0);
        }
        let tenths = (self.0 * 10 + (1 << (10 * power - 1))) >> (10 * power);
        let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
        write!(f, "{:5}.{} {unit}", tenths / 10, tenths % 10)
    }
}
