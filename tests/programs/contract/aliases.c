/* The other names: `__libc_` aliases, `cfree`, and C23's sized frees. If one were missing, libc's
   own would take a block from the wrong heap, and a static link would fail. */
#include "contract.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), *__libc_valloc(size_t), *__libc_pvalloc(size_t);
void __libc_free(void *);
int __libc_mallopt(int, int);
struct mallinfo __libc_mallinfo(void);

/* Most versions of glibc have none of these to link against. */
__attribute__((weak)) void cfree(void *), free_sized(void *, size_t),
    free_aligned_sized(void *, size_t, size_t);
#define NEEDS(function)         \
    if (!function) {            \
        CHECK(!on_clearheap()); \
        return;                 \
    }

CASE(libc_aliases_allocate) {
    size_t page = page_size();
    FOR_EACH_SIZE(n) {
        free(usable(__libc_malloc(n), 16, n));
        void *zeros = __libc_calloc(2, n);
        CHECK(zeros && all_bytes(zeros, 2 * n, 0));
        free(usable(__libc_realloc(zeros, 3 * n), 16, 3 * n));
        free(usable(__libc_memalign(256, n), 256, n));
        free(usable(__libc_valloc(n), page, n));
        free(usable(__libc_pvalloc(n), page, page));
    }
}

static void by_libc_free(void *block, size_t size) { __libc_free(block); }

CASE(libc_free_frees) {
    __libc_free(hot(48));
    check_frees(malloc, by_libc_free);
}

CASE(libc_mallopt_and_mallinfo_reach_the_same_heap) {
    CHECK(__libc_mallopt(M_MMAP_MAX, 1) == 1);
    CHECK(malloc(4 * MIB) && malloc(4 * MIB));
    struct mallinfo plain = mallinfo(), alias = __libc_mallinfo();
    CHECK(plain.hblks == 1 && memcmp(&plain, &alias, sizeof plain) == 0);
}

static void by_cfree(void *block, size_t size) { cfree(block); }

CASE(cfree_frees) {
    NEEDS(cfree);
    cfree(NULL);
    check_frees(malloc, by_cfree);
}

CASE(free_sized_frees) {
    NEEDS(free_sized);
    free_sized(NULL, 100);
    FOR_EACH_SIZE(n) {
        free_sized(malloc(n), n);
        free_sized(realloc(malloc(n + 20), n), n);
        if (n < 10000) free_sized(hot(n), n);
    }
    check_frees(malloc, free_sized);
}

static void *obtain_aligned(size_t n) { return aligned_alloc(256, n); }
static void release_aligned(void *block, size_t n) { free_aligned_sized(block, 256, n); }

CASE(free_aligned_sized_frees) {
    NEEDS(free_aligned_sized);
    free_aligned_sized(NULL, 256, 100);
    FOR_EACH_SIZE(n) free_aligned_sized(aligned_alloc(256, n), 256, n);
    check_frees(obtain_aligned, release_aligned);
}
