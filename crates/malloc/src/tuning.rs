//! The functions that tune the heap and tell its figures, in glibc's words.
//!
//! Free slots count as free bytes but as no chunk. As in glibc, what tcaches hold counts as in use;
//! the caller's hot sizes are returned first, for there can be megabytes of them.

use core::ffi::c_int;
use core::fmt::{self, Write};

use clearheap_alloc::heap::{ArenaFigures, Figures};
use clearheap_alloc::os::message::say;
use clearheap_alloc::process::{ProcessHeap, mallopt_setting};
use clearheap_alloc::setting::{Setting, Values};
use libc::FILE;

/// `struct mallinfo2` with `usize`, and `struct mallinfo` with `c_int`.
#[repr(C)]
pub struct Mallinfo<T>([T; 10]);

fn figures<P: ProcessHeap>() -> Figures {
    P::with_tcache(|tcache| P::HEAP.flush_hot(tcache));
    P::HEAP.figures()
}

/// `mallopt`. A number that it does not know is accepted, as in glibc.
pub fn mallopt<P: ProcessHeap>(number: c_int, value: c_int) -> c_int {
    let Some(setting) = mallopt_setting(number) else { return 1 };
    let value = match setting {
        Setting::ArenaMax if value <= 0 => return 1,
        Setting::Perturb => usize::from(value as u8),
        Setting::MmapMax => value.max(0) as usize,
        // -1 is the largest.
        _ => value as usize,
    };
    if matches!(setting.about().values, Values::UpTo(max) if value > max) {
        return 0;
    }
    P::with_tcache(|tcache| P::HEAP.set(tcache, setting, value));
    1
}

/// `malloc_trim`.
pub fn malloc_trim<P: ProcessHeap>(pad: usize) -> c_int {
    P::with_tcache(|tcache| P::HEAP.trim(tcache, pad)).into()
}

/// `mallinfo2`.
pub fn mallinfo2<P: ProcessHeap>() -> Mallinfo<usize> {
    let Figures { arenas, main_top, mappings, mapped, .. } = figures::<P>();
    Mallinfo([
        arenas.footprint,   // arena
        arenas.free_chunks, // ordblks
        arenas.fast_chunks, // smblks
        mappings,           // hblks
        mapped,             // hblkhd
        0,                  // usmblks
        arenas.fast,        // fsmblks
        arenas.used(),      // uordblks
        arenas.free(),      // fordblks
        main_top,           // keepcost
    ])
}

/// `mallinfo`, whose fields wrap.
pub fn mallinfo<P: ProcessHeap>() -> Mallinfo<c_int> {
    Mallinfo(mallinfo2::<P>().0.map(|field| field as c_int))
}

/// `malloc_stats`.
pub fn malloc_stats<P: ProcessHeap>() {
    unsafe extern "C" {
        static stderr: *mut FILE;
    }
    let all = figures::<P>();
    let bytes = |out: &mut Stream, system: usize, used: usize| {
        writeln!(out, "system bytes     = {system:10}\nin use bytes     = {used:10}")
    };
    // SAFETY: libc's standard error is a stream.
    let _ = Stream::write(unsafe { stderr }, |out| {
        for (number, arena) in P::HEAP.arena_figures().enumerate() {
            writeln!(out, "Arena {number}:")?;
            bytes(out, arena.footprint, arena.used())?;
        }
        writeln!(out, "Total (incl. mmap):")?;
        bytes(out, all.arenas.footprint + all.mapped, all.arenas.used() + all.mapped)?;
        writeln!(out, "max mmap regions = {:10}", all.peak_mappings)?;
        writeln!(out, "max mmap bytes   = {:10}", all.peak_mapped)
    });
}

/// `malloc_info`.
///
/// # Safety
/// `file` is an open stream.
pub unsafe fn malloc_info<P: ProcessHeap>(options: c_int, file: *mut FILE) -> c_int {
    if options != 0 {
        return libc::EINVAL;
    }
    let all = figures::<P>();
    let _ = Stream::write(file, |out| {
        writeln!(out, "<malloc version=\"1\">")?;
        for (number, arena) in P::HEAP.arena_figures().enumerate() {
            writeln!(out, "<heap nr=\"{number}\">\n<sizes>")?;
            for bin in P::HEAP.bin_figures(number) {
                let name = if bin.is_unsorted { "unsorted" } else { "size" };
                write!(out, "  <{name} from=\"{}\" to=\"{}\"", bin.from, bin.to)?;
                writeln!(out, " total=\"{}\" count=\"{}\"/>", bin.total, bin.count)?;
            }
            writeln!(out, "</sizes>")?;
            write_totals(out, &arena, None)?;
            writeln!(out, "</heap>")?;
        }
        write_totals(out, &all.arenas, Some((all.mappings, all.mapped)))?;
        writeln!(out, "</malloc>")
    });
    0
}

fn write_totals(
    out: &mut Stream,
    arena: &ArenaFigures,
    mapped: Option<(usize, usize)>,
) -> fmt::Result {
    let fast = ("fast", (arena.fast_chunks, arena.fast));
    let rest = ("rest", (arena.free_chunks, arena.free() - arena.fast));
    for (kind, (count, size)) in [fast, rest].into_iter().chain(mapped.map(|sums| ("mmap", sums))) {
        writeln!(out, "<total type=\"{kind}\" count=\"{count}\" size=\"{size}\"/>")?;
    }
    [
        ("system", "current", arena.footprint),
        ("system", "max", arena.peak_footprint),
        ("aspace", "total", arena.footprint),
        ("aspace", "mprotect", arena.footprint),
    ]
    .into_iter()
    .try_for_each(|(name, kind, size)| writeln!(out, "<{name} type=\"{kind}\" size=\"{size}\"/>"))
}

/// `clearheap_verify`: 0 for a sound heap, or one line and -1.
///
/// # Safety
/// No other thread uses the heap meanwhile.
pub unsafe fn verify<P: ProcessHeap>() -> c_int {
    // SAFETY: the caller's promise.
    unsafe { P::verify() }
        .inspect_err(|damage| say(format_args!("verify: {damage}")))
        .map_or(-1, |()| 0)
}

/// An open C stream. Writing to it may allocate, so no lock of the heap's may be held.
struct Stream(*mut FILE);

impl Stream {
    /// Cancelling the thread would unwind through Rust, so that waits until `text` is written.
    fn write(file: *mut FILE, text: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        unsafe extern "C" {
            safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
        }
        let mut old = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut old);
        let result = text(&mut Self(file));
        pthread_setcancelstate(old, &mut 0);
        result
    }
}

impl Write for Stream {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the stream is open, and the text is that long.
        let written = unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
        if written == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
