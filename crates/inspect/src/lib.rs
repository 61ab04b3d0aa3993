//! Reads the heap and the memory layout of a process, a core or an ELF file.
//!
//! ```text
//!  view, layout    what is asked: each gathers from a walk, then prints as text or JSON
//!       │
//!     heap         arenas, regions, bins and a stream of chunks, from glibc or from clearheap
//!       │
//!  target, elf     memory, mappings and threads; sections and symbols
//! ```
//!
//! A live process is stopped while a view gathers, and never while it prints.
#![cfg(target_os = "linux")]

mod address;
mod address_list;
mod elf;
mod error;
mod heap;
pub mod layout;
mod target;
pub mod view;

pub use self::address::Address;
pub use self::error::{Error, Result};
pub use self::heap::{Allocator, State};
pub use self::target::Source;

/// An answer, for people as text and for programs as JSON.
pub trait Report: serde::Serialize {
    /// Prints it as text, with [`anstyle`] styles.
    fn write(&self, out: &mut dyn std::io::Write) -> std::io::Result<()>;

    /// What its reader should know besides, in sentences without their full stops. The JSON holds
    /// these too.
    fn warnings(&self) -> Vec<String>;
}
