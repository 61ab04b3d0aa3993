/* malloc, calloc, realloc, reallocarray, free and malloc_usable_size. */
#include "contract.h"

CASE(blocks_are_aligned_and_disjoint) {
    void **blocks = table(6000);
    for (size_t i = 0; i < 6000; i++) blocks[i] = usable(malloc(i / 3), 16, i / 3);
    for (size_t i = 0; i < 6000; i++) memset(blocks[i], i, malloc_usable_size(blocks[i]));
    for (size_t i = 0; i < 6000; i++) {
        CHECK(all_bytes(blocks[i], malloc_usable_size(blocks[i]), i));
        free(blocks[i]);
    }
}

CASE(size_zero_gives_a_unique_block) {
    enum { EACH = 200 };
    void *blocks[5 * EACH], **next = blocks;
    for (int i = 0; i < EACH; i++) {
        *next++ = malloc(0);
        *next++ = calloc(0, SIZE_MAX);
        *next++ = calloc(SIZE_MAX, 0);
        *next++ = realloc(NULL, 0);
        *next++ = reallocarray(NULL, SIZE_MAX, 0);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(aligned(blocks[i], 16));
        for (size_t j = 0; j < i; j++) CHECK(blocks[i] != blocks[j]);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
}

CASE(null_is_no_block) {
    errno = EDOM;
    free(NULL);
    CHECK(malloc_usable_size(NULL) == 0 && errno == EDOM);
}

static void release(void *block, size_t size) { free(block); }

CASE(free_frees) { check_frees(malloc, release); }

CASE(free_keeps_errno) {
    FOR_EACH_SIZE(n) {
        void *block = malloc(n);
        errno = EDOM;
        free(block);
        CHECK(errno == EDOM);
    }
}

CASE(calloc_clears_used_memory) {
    FOR_EACH_SIZE(n) {
        void *blocks[200];
        size_t count = n < 10000 ? COUNT(blocks) : 3;
        for (int round = 0; round < 3; round++) {
            for (size_t i = 0; i < count; i++) {
                blocks[i] = i % 2 ? calloc(1, n) : calloc(n, 1);
                CHECK(blocks[i] && all_bytes(blocks[i], n, 0));
                usable(blocks[i], 16, n);
            }
            for (size_t i = 0; i < count; i++) free(blocks[i]);
        }
    }
}

static void resize_between_all_sizes(void) {
    FOR_EACH_SIZE(from)
        FOR_EACH_SIZE(to) {
            unsigned char *block = usable(realloc(NULL, from), 16, from);
            void *neighbour = make(from + 16);
            for (size_t i = 0; i < from; i += 97) block[i] = i % 251;
            CHECK((block = realloc(block, to)) != NULL);
            for (size_t i = 0; i < from && i < to; i += 97) CHECK(block[i] == i % 251);
            free(usable(block, 16, to));
            drop(neighbour);
        }
}

CASE(realloc_keeps_the_contents) {
    resize_between_all_sizes();
    FOR_EACH_SIZE(n)
        if (n < 10000) hot(n);
    resize_between_all_sizes();
}

static void resize_to_zero(void *block, size_t size) {
    errno = EDOM;
    CHECK(realloc(block, 0) == NULL && errno == EDOM);
}

CASE(realloc_to_zero_frees) {
    FOR_EACH_SIZE(n) resize_to_zero(malloc(n), n);
    check_frees(malloc, resize_to_zero);
}

CASE(reallocarray_multiplies) {
    void *block = usable(reallocarray(NULL, 30, 50), 16, 1500);
    block = reallocarray(block, 300, 50);
    CHECK(block && all_bytes(block, 1500, 0xa5));
    CHECK(reallocarray(usable(block, 16, 15000), 0, 50) == NULL);
}

CASE(libc_allocates_from_the_same_heap) {
    char *text = strdup("one\ntwo\n"), *line = malloc(1), *joined;
    size_t room = 1;
    FILE *file = fmemopen(text, strlen(text), "r");
    CHECK(file && getline(&line, &room, file) == 4 && malloc_usable_size(line) >= room);
    CHECK(fclose(file) == 0 && asprintf(&joined, "%s%s", line, text) == 12);
    free(usable(realloc(joined, 5000), 16, 5000));
    free(line);
    free(text);
}
