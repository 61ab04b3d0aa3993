#[global_allocator]
static ALLOCATOR: clearheap_alloc::Clearheap = clearheap_alloc::Clearheap;

fn main() {
    bench_crates::global();
}
