/* A block is freed twice, or resized after it was freed, wherever it waits in between. The
   harness runs these with the tcache, without it, and without fastbins too. */
#include "misuse.h"

static void free_twice(void *block) {
    free(block);
    bad_free(DOUBLE_FREE, block);
}

CASE(fast) { free_twice(fenced(FAST)); }
CASE(small) { free_twice(fenced(SMALL)); }
CASE(large) { free_twice(fenced(LARGE)); }
CASE(merged_into_top) { free_twice(malloc(LARGE)); }
CASE(aligned) { free_twice(memalign(256, LARGE)); }
CASE(hot_size) { free_twice(hot(48)); }
CASE(hot_smallest_size) { free_twice(hot(8)); }
CASE(hot_large_size) { free_twice(hot(4096)); }

CASE(cached) {
    start_tcache();
    free_twice(fenced(SMALL));
}

static void free_twice_around_another(size_t n) {
    char *block = fenced(n), *other = fenced(n);
    free(block);
    free(other);
    bad_free(DOUBLE_FREE, block);
}

CASE(cached_under_another) {
    start_tcache();
    free_twice_around_another(SMALL);
}

CASE(fast_under_another_beyond_glibc) { free_twice_around_another(FAST); }

CASE(sorted_into_a_bin) {
    char *block = fenced(LARGE);
    free(block);
    sort_bins();
    bad_free(DOUBLE_FREE, block);
}

CASE(merged_with_the_block_before) {
    char *before = malloc(LARGE), *block = fenced(LARGE);
    free(before);
    free_twice(block);
}

CASE(merged_with_the_block_after) {
    char *block = malloc(LARGE);
    free(fenced(LARGE));
    free_twice(block);
}

CASE(swallowed_by_top) {
    char *before = malloc(LARGE), *block = malloc(LARGE);
    free(block);
    free(before);
    bad_free(DOUBLE_FREE, block);
}

CASE(moved_by_realloc) {
    char *block = fenced(LARGE);
    CHECK(realloc(block, 4 * LARGE) != block);
    bad_free(DOUBLE_FREE, block);
}

CASE(freed_by_realloc) {
    char *block = fenced(LARGE);
    CHECK(realloc(block, 0) == NULL);
    bad_free(DOUBLE_FREE, block);
}

/* Nothing remains of an unmapped chunk to tell it from any other address. */
CASE(mapped_beyond_glibc) {
    char *block = malloc(MAPPED);
    free(block);
    bad_free(DOUBLE_FREE OR INVALID_POINTER, block);
}

static void *idle(void *arg) { return arg; }

static void *free_again(void *block) {
    start_tcache();
    bad_free(DOUBLE_FREE, block);
    return NULL;
}

static void free_in_two_threads(void *block) {
    /* pthread_create allocates the first time, and could be given the block. */
    join(spawn(idle, 0));
    free(block);
    join(spawn(free_again, (uintptr_t)block));
}

CASE(large_in_another_thread) { free_in_two_threads(fenced(LARGE)); }
CASE(hot_size_in_another_thread_beyond_glibc) { free_in_two_threads(hot(48)); }

CASE(cached_in_another_thread_beyond_glibc) {
    start_tcache();
    free_in_two_threads(fenced(FAST));
}

static void *free_and_end(void *block) {
    start_tcache();
    free(block);
    return NULL;
}

CASE(hot_size_after_its_thread_ended_beyond_glibc) {
    char *block = hot(48);
    join(spawn(free_and_end, (uintptr_t)block));
    bad_free(DOUBLE_FREE, block);
}

/* Every other block stays, so that no slab empties and no chunk merges. */
static void free_twice_across_a_flush(size_t size, size_t count) {
    void **blocks = table(count);
    for (size_t i = 0; i < count; i++) blocks[i] = malloc(size);
    for (size_t i = 0; i < count; i += 2) free(blocks[i]);
    bad_free(DOUBLE_FREE, blocks[count / 2]);
}

CASE(small_after_a_flush) {
    start_tcache();
    free_twice_across_a_flush(SMALL, 40);
}

CASE(hot_size_after_a_flush) { free_twice_across_a_flush(200, 20000); }

CASE(hot_size_after_a_trim) {
    char *block = hot(200);
    hot(200);
    free(block);
    malloc_trim(0);
    bad_free(DOUBLE_FREE, block);
}

static void resize_freed(void *block, size_t n) {
    free(block);
    bad_realloc(DOUBLE_FREE, block, n);
}

CASE(realloc_of_a_fast_block_beyond_glibc) { resize_freed(fenced(FAST), FAST); }
CASE(realloc_of_a_large_block) { resize_freed(fenced(LARGE), 2 * LARGE); }
CASE(realloc_of_top_beyond_glibc) { resize_freed(malloc(LARGE), 2 * LARGE); }
CASE(realloc_of_a_hot_size_beyond_glibc) { resize_freed(hot(48), 48); }
