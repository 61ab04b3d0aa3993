//! Workloads for Rust allocators. Each file of `bin/` builds them with one allocator.
//!
//! A program takes a workload's name and a scale, and prints a checksum. With no arguments it lists
//! its workloads.

mod blocks;
mod patterns;
mod programs;

use std::alloc::{self, Layout};
use std::env;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

pub use blocks::{Block, Heap};

/// Only what a heap touches of it becomes resident.
const BUFFER_PER_SCALE: usize = 256 << 20;

/// The `main` of a program that has chosen its global allocator.
pub fn global() {
    let run = |workload: fn(usize) -> u64, scale| workload(scale);
    let pattern = |workload: patterns::Pattern<Global>, scale| workload(&mut Global, scale);
    dispatch(&patterns::all(), pattern);
    dispatch(programs::ALL, run);
}

/// The `main` of a program that makes a heap over a buffer.
pub fn buffer<H: Heap>(new: fn(&'static mut [MaybeUninit<u8>]) -> H) {
    dispatch(&patterns::all(), |pattern, scale| {
        let buffer = Box::leak(Box::new_uninit_slice(BUFFER_PER_SCALE * scale));
        pattern(&mut new(buffer), scale)
    });
}

fn dispatch<W: Copy>(workloads: &[(&str, W)], run: impl Fn(W, usize) -> u64) {
    let arguments = Vec::from_iter(env::args().skip(1));
    for &(name, workload) in workloads {
        match &arguments[..] {
            [] => println!("{name}"),
            [wanted, scale] if wanted == name => {
                println!("{}", run(workload, scale.parse().unwrap()))
            }
            _ => {}
        }
    }
}

struct Global;

impl Heap for Global {
    #[inline]
    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: no pattern asks for zero bytes.
        NonNull::new(unsafe { alloc::alloc(layout) })
    }

    #[inline]
    unsafe fn free(&mut self, block: Block) {
        // SAFETY: the caller's promise.
        unsafe { alloc::dealloc(block.start.as_ptr(), block.layout) }
    }

    #[inline]
    unsafe fn reallocate(&mut self, block: Block, new: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        NonNull::new(unsafe { alloc::realloc(block.start.as_ptr(), block.layout, new.size()) })
    }
}
