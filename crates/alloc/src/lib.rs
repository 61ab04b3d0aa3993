//! The clearheap allocator: the classic boundary-tag heap, with slabs for hot sizes.
//!
//! - `Clearheap` is the global allocator, on Linux for x86-64 and aarch64.
//! - [`BufferHeap`] is a heap over your own memory, on any target.
//!
//! The other public items serve clearheap's C library and tools, and may change in any release.
//!
//! The layers, each of which uses only those below it:
//!
//! ```text
//!  global, process   one heap for a whole process: thread-locals, fork, the environment
//!  walk              reading a heap from outside, and verifying it
//!  heap              threads, hot sizes, growing and giving back, over any `System`
//!  parts, os         tcache, slabs, page map, ledger; the kernel and locks
//!  buffer, arena     chunks, bins and top, with no lock and no system call
//!  chunk, address    the formats
//! ```
#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(hosted), allow(dead_code, reason = "only the buffer heap is built"))]

pub mod address;
mod arena;
mod buffer;
pub mod chunk;
pub mod fault;
mod ladder;
mod list;
pub mod observer;
pub mod setting;

#[cfg(hosted)]
mod global;
#[cfg(hosted)]
pub mod heap;
#[cfg(hosted)]
pub mod os;
#[cfg(hosted)]
mod parts;
#[cfg(hosted)]
pub mod process;
#[cfg(hosted)]
pub mod walk;

#[cfg(all(test, hosted))]
#[path = "../tests/interleavings/mod.rs"]
mod interleavings;
// So that they can share the integration tests' support.
#[cfg(test)]
extern crate self as clearheap_alloc;

#[cfg(all(doctest, hosted))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

pub use buffer::BufferHeap;
#[cfg(hosted)]
pub use global::Clearheap;
#[cfg(hosted)]
pub use parts::class::{CLASSES, MAX_SLOT, class_number};
pub use setting::Fit;
