/* The chunk around a block, as glibc and clearheap lay it out.

   | prev_size | size, flags | block ...
                             ^ what malloc returns

   A hot size gets slots with no header, so only a program that has asked for a size a few times
   may use these. */
#pragma once
#include "check.h"

enum { PREV_INUSE = 1, IS_MMAPPED = 2, NON_MAIN_ARENA = 4, FLAGS = 7 };

/* Requests that, once freed, wait in the tcache or a fastbin; in the tcache or a small bin; in a
   large bin; and one that gets a mapping of its own. */
enum { FAST = 40, SMALL = 504, LARGE = 2008, MAPPED = 1 << 20 };

#define WORD(block, i) (((volatile size_t *)(block))[i])
#define PREV_SIZE(block) WORD(block, -2)
#define SIZE_WORD(block) WORD(block, -1)

static inline size_t chunk_size(void *block) { return SIZE_WORD(block) & ~(size_t)FLAGS; }

/* Where the next chunk's block starts. */
static inline char *after(void *block) { return (char *)block + chunk_size(block); }

/* A block with a used neighbour after it, so that freeing it does not merge it into top. */
static inline char *fenced(size_t n) {
    char *block = malloc(n), *next;
    /* The first may have filled a hole. */
    for (int tries = 0; (next = malloc(n)) != after(block); block = next) CHECK(++tries < 8);
    return block;
}

/* Moves what was freed from the unsorted bin to its own, by a request that none of it fits. */
static inline void sort_bins(void) { CHECK(malloc(30000) != NULL); }
