/* Seeded sizes, and blocks whose contents show whether anything else wrote to them. */
#pragma once
#include "check.h"

static inline size_t below(uint64_t *seed, size_t n) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return (*seed >> 33) % n;
}

/* A size in [min, max), each doubling equally likely; max / min is a power of two. */
static inline size_t any_size(uint64_t *seed, size_t min, size_t max) {
    size_t low = min << below(seed, __builtin_ctzl(max / min));
    return low + below(seed, low);
}

/* A stamped block (16 bytes or more) holds its size, then a byte derived from its address. */
static inline unsigned char tag(const void *p) {
    return ((uintptr_t)p * 0x9e3779b97f4a7c15u) >> 56 | 1;
}

static inline void *stamp(void *p, size_t n) {
    CHECK(p != NULL);
    memset(p, tag(p), n);
    *(size_t *)p = n;
    return p;
}

static inline void *make(size_t n) { return stamp(malloc(n), n); }

/* Verifies and frees a stamped block; returns its size. */
static inline size_t drop(void *p) {
    if (!p) return 0;
    size_t n = *(size_t *)p;
    CHECK(n >= 16 && all_bytes((size_t *)p + 1, n - sizeof n, tag(p)));
    free(p);
    return n;
}

static inline void churn(uint64_t seed, int steps, size_t max) {
    void *slot[32] = {0};
    while (steps--) {
        size_t i = below(&seed, COUNT(slot));
        drop(slot[i]);
        slot[i] = make(any_size(&seed, 16, max));
    }
    for (size_t i = 0; i < COUNT(slot); i++) drop(slot[i]);
}

/* A resident array of null pointers outside the heap; make it before baseline(). */
static inline void **table(size_t n) {
    void *p = mmap(NULL, n * sizeof p, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    CHECK(p != MAP_FAILED);
    return (void **)p;
}

/* Asks for a size so often that clearheap serves it from slabs; returns the last block. */
static inline char *hot(size_t n) {
    void *block = NULL;
    for (int i = 0; i < 1000; i++) CHECK((block = malloc(n)) != NULL);
    return (char *)block;
}

/* A thread starts with no tcache; this much traffic, at a size no case uses, gives it one. */
static inline void start_tcache(void) {
    for (int i = 0; i < 1000; i++) free(malloc(800));
}
