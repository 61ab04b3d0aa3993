/* Mistakes with a block that the tcache would take. glibc's tcache is a list through the blocks,
   and it notices a damaged link. clearheap's is an array, so the same write must do no harm. */
#include "misuse.h"

static void *overwrite_first_word(void *size) {
    start_tcache();
    char *deeper = malloc((size_t)size), *block = malloc((size_t)size);
    free(deeper);
    free(block);
    WORD(block, 0) = ~WORD(block, 0);
    expect("malloc", HARMLESS, block);
    return block;
}

static void overwrite_then_malloc(size_t n) {
    void *block = overwrite_first_word((void *)n), *first = make(n), *second = make(n);
    CHECK(first == block && drop(first) == n && drop(second) == n);
}

CASE(link) { overwrite_then_malloc(SMALL); }

CASE(link_of_a_hot_size) {
    hot(48);
    overwrite_then_malloc(48);
}

CASE(link_when_the_thread_ends) { join(spawn(overwrite_first_word, SMALL)); }

CASE(link_then_double_free) {
    char *block = overwrite_first_word((void *)SMALL);
    bad_free(DOUBLE_FREE, block);
}

CASE(size_too_small) {
    start_tcache();
    char *block = fenced(SMALL);
    SIZE_WORD(block) = 0x11;
    bad_free(CORRUPT_HEADER, block);
}

CASE(size_unaligned) {
    start_tcache();
    char *block = fenced(SMALL);
    SIZE_WORD(block) += 8;
    bad_free(CORRUPT_HEADER, block);
}

/* Frees a burst of a hot medium size, too many blocks for the tcache, and returns an early one. */
static char *free_medium_burst(void) {
    enum { COUNT = 2000, SIZE = 8000 };
    static char *blocks[COUNT];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COUNT; i++) blocks[i] = make(SIZE);
        fenced(2 * SIZE);
        for (int i = 0; i < COUNT; i++) free(blocks[i]);
    }
    return blocks[COUNT / 2];
}

CASE(double_free_in_the_depot_beyond_glibc) { bad_free(DOUBLE_FREE, free_medium_burst()); }

CASE(double_free_after_the_depot_beyond_glibc) {
    char *block = free_medium_burst();
    /* It is too large for any hole, so the depot is merged; and it leaves the old headers alone. */
    CHECK(malloc(64 << 20) != NULL);
    WORD(block, 1) = 0;
    bad_free(DOUBLE_FREE, block);
}
