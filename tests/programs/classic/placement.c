/* Prints where requests land, for the harness to compare with the settings. */
#include "../common/blocks.h"
#include "../common/cases.h"
#include "../common/chunk.h"

/* From the lowest address up: a hole too small, then a middling, the largest and the tightest. */
static void three_holes(size_t unit) {
    static const char *names[] = {"too small", "lowest", "largest", "tightest"};
    static const size_t units[] = {1, 5, 8, 3};
    char *holes[COUNT(units)];
    for (size_t i = 0; i < COUNT(holes); i++) holes[i] = fenced(units[i] * unit);
    /* In neither the order of addresses nor that of sizes. */
    for (size_t i = 0; i < COUNT(holes); i++) free(holes[(i + 2) % COUNT(holes)]);
    char *block = malloc(2 * unit);
    for (size_t i = 0; i < COUNT(holes); i++)
        if (block == holes[i]) say("%s", names[i]);
}

CASE(small_holes) { three_holes(32); }
CASE(large_holes) { three_holes(1500); }

/* The distance between neighbouring blocks of a hot size shows whether they have headers. */
CASE(hot_stride) {
    hot(32);
    size_t stride = SIZE_MAX;
    char *last = malloc(32);
    for (int i = 0; i < 20; i++) {
        char *block = malloc(32);
        size_t distance = labs(block - last);
        if (distance < stride) stride = distance;
        last = block;
    }
    say("%zu", stride);
}
