/* Times each malloc and free by itself. A block is written after the clock has stopped, so only the
   faults that the allocator takes count. */
#pragma once
#include "bench.h"
#include <time.h>

/* How many calls took each time: in nanoseconds up to FINE, then in steps of COARSE up to a second. */
enum { FINE = 1 << 16, COARSE = 1 << 10, TIMES = FINE + (1 << 20) };
static uint32_t calls_of[TIMES];
static uint64_t calls, slowest;

static inline uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static inline void stop(uint64_t start) {
    uint64_t took = nanoseconds() - start, index = took < FINE ? took : FINE + took / COARSE;
    calls++;
    calls_of[index < TIMES ? index : TIMES - 1]++;
    if (took > slowest) slowest = took;
}

static inline void *timed_make(size_t size) {
    uint64_t start = nanoseconds();
    void *block = malloc(size);
    stop(start);
    return stamp(block, size);
}

static inline void timed_free(void *block) {
    if (!block) return;
    uint64_t start = nanoseconds();
    free(block);
    stop(start);
}

static inline void timed_churn(size_t live, size_t min, size_t max, size_t steps) {
    uint64_t seed = 1;
    void **table = make_table(live);
    while (steps--) {
        void **entry = &table[below(&seed, live)];
        timed_free(*entry);
        *entry = timed_make(any_size(&seed, min, max));
    }
    drop_table(table, live);
}

static inline uint64_t quantile(double fraction) {
    uint64_t index = 0, seen = calls_of[0];
    while (seen < fraction * calls) seen += calls_of[++index];
    return index < FINE ? index : (index - FINE) * COARSE;
}

static inline int finish_with_times(void) {
    return finish(quantile(0.5)) | finish(quantile(0.99)) | finish(quantile(0.9999)) | finish(slowest);
}
