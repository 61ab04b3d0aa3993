//! As fresh_byte.c, in a program that has a Rust runtime of its own, and that unwinds.

fn main() {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).unwrap_err();
    let block = Vec::<u8>::with_capacity(100);
    // SAFETY: the byte is inside the block, and the allocator has written it.
    println!("{:x}", unsafe { block.as_ptr().add(50).read_volatile() });
}
