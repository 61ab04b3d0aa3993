/* Aligned requests among plain ones: vectors for SIMD, records padded to a cache line, and a few
   buffers for direct I/O. */
#include "bench.h"

static void *make_aligned(size_t alignment, size_t size) {
    void *block;
    CHECK(posix_memalign(&block, alignment, size) == 0 && (uintptr_t)block % alignment == 0);
    return stamp(block, size);
}

static void *make_any(uint64_t *seed) {
    size_t kind = below(seed, 32);
    if (kind == 0) return make_aligned(4 * KIB, 4 * KIB * (1 + below(seed, 8)));
    if (kind < 12) return make_aligned(32, any_size(seed, 32, 2 * KIB));
    if (kind < 24) return make_aligned(64, 64 * (1 + below(seed, 8)));
    return make(any_size(seed, 16, 256));
}

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv), live = 20000 * scale;
    uint64_t seed = 1, checksum = 0;
    void **table = make_table(live);
    for (size_t step = 0; step < 3000000 * scale; step++) {
        void **entry = &table[below(&seed, live)];
        checksum += drop(*entry);
        *entry = make_any(&seed);
    }
    return finish(checksum + drop_table(table, live));
}
