//! `GlobalAlloc`'s contract, and living beside another malloc. It is built as a program, and as a
//! plugin for `host.c`.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ffi::c_int;
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, slice, thread};

use clearheap_alloc::Clearheap;

#[global_allocator]
static ALLOCATOR: Clearheap = Clearheap;

const MIB: usize = 1 << 20;
/// A request for each way of serving one.
const SIZES: [usize; 9] = [1, 16, 24, 100, 1000, 1033, 40_000, 200_000, 3 * MIB];
const ALIGNS: [usize; 7] = [1, 8, 16, 64, 4096, 1 << 16, 4 * MIB];

unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut u8;
    fn free(block: *mut u8);
    fn sbrk(bytes: isize) -> usize;
    fn fork() -> c_int;
    safe fn waitpid(child: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn _exit(status: c_int) -> !;
}

#[allow(dead_code, reason = "the plugin has no use for it")]
fn main() {
    contract();
    println!("{:x}", fresh_byte());
}

#[unsafe(no_mangle)]
extern "C" fn contract() {
    for case in [layouts, reallocation, refusals, beside_malloc, trimming, threads_and_forks] {
        case();
        // SAFETY: each case has joined its threads, and the host's do not call in meanwhile.
        unsafe { ALLOCATOR.verify() }.unwrap();
    }
}

/// Uses the heap a little, and more thread-local memory than the loader keeps spare for plugins.
#[unsafe(no_mangle)]
extern "C" fn fresh_byte() -> u8 {
    thread_local!(static LARGE: RefCell<[u8; 1 << 16]> = const { RefCell::new([0; _]) });
    LARGE.with(|bytes| _ = black_box(bytes));
    let block = black_box(Vec::<u8>::with_capacity(100));
    // SAFETY: the byte is inside the block. It is of interest if the allocator has written it.
    unsafe { block.as_ptr().add(50).read_volatile() }
}

/// A block that is filled with one byte, and checked when it is resized or dropped.
struct Filled {
    start: *mut u8,
    layout: Layout,
    byte: u8,
}

// SAFETY: it owns its block.
unsafe impl Send for Filled {}

impl Filled {
    /// An even `byte` asks for zeros first.
    fn new(size: usize, align: usize, byte: u8) -> Self {
        let layout = Layout::from_size_align(size, align).unwrap();
        let is_zeroed = byte.is_multiple_of(2);
        // SAFETY: no size is zero.
        let start =
            unsafe { if is_zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } };
        let mut block = Self { start, layout, byte: 0 };
        block.check(if is_zeroed { size } else { 0 });
        block.fill(byte);
        block
    }

    fn resize(&mut self, size: usize) -> bool {
        // SAFETY: the block is in use with that layout.
        let start = black_box(unsafe { alloc::realloc(self.start, self.layout, size) });
        if !start.is_null() {
            let kept = self.layout.size().min(size);
            (self.start, self.layout) =
                (start, Layout::from_size_align(size, self.layout.align()).unwrap());
            self.check(kept);
            self.fill(self.byte.wrapping_add(1));
        }
        !start.is_null()
    }

    fn fill(&mut self, byte: u8) {
        self.byte = byte;
        // SAFETY: the block is that large.
        unsafe { self.start.write_bytes(byte, self.layout.size()) };
    }

    fn check(&self, len: usize) {
        let start = black_box(self.start);
        assert!(
            !start.is_null() && start.addr().is_multiple_of(self.layout.align()),
            "{:?}",
            self.layout
        );
        // SAFETY: those bytes have been written.
        let bytes = unsafe { slice::from_raw_parts(start, len) };
        assert!(
            len == 0 || bytes[0] == self.byte && bytes[1..] == bytes[..len - 1],
            "{:?}",
            self.layout
        );
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        self.check(self.layout.size());
        // SAFETY: the block is in use with that layout.
        unsafe { alloc::dealloc(self.start, self.layout) };
    }
}

/// Each layout while its size is cold, and once it is hot and its blocks have been used.
fn layouts() {
    for (size, align) in SIZES.into_iter().flat_map(|size| ALIGNS.map(|align| (size, align))) {
        let count = (MIB / size.max(align)).clamp(2, 200) as u8;
        for _ in 0..2 {
            drop(Vec::from_iter((1..=count).map(|byte| Filled::new(size, align, byte))));
        }
    }
}

fn reallocation() {
    for align in ALIGNS {
        let mut block = Filled::new(1, align, 1);
        let creep = (1..300).map(|step| step * 24);
        let sizes =
            SIZES.into_iter().chain([40 * MIB, 50 * MIB].into_iter().filter(|_| align >= 4096));
        // Each neighbour may stop the block from growing where it lies.
        let mut neighbours = Vec::new();
        for size in sizes.clone().chain(sizes.rev()).chain(creep) {
            assert!(block.resize(size));
            neighbours.push(Filled::new(size.min(50_000), 8, 3));
        }
    }
}

fn refusals() {
    for align in [1, 4096, 1 << 40, 1 << 62] {
        let layout = Layout::from_size_align((1 << 63) - align, align).unwrap();
        // SAFETY: the size is not zero.
        let blocks = unsafe { [alloc::alloc(layout), alloc::alloc_zeroed(layout)] };
        assert!(black_box(blocks).iter().all(|block| block.is_null()));
    }
    for size in SIZES {
        assert!(!Filled::new(size, 8, 1).resize(1 << 62));
    }
}

/// Each heap counts only its own blocks, and the break is malloc's.
fn beside_malloc() {
    let used = || ALLOCATOR.figures().arenas.used() + ALLOCATOR.figures().mapped;
    // SAFETY: it moves nothing.
    let program_break = || unsafe { sbrk(0) };
    let mut theirs = Vec::with_capacity(1000);
    let before = used();
    theirs.extend((0..1000).map(|_| malloc(10_000)));
    assert_eq!(used(), before);

    let old_break = program_break();
    let ours = Vec::from_iter((0..1000).map(|_| Filled::new(10_000, 8, 1)));
    assert!(used() > before + 9_000_000);
    assert_eq!(program_break(), old_break);
    // SAFETY: each came from malloc.
    theirs.into_iter().for_each(|block| unsafe { free(black_box(block)) });
    drop(ours);
}

fn trimming() {
    let resident_pages = || {
        let statm = fs::read_to_string("/proc/self/statm").unwrap();
        statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
    };
    ALLOCATOR.trim();
    let before = resident_pages();
    let blocks = Vec::from_iter((0..2000).map(|_| Filled::new(10_000, 8, 1)));
    let full = resident_pages();
    drop(blocks);
    ALLOCATOR.trim();
    assert!(resident_pages() < before + (full - before) / 4);
}

/// Threads allocate, also in their destructors, and leave blocks behind, while this one forks.
fn threads_and_forks() {
    struct Late;
    impl Drop for Late {
        fn drop(&mut self) {
            drop(Filled::new(100, 8, 1));
        }
    }
    thread_local!(static LATE: Late = const { Late });
    let batch = || Vec::from_iter(SIZES[..8].iter().map(|&size| Filled::new(size, 8, 1)));
    let is_done = AtomicBool::new(false);
    let work = || {
        LATE.with(|_| ());
        while !is_done.load(Relaxed) {
            drop(batch());
            // It takes every kind of lock, so that a fork finds one held.
            ALLOCATOR.trim();
        }
        batch()
    };
    thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(work));
        let forked = (0..20).all(|_| {
            // SAFETY: the child uses only the heap, whose handlers keep it whole.
            let child = unsafe { fork() };
            if child == 0 {
                drop(batch());
                ALLOCATOR.trim();
                // SAFETY: the child has one thread.
                _exit(unsafe { ALLOCATOR.verify() }.is_err().into());
            }
            let mut status = 0;
            waitpid(child, &mut status, 0) == child && status == 0
        });
        is_done.store(true, Relaxed);
        threads.into_iter().for_each(|thread| drop(thread.join().unwrap()));
        assert!(forked);
    });
}
