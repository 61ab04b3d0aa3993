/* Checks that the heap behaves as a setting's value says.

   settings SETTING VALUE            the environment has set it
   settings SETTING VALUE mallopt    sets it first

   No heap satisfies a case for two of the values that the harness tries. */
#include "../common/chunk.h"
#include "../common/process.h"
#include "../common/resident.h"
#include "contract.h"
#include "info.h"

static size_t value(int parameter) {
    CHECK(arguments[0] != NULL);
    size_t number = strtoul(arguments[0], NULL, 10);
    if (arguments[1]) CHECK(mallopt(parameter, number) == 1);
    return number;
}

static int mapped(void *block) { return SIZE_WORD(block) & IS_MMAPPED; }

CASE(top_pad) {
    size_t pad = value(M_TOP_PAD);
    make(100);
    size_t arena = mallinfo2().arena;
    while (mallinfo2().arena == arena) CHECK(malloc(100000) != NULL);
    size_t top = mallinfo2().keepcost;
    CHECK(top >= pad && top < pad + MIB);
}

CASE(mmap_threshold) {
    size_t threshold = value(M_MMAP_THRESHOLD);
    CHECK(!mapped(malloc(threshold - 4096)));
    /* A threshold that was set no longer rises when a mapped block is freed. */
    for (int i = 0; i < 3; i++) {
        void *block = malloc(threshold + 4096);
        CHECK(mapped(block));
        free(block);
    }
}

CASE(mmap_max) {
    size_t most = value(M_MMAP_MAX);
    for (size_t i = 0; i < most + 2; i++) CHECK(!mapped(make(MAPPED)) == (i >= most));
}

CASE(trim_threshold) {
    size_t threshold = value(M_TRIM_THRESHOLD), spike = 16 * MIB;
    void *blocks[256];
    baseline();
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = make(spike / COUNT(blocks));
    for (size_t i = 0; i < COUNT(blocks); i++) drop(blocks[i]);
    CHECK(threshold < spike ? rss() <= threshold + MIB : rss() >= spike - MIB);
}

CASE(perturb) {
    unsigned char freed = value(M_PERTURB), fresh = ~freed;
    char *block = fenced(LARGE);
    free(block);
    /* A free chunk keeps its links at the start and its size at the end. */
    CHECK(all_bytes(block + 64, LARGE - 72, freed));
    FOR_EACH_SIZE(n) {
        if (n > 1032) CHECK(all_bytes(malloc(n), n, fresh) && all_bytes(memalign(64, n), n, fresh));
        CHECK(all_bytes(calloc(1, n), n, 0));
    }
    CHECK(all_bytes(hot(48), 48, fresh));
}

static void *allocate_and_wait(void *barrier) {
    churn(1, 1000, 64 * KIB);
    pthread_barrier_wait(barrier);
    return NULL;
}

CASE(arena_max) {
    size_t most = value(M_ARENA_MAX);
    pthread_t threads[8];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, COUNT(threads));
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = spawn(allocate_and_wait, (uintptr_t)&barrier);
    for (size_t i = 0; i < COUNT(threads); i++) join(threads[i]);
    CHECK(occurrences(info(info_file()), "<heap ") == most);
}

/* A block in the tcache still counts as used. */
static size_t cached_of(void **blocks, size_t count) {
    size_t each = malloc_usable_size(blocks[0]), before = mallinfo2().uordblks;
    for (size_t i = 0; i < count; i++) free(blocks[i]);
    return count - (before - mallinfo2().uordblks) / each;
}

CASE(tcache_count) {
    size_t most = value(0);
    void *blocks[12];
    start_tcache();
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = fenced(SMALL);
    size_t cached = cached_of(blocks, COUNT(blocks));
    CHECK(cached <= most && (cached > 0) == (most > 0));
    hot(256);
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = malloc(256);
    CHECK(cached_of(blocks, COUNT(blocks)) <= most);
}

/* The harness turns the tcache off, or it would take these blocks. */
CASE(mxfast) {
    size_t largest = value(M_MXFAST);
    for (size_t n = 24; n < 200; n += 32) {
        char *block = fenced(n);
        struct mallinfo2 before = mallinfo2();
        free(block);
        struct mallinfo2 now = mallinfo2();
        CHECK(now.smblks - before.smblks == (n <= largest));
        CHECK(now.fsmblks - before.fsmblks == (n <= largest ? n + 8 : 0));
    }
}
