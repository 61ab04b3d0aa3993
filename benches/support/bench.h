/* What the benchmark's C programs share: random numbers, blocks, threads and the checksum.

   A block holds its size in its first word and a byte derived from that in its last. Reading both
   back feeds the checksum, which therefore depends on no address. Checksums are sums, so they do
   not depend on which thread came first either. */
#pragma once
#include <inttypes.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

__attribute__((noreturn, cold)) static inline void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, what);
    exit(1);
}

/* The number that the harness passes as the only argument. */
static inline size_t argument(int argc, char **argv) {
    CHECK(argc == 2 && atol(argv[1]) > 0);
    return atol(argv[1]);
}

static inline int finish(uint64_t checksum) { return printf("%" PRIu64 "\n", checksum) < 0; }

/* A number in [0, n), n < 2^32, without a division, which would cost as much as a fast malloc. */
static inline size_t below(uint64_t *seed, size_t n) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return (*seed >> 32) * n >> 32;
}

/* A size in [min, max), where max / min is a power of two. Each doubling is equally likely, since
   programs ask for small blocks more often than for large ones. */
static inline size_t any_size(uint64_t *seed, size_t min, size_t max) {
    size_t low = min << below(seed, __builtin_ctzl(max / min));
    return low + below(seed, low);
}

/* Writes both ends of a block of 16 bytes or more, and every page between: all of it becomes
   resident, yet the time goes to the allocator rather than to memset. */
static inline void *stamp(void *block, size_t size) {
    CHECK(block != NULL);
    unsigned char *bytes = (unsigned char *)block;
    for (size_t at = 4 * KIB; at < size; at += 4 * KIB) bytes[at] = 1;
    *(size_t *)block = size;
    bytes[size - 1] = (unsigned char)(size * 31);
    return block;
}

static inline void *make(size_t size) { return stamp(malloc(size), size); }

/* Reads a stamped block, if there is one, and frees it. Returns its share of the checksum. */
static inline uint64_t drop(void *block) {
    if (!block) return 0;
    size_t size = *(size_t *)block;
    uint64_t checksum = size + ((unsigned char *)block)[size - 1];
    free(block);
    return checksum;
}

/* An array of null pointers to blocks. */
static inline void **make_table(size_t count) {
    void **table = (void **)calloc(count, sizeof *table);
    CHECK(table != NULL);
    return table;
}

static inline uint64_t drop_table(void **table, size_t count) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < count; i++) checksum += drop(table[i]);
    free(table);
    return checksum;
}

struct thread {
    pthread_t handle;
    uint64_t (*work)(size_t index);
    size_t index;
    uint64_t checksum;
};

static inline void *thread_main(void *self) {
    struct thread *thread = (struct thread *)self;
    thread->checksum = thread->work(thread->index);
    return NULL;
}

/* Runs work(0) to work(count - 1), each on a new thread, and sums their checksums. */
static inline uint64_t on_threads(size_t count, uint64_t (*work)(size_t index)) {
    struct thread threads[count];
    for (size_t i = 0; i < count; i++) {
        threads[i].work = work;
        threads[i].index = i;
        CHECK(pthread_create(&threads[i].handle, NULL, thread_main, &threads[i]) == 0);
    }
    uint64_t checksum = 0;
    for (size_t i = 0; i < count; i++) {
        CHECK(pthread_join(threads[i].handle, NULL) == 0);
        checksum += threads[i].checksum;
    }
    return checksum;
}
