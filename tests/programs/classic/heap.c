/* With default settings, a small program sees the heap that textbooks draw. */
#include "../common/blocks.h"
#include "../common/cases.h"
#include "../common/chunk.h"
#include "../common/process.h"

CASE(first_malloc_moves_the_break) {
    char *before = sbrk(0), *block = malloc(1), *now = sbrk(0);
    CHECK(before < block && block < now);
}

CASE(smallest_chunks_lie_0x20_apart) {
    char *a = malloc(16), *b = malloc(24);
    CHECK(SIZE_WORD(a) == 0x21 && SIZE_WORD(b) == 0x21);
    CHECK(b - a == 0x20);
}

CASE(size_is_the_request_plus_8_rounded_to_16) {
    static const size_t requests[] = {0, 1, 24, 25, 40, 41, 100, 1000, 1032, 1033, 5000, 100000};
    static const size_t sizes[] = {32, 32, 32, 48, 48, 64, 112, 1008, 1040, 1056, 5008, 100016};
    for (size_t i = 0; i < COUNT(requests); i++) {
        char *block = malloc(requests[i]);
        CHECK(SIZE_WORD(block) == (sizes[i] | PREV_INUSE));
        CHECK(malloc_usable_size(block) == sizes[i] - 8);
    }
}

CASE(top_reaches_the_break) {
    char *top = after(malloc(100)), *end = after(top) - 16;
    CHECK(SIZE_WORD(top) & PREV_INUSE);
    /* An allocator may close the region with a fence. */
    CHECK(end <= (char *)sbrk(0) && end + 32 >= (char *)sbrk(0));
}

CASE(freed_small_block_is_the_next_handed_out) {
    for (size_t n = 8; n <= 1032; n += n / 2 + 16) {
        char *block = fenced(n);
        free(block);
        CHECK(malloc(n) == block);
    }
}

CASE(small_blocks_come_back_last_in_first_out) {
    char *a = malloc(FAST), *b = malloc(FAST), *c = fenced(FAST);
    free(a);
    free(b);
    free(c);
    CHECK(malloc(FAST) == c && malloc(FAST) == b && malloc(FAST) == a);
}

CASE(freed_small_block_looks_used_to_its_neighbour) {
    char *block = fenced(FAST), *next = after(block);
    free(block);
    CHECK(SIZE_WORD(next) & PREV_INUSE);
}

CASE(freed_large_block_leaves_its_size_with_its_neighbour) {
    char *block = fenced(LARGE), *next = after(block);
    free(block);
    CHECK(!(SIZE_WORD(next) & PREV_INUSE) && PREV_SIZE(next) == LARGE + 8);
}

static void merge(int lower_first) {
    char *low = malloc(LARGE), *high = fenced(LARGE);
    free(lower_first ? low : high);
    free(lower_first ? high : low);
    CHECK(chunk_size(low) == 2 * (LARGE + 8));
    CHECK(malloc(2 * LARGE + 8) == low);
}

CASE(large_neighbours_merge_backward) { merge(1); }
CASE(large_neighbours_merge_forward) { merge(0); }

CASE(last_block_merges_into_top) {
    char *block = malloc(LARGE);
    size_t top = chunk_size(after(block));
    free(block);
    CHECK(chunk_size(block) == top + LARGE + 8);
}

CASE(a_hole_is_split_from_its_start) {
    char *hole = fenced(4 * LARGE);
    free(hole);
    CHECK(malloc(LARGE) == hole && malloc(LARGE) == after(hole));
}

CASE(realloc_grows_into_a_free_neighbour) {
    char *block = malloc(LARGE);
    free(fenced(LARGE));
    CHECK(realloc(block, 2 * LARGE) == block);
}

CASE(a_megabyte_is_mapped_and_given_back) {
    char *block = malloc(MAPPED), *page = (char *)((uintptr_t)block & -page_size());
    CHECK((SIZE_WORD(block) & FLAGS) == IS_MMAPPED && msync(page, 1, MS_ASYNC) == 0);
    free(block);
    CHECK(msync(page, 1, MS_ASYNC) == -1 && errno == ENOMEM);
}

CASE(freeing_a_mapped_block_raises_the_threshold) {
    free(malloc(MAPPED));
    CHECK(!(SIZE_WORD(malloc(MAPPED)) & IS_MMAPPED));
}

static void *allocate_in_another_arena(void *arg) {
    CHECK(SIZE_WORD(malloc(LARGE)) & NON_MAIN_ARENA);
    return arg;
}

CASE(a_second_thread_gets_another_arena) {
    CHECK(mallopt(M_ARENA_MAX, 2) == 1);
    CHECK(!(SIZE_WORD(malloc(LARGE)) & NON_MAIN_ARENA));
    join(spawn(allocate_in_another_arena, 0));
}
