/* A huge calloc does not touch its pages, neither the first time nor after a free:
   512 MiB written in eight places peak within 64 MiB. */
#include "stress.h"

#define SIZE (512 * MIB)

int main(void) {
    baseline();
    for (int round = 0; round < 4; round++) {
        char *p = calloc(1, SIZE);
        CHECK(p != NULL);
        for (size_t at = 0; at < SIZE; at += SIZE / 8) {
            CHECK(all_bytes(p + at, 4 * KIB, 0));
            memset(p + at, 0xff, 4 * KIB);
        }
        free(p);
    }
    return judge("peak", peak(), 32 * KIB, 64 * MIB);
}
