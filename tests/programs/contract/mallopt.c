/* What mallopt returns. settings.c checks what it does. */
#include "contract.h"

CASE(unknown_and_ignored_parameters_succeed) {
    static const int ignored[][2] = {{12345, 1},          {-99, 1},          {0, 0},
                                     {M_CHECK_ACTION, 3}, {M_ARENA_TEST, 4}, {M_ARENA_MAX, 0},
                                     {M_ARENA_MAX, -1}};
    for (size_t i = 0; i < COUNT(ignored); i++) CHECK(mallopt(ignored[i][0], ignored[i][1]) == 1);
    churn(1, 500, MIB);
}

CASE(mxfast_has_a_limit) {
    CHECK(mallopt(M_MXFAST, 0) == 1 && mallopt(M_MXFAST, 160) == 1);
    CHECK(mallopt(M_MXFAST, 161) == 0 && mallopt(M_MXFAST, -1) == 0);
}

CASE(settings_may_change_under_a_heap_in_use) {
    static const int parameters[] = {M_MXFAST,         M_TRIM_THRESHOLD, M_TOP_PAD,
                                     M_MMAP_THRESHOLD, M_MMAP_MAX,       M_PERTURB};
    static const int values[] = {0, 1, 100, 160, 5000, 1 << 20};
    void *blocks[500] = {0};
    uint64_t seed = 1;
    for (int change = 0; change < 200; change++) {
        mallopt(parameters[below(&seed, COUNT(parameters))], values[below(&seed, COUNT(values))]);
        for (int step = 0; step < 100; step++) {
            void **block = &blocks[below(&seed, COUNT(blocks))];
            drop(*block);
            *block = make(any_size(&seed, 16, step % 10 ? 256 : 256 * KIB));
        }
        verify_heap();
    }
}
