/* What the contract programs share. They all hold on glibc 2.41 too. */
#pragma once
#include "../common/blocks.h"
#include "../common/cases.h"

#if !__GLIBC_PREREQ(2, 33)
/* clearheap has this on every version of glibc. */
struct mallinfo2 {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
__attribute__((weak)) struct mallinfo2 mallinfo2(void);
#endif

/* A request for each way of serving one. `hot` moves the small ones to slabs. */
static const size_t SIZES[] = {1, 16, 24, 100, 1000, 1033, 5000, 40000, 200000, 3 * MIB};
#define FOR_EACH_SIZE(n) for (size_t at_ = 0, n; at_ < COUNT(SIZES) && (n = SIZES[at_]); at_++)

#define FAILS_WITH(error, call) (errno = 0, CHECK((call) == NULL && errno == (error)))

static inline int aligned(const void *p, size_t align) { return p && (uintptr_t)p % align == 0; }

/* Checks a new block's alignment and size, and writes to all of it. */
static inline void *usable(void *p, size_t align, size_t n) {
    CHECK(aligned(p, align) && aligned(p, 16) && malloc_usable_size(p) >= n);
    return memset(p, 0xa5, malloc_usable_size(p));
}

/* Checks that `release` really frees, by the growth of the heap over 64 MiB of blocks. */
static inline void check_frees(void *(*obtain)(size_t), void (*release)(void *, size_t)) {
    struct mallinfo before = mallinfo();
    for (int i = 0; i < 1024; i++) release(obtain(64 * KIB), 64 * KIB);
    struct mallinfo now = mallinfo();
    CHECK(now.arena + now.hblkhd < before.arena + before.hblkhd + 8 * (int)MIB);
}
