/* A request that cannot be met gives NULL and ENOMEM, and leaves the heap whole. */
#include "contract.h"

static void all_refuse(size_t n, void *held) {
    void *block = NULL;
    FAILS_WITH(ENOMEM, malloc(n));
    FAILS_WITH(ENOMEM, calloc(1, n));
    FAILS_WITH(ENOMEM, realloc(NULL, n));
    FAILS_WITH(ENOMEM, realloc(held, n));
    FAILS_WITH(ENOMEM, reallocarray(held, 1, n));
    FAILS_WITH(ENOMEM, memalign(MIB, n));
    FAILS_WITH(ENOMEM, aligned_alloc(64, n));
    FAILS_WITH(ENOMEM, valloc(n));
    FAILS_WITH(ENOMEM, pvalloc(n));
    CHECK(posix_memalign(&block, 4096, n) == ENOMEM && block == NULL);
}

/* Rounding or padding a size near one of these ends would wrap around. */
CASE(absurd_sizes) {
    static const size_t ends[] = {SIZE_MAX, SIZE_MAX / 2 + 1, (size_t)1 << 62};
    static const size_t gaps[] = {0,  1,  7,    8,    15,       16,        23,  24,
                                  32, 64, 4095, 4096, 64 * KIB, 128 * KIB, MIB, 64 * MIB};
    void *held[] = {make(24), stamp(hot(48), 48), make(5000), make(MIB)};
    for (size_t e = 0; e < COUNT(ends); e++)
        for (size_t g = 0; g < COUNT(gaps); g++)
            for (size_t h = 0; h < COUNT(held); h++) all_refuse(ends[e] - gaps[g], held[h]);
    for (size_t h = 0; h < COUNT(held); h++) drop(held[h]);
    churn(1, 500, MIB);
}

CASE(overflowing_products) {
    static const size_t factors[][2] = {{SIZE_MAX, SIZE_MAX},
                                        {SIZE_MAX / 2 + 1, 2},
                                        {SIZE_MAX / 16 + 2, 16},
                                        {(size_t)1 << 32, (size_t)1 << 32}};
    void *held = make(100);
    for (size_t i = 0; i < COUNT(factors); i++) {
        for (int first = 0; first < 2; first++) {
            FAILS_WITH(ENOMEM, calloc(factors[i][first], factors[i][!first]));
            FAILS_WITH(ENOMEM, reallocarray(held, factors[i][first], factors[i][!first]));
        }
    }
    drop(held);
}

CASE(absurd_alignments) {
    for (size_t align = (size_t)1 << 58; align; align *= 2) {
        FAILS_WITH(ENOMEM, memalign(align, 1));
        FAILS_WITH(ENOMEM, aligned_alloc(align, PTRDIFF_MAX));
        FAILS_WITH(ENOMEM, memalign(align, -align));
    }
}

#define LIMIT (256 * MIB)

/* Takes all that there is, in ever smaller blocks; returns them as a chain. */
static void **exhaust(void) {
    void **chain = NULL, **block;
    size_t got = 0;
    for (size_t n = 16 * MIB; n >= 16; n /= 4) {
        for (; errno = 0, block = malloc(n); chain = block) {
            *block = chain;
            CHECK((got += n) <= LIMIT);
        }
        CHECK(errno == ENOMEM);
    }
    CHECK(got >= LIMIT / 2);
    return chain;
}

CASE(a_full_address_space) {
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT, LIMIT}) == 0);
    void *held = make(1000);
    for (int round = 0; round < 2; round++) {
        void **chain = exhaust();
        all_refuse(100000, held);
        verify_heap();
        for (void **next; chain; chain = next) {
            next = *chain;
            free(chain);
        }
    }
    drop(held);
    churn(1, 500, MIB);
}
