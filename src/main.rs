//! The `clearheap` command.

fn main() {}
