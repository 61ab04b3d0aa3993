//! The libraries that `build.rs` builds, carried inside the command.

/// A library's file.
pub struct Library {
    pub name: &'static str,
    /// Tells this build from others in the cache.
    pub hash: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! library {
    ($name:literal) => {
        Library {
            name: $name,
            hash: env!(concat!("HASH_OF_", $name)),
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
        }
    };
}

pub static SHARED: Library = library!("libclearheap.so");
pub static STATIC: Library = library!("libclearheap.a");
pub static PROBE: Library = library!("libclearheap_probe.so");
