//! A Rust program, whose blocks come through the standard library.

mod shop {
    #[inline(never)]
    pub fn restock(count: u64) -> Vec<u64> {
        (0..count).collect()
    }
}

fn main() {
    std::hint::black_box(shop::restock(std::hint::black_box(100_000))).leak();
}
