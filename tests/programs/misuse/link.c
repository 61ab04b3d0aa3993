/* A freed block is written to, over the links of its bin. The harness turns the tcache off, so
   that small blocks reach the arena at once. */
#include "misuse.h"

/* The words of a free chunk. glibc's large bins also link chunks by size; clearheap need not. */
enum { NEXT, PREVIOUS, SMALLER, LARGER };

static char *unsorted(size_t n) {
    char *block = fenced(n);
    free(block);
    return block;
}

static char *sorted(size_t n) {
    char *block = unsorted(n);
    sort_bins();
    return block;
}

static void damage(char *block, int link, const char *function, const char *kinds) {
    WORD(block, link) = decoy();
    expect_between(function, kinds, block, block + 32);
}

static void damage_then_malloc(char *block, int link, size_t n) {
    damage(block, link, "malloc", CORRUPT_LINK);
    malloc(n);
}

CASE(unsorted_next) { damage_then_malloc(unsorted(LARGE), NEXT, LARGE); }
CASE(unsorted_previous) { damage_then_malloc(unsorted(LARGE), PREVIOUS, LARGE); }
CASE(small_bin_previous) { damage_then_malloc(sorted(SMALL), PREVIOUS, SMALL); }
CASE(small_bin_next_when_splitting) { damage_then_malloc(sorted(SMALL), NEXT, SMALL / 2); }
CASE(large_bin_next) { damage_then_malloc(sorted(LARGE), NEXT, LARGE); }
CASE(large_bin_previous) { damage_then_malloc(sorted(LARGE), PREVIOUS, LARGE); }

CASE(links_cleared_beyond_glibc) {
    char *blocks[] = {fenced(LARGE), fenced(LARGE), fenced(LARGE)};
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    memset(blocks[1], 0, 16);
    expect_between("malloc", CORRUPT_LINK, blocks[0], blocks[2]);
    for (size_t i = 0; i < COUNT(blocks); i++) malloc(LARGE);
}

static void damage_then_merge(int link, int forward) {
    char *before = malloc(LARGE), *block = malloc(LARGE), *next = fenced(LARGE);
    free(block);
    damage(block, link, "free", CORRUPT_LINK);
    free(forward ? before : next);
}

CASE(next_when_merging_backward) { damage_then_merge(NEXT, 0); }
CASE(previous_when_merging_forward) { damage_then_merge(PREVIOUS, 1); }

CASE(next_when_growing_in_place) {
    char *block = malloc(LARGE);
    damage(unsorted(LARGE), NEXT, "realloc", CORRUPT_LINK);
    CHECK(realloc(block, 2 * LARGE) != NULL);
}

CASE(unsorted_previous_when_adding) {
    char *other = fenced(LARGE);
    damage(unsorted(LARGE), PREVIOUS, "free", CORRUPT_LINK);
    free(other);
}

static void damage_then_sort(int link, const char *kinds) {
    char *larger = fenced(LARGE + 16), *smallest = fenced(LARGE - 16);
    char *block = sorted(LARGE);
    free(smallest);
    sort_bins();
    free(larger);
    damage(block, link, "malloc", kinds);
    sort_bins();
    for (size_t n = LARGE - 16; n <= LARGE + 16; n += 16) make(n);
}

CASE(large_bin_previous_when_sorting) { damage_then_sort(PREVIOUS, CORRUPT_LINK); }
CASE(large_bin_larger_when_sorting) { damage_then_sort(LARGER, CORRUPT_LINK OR HARMLESS); }

CASE(large_bin_smaller) {
    damage(sorted(LARGE), SMALLER, "malloc", CORRUPT_LINK OR HARMLESS);
    make(LARGE);
}

/* Whatever a link is masked with, its complement points at no chunk. */
static void damage_fastbin(const char *function) {
    char *deeper = fenced(FAST), *block = fenced(FAST);
    free(deeper);
    free(block);
    WORD(block, NEXT) = ~WORD(block, NEXT);
    expect_between(function, CORRUPT_LINK, block, block);
}

CASE(fastbin) {
    damage_fastbin("malloc");
    malloc(FAST);
    malloc(FAST);
}

CASE(fastbin_when_merging) {
    damage_fastbin("malloc_trim");
    malloc_trim(0);
}

CASE(fastbin_when_counting) {
    damage_fastbin("mallinfo");
    mallinfo2();
}

CASE(fastbin_when_listing) {
    FILE *file = fopen("/dev/null", "w");
    CHECK(file && setvbuf(file, NULL, _IONBF, 0) == 0);
    damage_fastbin("mallinfo");
    malloc_info(0, file);
}
