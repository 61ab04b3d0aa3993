/* free or realloc gets a pointer that malloc never returned. */
#include "misuse.h"

static _Alignas(16) char global[256];

static char *zeroed(char *block, size_t n) { return memset(block, 0, n); }

CASE(global) { bad_free(INVALID_POINTER, global + 64); }
CASE(literal) { bad_free(INVALID_POINTER, (char *)"a literal of more than sixteen bytes" + 17); }
CASE(own_mapping) { bad_free(INVALID_POINTER, (char *)table(1024) + 64); }
CASE(realloc_of_a_global) { bad_realloc(INVALID_POINTER, global + 64, 100); }

CASE(stack) {
    _Alignas(16) char local[256] = {0};
    make(100);
    bad_free(INVALID_POINTER, local + 64);
}

CASE(own_sbrk) {
    make(100);
    char *taken = sbrk(4096);
    make(100000);
    make(100000);
    bad_free(INVALID_POINTER, taken + 64);
}

CASE(unmapped_beyond_glibc) { bad_free(INVALID_POINTER, (void *)0x10000); }
CASE(small_integer_beyond_glibc) { bad_free(INVALID_POINTER, (void *)16); }
CASE(beyond_the_address_space_beyond_glibc) {
    bad_free(INVALID_POINTER, (void *)0x4141414141414140);
}

/* The words before these pointers happen to look like a header. */
static void free_lookalike(size_t size_word) {
    char *p = global + 64;
    make(100);
    SIZE_WORD(p) = size_word;
    SIZE_WORD(after(p)) = 0x21;
    bad_free(INVALID_POINTER, p);
}

CASE(global_like_a_small_chunk_beyond_glibc) {
    start_tcache();
    free_lookalike(0x40 | PREV_INUSE);
}

CASE(global_like_a_mapped_chunk) { free_lookalike(0x40 | IS_MMAPPED); }

CASE(misaligned) {
    bad_free(INTERIOR_POINTER OR INVALID_POINTER, zeroed(fenced(SMALL), SMALL) + 1);
}
CASE(misaligned_by_a_word) {
    bad_free(INTERIOR_POINTER OR INVALID_POINTER, zeroed(fenced(SMALL), SMALL) + 8);
}
CASE(misaligned_in_a_hot_size) {
    bad_free(INTERIOR_POINTER OR INVALID_POINTER, zeroed(hot(48), 48) + 1);
}
CASE(realloc_misaligned) {
    bad_realloc(INTERIOR_POINTER OR INVALID_POINTER, zeroed(fenced(SMALL), SMALL) + 1, 100);
}

CASE(inside_a_small_block) { bad_free(INTERIOR_POINTER, zeroed(fenced(SMALL), SMALL) + 64); }
CASE(inside_a_large_block) { bad_free(INTERIOR_POINTER, zeroed(fenced(LARGE), LARGE) + 1024); }
CASE(inside_a_mapped_block) {
    bad_free(INTERIOR_POINTER, zeroed(malloc(MAPPED), MAPPED) + 64 * KIB);
}
CASE(inside_a_hot_size) { bad_free(INTERIOR_POINTER, zeroed(hot(48), 48) + 16); }
CASE(inside_a_hot_power_of_two) { bad_free(INTERIOR_POINTER, zeroed(hot(256), 256) + 128); }
CASE(inside_text) { bad_free(INTERIOR_POINTER, (char *)memset(fenced(SMALL), 'x', SMALL) + 64); }
CASE(realloc_inside_a_block) {
    bad_realloc(INTERIOR_POINTER, zeroed(fenced(LARGE), LARGE) + 64, 100);
}
CASE(realloc_inside_a_hot_size) { bad_realloc(INTERIOR_POINTER, zeroed(hot(48), 48) + 16, 20); }

CASE(inside_top) { bad_free(INVALID_POINTER OR DOUBLE_FREE, after(malloc(100)) + 4096); }
