/* A size or prev_size is written over, as by an overflow of the block before. The harness turns
   the tcache off, so that small blocks reach the arena at once. */
#include "misuse.h"

#define TEXT ((size_t)0x4141414141414141)
#define HUGE ((size_t)1 << 40 | PREV_INUSE)

/* Of a block in use, noticed when it is freed or resized. */

static char *with_size(size_t n, size_t size_word) {
    char *block = fenced(n);
    SIZE_WORD(block) = size_word;
    return block;
}

CASE(size_zero) { bad_free(CORRUPT_HEADER, with_size(SMALL, 0)); }
CASE(size_too_small) { bad_free(CORRUPT_HEADER, with_size(SMALL, 0x11)); }
CASE(size_unaligned) { bad_free(CORRUPT_HEADER, with_size(SMALL, 0x209)); }
CASE(size_wraps_around) { bad_free(CORRUPT_HEADER, with_size(SMALL, -0x20 | PREV_INUSE)); }
CASE(size_beyond_the_arena) { bad_free(CORRUPT_HEADER, with_size(SMALL, HUGE)); }
CASE(size_is_text) { bad_free(CORRUPT_HEADER, with_size(SMALL, TEXT)); }
CASE(size_says_mapped) { bad_free(CORRUPT_HEADER, with_size(SMALL, 0x200 | IS_MMAPPED)); }
CASE(size_says_another_arena_beyond_glibc) {
    bad_free(CORRUPT_HEADER, with_size(LARGE, (LARGE + 8) | NON_MAIN_ARENA | PREV_INUSE));
}
CASE(realloc_size_zero) { bad_realloc(CORRUPT_HEADER, with_size(SMALL, 0), 1000); }
CASE(realloc_size_beyond_the_arena) { bad_realloc(CORRUPT_HEADER, with_size(SMALL, HUGE), 1000); }

CASE(size_ends_inside_the_block) {
    char *block = with_size(LARGE, 0x500 | PREV_INUSE);
    expect_between("free", CORRUPT_HEADER, block, after(block));
    free(memset(block, 0, LARGE));
}

CASE(mapped_size) {
    char *block = malloc(MAPPED);
    SIZE_WORD(block) += 0x40;
    bad_free(CORRUPT_HEADER, block);
}

CASE(mapped_size_by_whole_pages_beyond_glibc) {
    char *block = malloc(MAPPED);
    SIZE_WORD(block) -= 64 * KIB;
    bad_free(CORRUPT_HEADER, block);
}

CASE(mapped_prev_size) {
    char *block = malloc(MAPPED);
    PREV_SIZE(block) = 0x40;
    bad_free(CORRUPT_HEADER, block);
}

CASE(realloc_mapped_size) {
    char *block = malloc(MAPPED);
    SIZE_WORD(block) += 0x40;
    bad_realloc(CORRUPT_HEADER, block, 2 * MAPPED);
}

/* Of the next block, noticed when the one that overflowed is freed or resized. */

static char *with_next_size(const char *function, size_t n, size_t size_word) {
    char *block = fenced(n);
    SIZE_WORD(after(block)) = size_word;
    expect_between(function, CORRUPT_HEADER, block, after(block));
    return block;
}

CASE(next_size_too_small_fast) { free(with_next_size("free", FAST, PREV_INUSE)); }
CASE(next_size_is_text_fast) { free(with_next_size("free", FAST, TEXT)); }
CASE(next_size_too_small) { free(with_next_size("free", LARGE, PREV_INUSE)); }
CASE(next_size_is_text) { free(with_next_size("free", LARGE, TEXT)); }
CASE(realloc_next_size) { CHECK(realloc(with_next_size("realloc", LARGE, TEXT), 2 * LARGE)); }

/* A string's terminator, one byte too far, clears PREV_INUSE. */
CASE(next_size_loses_its_low_byte) {
    char *block = malloc(SMALL), *next = fenced(0x4f8);
    memset(block, 0, SMALL + 1);
    PREV_SIZE(next) = 0x100;
    expect_between("free", CORRUPT_HEADER, block, next);
    free(next);
}

/* Of a free chunk, or its copy in the next one, noticed by whatever next takes it from its bin. */

struct hole {
    char *before, *block, *next;
};

static struct hole hole(size_t n) {
    char *before = malloc(LARGE), *block = malloc(n), *next = fenced(LARGE);
    free(block);
    return (struct hole){memset(before, 0, LARGE), block, next};
}

static void damage_then_free(struct hole h, volatile size_t *word, size_t value, char *neighbour) {
    *word = value;
    expect_between("free", CORRUPT_HEADER, h.before, h.next);
    free(neighbour);
}

static void damage_then_malloc(struct hole h, volatile size_t *word, size_t value, size_t n) {
    *word = value;
    expect_between("malloc", CORRUPT_HEADER, h.block, h.next);
    malloc(n);
}

CASE(prev_size_when_merging_backward) {
    struct hole h = hole(LARGE);
    damage_then_free(h, &PREV_SIZE(h.next), LARGE + 8 + 0x100, h.next);
}

CASE(prev_size_is_text_beyond_glibc) {
    struct hole h = hole(LARGE);
    damage_then_free(h, &PREV_SIZE(h.next), TEXT, h.next);
}

CASE(prev_size_when_merging_forward) {
    struct hole h = hole(LARGE);
    damage_then_free(h, &PREV_SIZE(h.next), 0x100, h.before);
}

CASE(free_size_when_merging_backward) {
    struct hole h = hole(LARGE);
    damage_then_free(h, &SIZE_WORD(h.block), 0x100 | PREV_INUSE, h.next);
}

CASE(unsorted_size_too_small) {
    struct hole h = hole(LARGE);
    damage_then_malloc(h, &SIZE_WORD(h.block), PREV_INUSE, LARGE);
}

CASE(unsorted_size_is_text) {
    struct hole h = hole(LARGE);
    damage_then_malloc(h, &SIZE_WORD(h.block), TEXT, LARGE);
}

CASE(unsorted_next_size) {
    struct hole h = hole(LARGE);
    damage_then_malloc(h, &SIZE_WORD(h.next), HUGE & ~PREV_INUSE, LARGE);
}

CASE(unsorted_prev_size) {
    struct hole h = hole(LARGE);
    damage_then_malloc(h, &PREV_SIZE(h.next), 0x100, LARGE);
}

CASE(unsorted_next_says_in_use) {
    struct hole h = hole(LARGE);
    damage_then_malloc(h, &SIZE_WORD(h.next), SIZE_WORD(h.next) | PREV_INUSE, LARGE);
}

CASE(large_bin_prev_size) {
    struct hole h = hole(LARGE);
    sort_bins();
    damage_then_malloc(h, &PREV_SIZE(h.next), 0x100, LARGE);
}

CASE(fastbin_size) {
    struct hole h = hole(FAST);
    damage_then_malloc(h, &SIZE_WORD(h.block), 0x70 | PREV_INUSE, FAST);
}

CASE(fastbin_size_when_merging) {
    struct hole h = hole(FAST);
    SIZE_WORD(h.block) = 0x70 | PREV_INUSE;
    expect_between("malloc_trim", CORRUPT_HEADER, h.block, h.next);
    malloc_trim(0);
}

CASE(fastbin_prev_size_when_merging) {
    struct hole h = hole(FAST);
    SIZE_WORD(h.block) &= ~PREV_INUSE;
    PREV_SIZE(h.block) = 0x100;
    expect_between("malloc_trim", CORRUPT_HEADER, h.before, h.next);
    malloc_trim(0);
}

/* Of top, noticed when a request is cut from it. */

static void damage_top(size_t size_word, size_t n) {
    char *top = after(malloc(SMALL));
    SIZE_WORD(top) = size_word;
    expect_between("malloc", CORRUPT_HEADER, top, top);
    malloc(n);
}

CASE(top_size_all_ones) { damage_top(SIZE_MAX, LARGE); }
CASE(top_size_is_text) { damage_top(TEXT, LARGE); }
CASE(top_size_too_small) { damage_top(0x100 | PREV_INUSE, LARGE); }

/* The program lowers the break into top, which the heap finds out when it next grows. */
CASE(break_lowered) {
    char *block = malloc(SMALL), *end = sbrk(-page_size());
    expect_between("malloc", CORRUPT_HEADER, block, end);
    for (int i = 0; i < 100; i++) malloc(100000);
}
