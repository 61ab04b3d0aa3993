/* Large aligned buffers are freed and asked for again, with small lasting blocks in between, as
   tensor libraries do. After the first rounds the heap grows by those blocks and at most 4 MiB,
   in resident memory and in address space. */
#include "stress.h"

enum { WARM_UP = 20, ROUNDS = 300 };
static const struct {
    size_t align, size;
} shapes[] = {{64, 100000}, {64, MIB}, {4096, 60 * KIB}, {4096, 3 * MIB}, {64 * KIB, 256 * KIB}};

/* Returns the weight of the lasting blocks. */
static size_t round_of_buffers(uint64_t *seed) {
    void *buffers[COUNT(shapes)];
    size_t lasting = 0, n;
    for (size_t i = 0; i < COUNT(shapes); i++) {
        CHECK(posix_memalign(&buffers[i], shapes[i].align, shapes[i].size) == 0);
        stamp(buffers[i], shapes[i].size);
        make(n = any_size(seed, 16, 2 * KIB));
        lasting += n;
    }
    for (size_t i = 0; i < COUNT(shapes); i++) {
        drop(buffers[i]);
        make(n = any_size(seed, 16, 2 * KIB));
        lasting += n;
    }
    return lasting;
}

int main(void) {
    uint64_t seed = 1;
    size_t lasting = 0;
    baseline();
    for (int round = 0; round < WARM_UP; round++) round_of_buffers(&seed);
    size_t warm_peak = peak(), warm_space = status("VmPeak:");
    for (int round = 0; round < ROUNDS; round++) lasting += round_of_buffers(&seed);
    size_t bound = lasting + 4 * MIB;
    return judge("address space grew", status("VmPeak:") - warm_space, lasting, bound) |
           judge("peak grew", minus(peak(), warm_peak), lasting, bound);
}
