/* memalign, aligned_alloc, posix_memalign, valloc and pvalloc. */
#include "contract.h"

static void *const UNTOUCHED = (void *)0x1234;

static void *by_posix(size_t align, size_t n) {
    void *block = UNTOUCHED;
    CHECK(posix_memalign(&block, align, n) == 0 && block != UNTOUCHED);
    return block;
}

static void every_alignment(void *(*obtain)(size_t, size_t), size_t least) {
    for (size_t align = least; align <= 4 * MIB; align *= 2) {
        free(usable(obtain(align, 0), align, 0));
        FOR_EACH_SIZE(n) {
            void *first = usable(obtain(align, n), align, n);
            free(usable(obtain(align, n), align, n));
            CHECK(all_bytes(first, n, 0xa5));
            free(first);
        }
    }
}

CASE(memalign_honours_every_alignment) { every_alignment(memalign, 1); }
CASE(aligned_alloc_honours_every_alignment) { every_alignment(aligned_alloc, 1); }
CASE(posix_memalign_honours_every_alignment) { every_alignment(by_posix, sizeof(void *)); }

CASE(hot_sizes_stay_aligned) {
    for (size_t n = 16; n <= 5000; n += n / 2) {
        hot(n);
        for (size_t align = 32; align <= 4096; align *= 2)
            for (int i = 0; i < 100; i++) usable(memalign(align, n), align, n);
    }
}

CASE(aligned_blocks_can_be_resized) {
    FOR_EACH_SIZE(n) {
        void *block = realloc(usable(memalign(64 * KIB, n), 64 * KIB, n), 2 * n);
        CHECK(block && all_bytes(block, n, 0xa5));
        free(usable(block, 16, 2 * n));
    }
}

CASE(memalign_rounds_an_odd_alignment_up) {
    static const size_t asked[] = {0, 3, 17, 24, 48, 1000, 4097},
                        given[] = {16, 16, 32, 32, 64, 1024, 8192};
    for (size_t i = 0; i < COUNT(asked); i++)
        for (int n = 1; n < 200; n += 8) usable(memalign(asked[i], n), given[i], n);
}

CASE(memalign_refuses_the_largest_alignments) {
    FAILS_WITH(ENOMEM, memalign(SIZE_MAX / 2 + 1, 1));
    FAILS_WITH(EINVAL, memalign(SIZE_MAX / 2 + 2, 1));
    FAILS_WITH(EINVAL, memalign(SIZE_MAX, 1));
}

CASE(aligned_alloc_refuses_an_odd_alignment) {
    static const size_t odd[] = {0, 3, 24, 48, 4097, SIZE_MAX};
    for (size_t i = 0; i < COUNT(odd); i++) FAILS_WITH(EINVAL, aligned_alloc(odd[i], 96));
}

CASE(posix_memalign_refuses_an_odd_alignment) {
    static const size_t odd[] = {0, 1, 2, 4, 12, 24, 4097, SIZE_MAX};
    for (size_t i = 0; i < COUNT(odd); i++) {
        void *block = UNTOUCHED;
        errno = EDOM;
        CHECK(posix_memalign(&block, odd[i], 96) == EINVAL && errno == EDOM && block == UNTOUCHED);
    }
}

CASE(posix_memalign_leaves_enomem_in_errno) {
    void *block = UNTOUCHED;
    errno = 0;
    CHECK(posix_memalign(&block, 64, PTRDIFF_MAX) == ENOMEM && errno == ENOMEM &&
          block == UNTOUCHED);
}

CASE(valloc_aligns_to_a_page) {
    free(usable(valloc(0), page_size(), 0));
    FOR_EACH_SIZE(n) free(usable(valloc(n), page_size(), n));
}

CASE(pvalloc_gives_whole_pages) {
    size_t page = page_size();
    free(usable(pvalloc(0), page, 0));
    FOR_EACH_SIZE(n) free(usable(pvalloc(n), page, (n + page - 1) / page * page));
}
