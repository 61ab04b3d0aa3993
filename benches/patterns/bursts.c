/* Thousands of mallocs, then as many frees, as when a request is parsed, answered and discarded.
   Some bursts are freed oldest first, like a list, and some newest first, like a stack. */
#include "bench.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv), longest = 64 * KIB * scale;
    uint64_t seed = 1, checksum = 0;
    void **table = make_table(longest);
    for (int burst = 0; burst < 700; burst++) {
        size_t count = any_size(&seed, longest / 64, longest);
        for (size_t i = 0; i < count; i++) table[i] = make(any_size(&seed, 16, 512));
        int oldest_first = below(&seed, 2);
        for (size_t i = 0; i < count; i++) checksum += drop(table[oldest_first ? i : count - 1 - i]);
    }
    free(table);
    return finish(checksum);
}
