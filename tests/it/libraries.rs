//! The form of the two libraries, and linking them into programs.

use crate::support::{Run, preloaded};

#[test]
fn the_loader_takes_the_shared_library() {
    preloaded("cat").arg("/proc/self/maps").run().success().stdout_has("libclearheap.so");
}
