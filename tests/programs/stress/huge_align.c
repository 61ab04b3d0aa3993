/* Every aligned entry point honours every alignment up to 1 GiB, the blocks can be resized,
   and the padding is not made resident: the peak stays within 64 MiB. */
#include "stress.h"

static void *by_posix(size_t align, size_t n) {
    void *p;
    return posix_memalign(&p, align, n) == 0 ? p : NULL;
}

int main(void) {
    void *(*const entries[])(size_t, size_t) = {by_posix, aligned_alloc, memalign};
    baseline();
    for (size_t align = 8; align <= 1024 * MIB; align *= 2) {
        say("trying: alignment %zu", align);
        size_t sizes[] = {1, align < MIB ? align : MIB, 70001};
        for (size_t s = 0; s < COUNT(sizes); s++) {
            char *blocks[COUNT(entries)];
            for (size_t e = 0; e < COUNT(entries); e++) {
                blocks[e] = entries[e](align, sizes[s]);
                if (!blocks[e] || (uintptr_t)blocks[e] % align) {
                    say("%s block for alignment %zu", blocks[e] ? "misaligned" : "no", align);
                    return 1;
                }
                memset(blocks[e], 1 + e, sizes[s]);
            }
            for (size_t e = 0; e < COUNT(entries); e++) {
                char *moved = realloc(blocks[e], sizes[s] + 5000);
                CHECK(moved && all_bytes(moved, sizes[s], 1 + e));
                free(moved);
            }
        }
    }
    return judge("peak", peak(), 3 * MIB, 64 * MIB);
}
