/* What every stress case uses. A case passes by exiting with 0; its last line is its figure. */
#pragma once
#include "../common/blocks.h"
#include "../common/process.h"
#include "../common/resident.h"

static inline double seconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

/* Stores blocks of sizes in [min, max) until they weigh `bytes`; returns how many. */
static inline size_t fill(void **blocks, uint64_t *seed, size_t bytes, size_t min, size_t max) {
    size_t count = 0;
    for (size_t held = 0, n; held < bytes; held += n)
        blocks[count++] = make(n = any_size(seed, min, max));
    return count;
}

static inline void drop_in_random_order(void **blocks, size_t count, uint64_t *seed) {
    while (count) {
        size_t i = below(seed, count);
        drop(blocks[i]);
        blocks[i] = blocks[--count];
    }
}

/* Gives the allocator up to two seconds of light traffic to bring rss() under a bound. */
static inline size_t settle(size_t bound) {
    double end = seconds() + 2;
    for (uint64_t i = 0; rss() > bound && seconds() < end; i++) {
        churn(i, 200, 4 * KIB);
        usleep(5000);
    }
    return rss();
}

static inline double mib(size_t bytes) { return (double)bytes / MIB; }

/* Verifies the heap and prints a memory figure; returns the exit status. */
static inline int judge(const char *what, size_t used, size_t live, size_t bound) {
    verify_heap();
    say("%s %.1f MiB for %.1f live (bound %.1f)", what, mib(used), mib(live), mib(bound));
    return used > bound;
}
