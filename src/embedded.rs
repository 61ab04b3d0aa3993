//! The libraries that `build.rs` builds.

pub const SHARED: &str = concat!(env!("OUT_DIR"), "/libclearheap.so");
pub const STATIC: &str = concat!(env!("OUT_DIR"), "/libclearheap.a");
