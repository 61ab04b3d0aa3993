/* Each case makes one mistake. Just before the call that must notice it, the case prints what
   clearheap may say, for the harness to compare:

   FUNCTION;KINDS;LOWEST;HIGHEST    kinds are joined by |, addresses are hexadecimal

   A case whose name ends in `_beyond_glibc` is one that glibc 2.36 misses or crashes on. */
#pragma once
#include "../common/blocks.h"
#include "../common/cases.h"
#include "../common/chunk.h"
#include "../common/process.h"

#define DOUBLE_FREE "double free"
#define INVALID_POINTER "invalid pointer"
#define INTERIOR_POINTER "interior pointer"
#define CORRUPT_HEADER "corrupt header"
#define CORRUPT_LINK "corrupt link"
/* The mistake hit nothing that clearheap uses, and the heap still verifies. */
#define HARMLESS "harmless"
#define OR "|"

__attribute__((constructor)) static void leave_no_core(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

/* The line names the pointer that the program passed. */
static inline void expect(const char *function, const char *kinds, void *p) {
    say("%s;%s;%lx;%lx", function, kinds, (uintptr_t)p, (uintptr_t)p);
}

/* The line names a place from the header of block `low` to block `high`. */
static inline void expect_between(const char *function, const char *kinds, void *low, void *high) {
    say("%s;%s;%lx;%lx", function, kinds, (uintptr_t)low - 16, (uintptr_t)high);
}

static inline void bad_free(const char *kinds, void *p) {
    expect("free", kinds, p);
    free(p);
}

static inline void bad_realloc(const char *kinds, void *p, size_t n) {
    expect("realloc", kinds, p);
    CHECK(realloc(p, n) != NULL);
}

/* Writable zeros: a link that points here can be followed, but nothing here points back. */
static inline size_t decoy(void) {
    static _Alignas(16) size_t zeros[16];
    return (size_t)zeros;
}
