/* For blocks from every entry point, all of malloc_usable_size is writable without harming a
   neighbour, stays the same, and is carried over by a growing realloc. */
#include "stress.h"

enum { BLOCKS = 4000 };

static const char *entries[] = {"malloc",   "calloc",         "realloc", "shrinking realloc",
                                "memalign", "posix_memalign", "valloc",  "pvalloc"};

static void *obtain(int entry, size_t n, size_t align) {
    void *p = NULL;
    switch (entry) {
    case 0: return malloc(n);
    case 1: return calloc(1, n);
    case 2: return realloc(NULL, n);
    case 3: return realloc(malloc(3 * n + 1), n + 1);
    case 4: return memalign(align, n);
    case 5: return posix_memalign(&p, align, n) == 0 ? p : NULL;
    case 6: return valloc(n);
    default: return pvalloc(n);
    }
}

int main(void) {
    static char *blocks[BLOCKS];
    static size_t usable[BLOCKS];
    uint64_t seed = 1;
    size_t asked = 0, given = 0;
    CHECK(malloc_usable_size(NULL) == 0);
    for (int i = 0; i < BLOCKS; i++) {
        size_t n = any_size(&seed, 1, 256 * KIB) - 1;
        if (i < (int)COUNT(entries)) say("trying: %s", entries[i]);
        CHECK((blocks[i] = obtain(i % COUNT(entries), n, (size_t)8 << below(&seed, 12))) != NULL);
        CHECK((usable[i] = malloc_usable_size(blocks[i])) >= n);
        memset(blocks[i], i, usable[i]);
        asked += n, given += usable[i];
    }
    for (int i = 0; i < BLOCKS; i++) {
        CHECK(malloc_usable_size(blocks[i]) == usable[i] && all_bytes(blocks[i], usable[i], i));
        char *grown = realloc(blocks[i], 2 * usable[i] + 1);
        CHECK(grown && all_bytes(grown, usable[i], i));
        free(grown);
    }
    verify_heap();
    say("%d blocks sound, usable %.2fx asked", BLOCKS, (double)given / asked);
}
