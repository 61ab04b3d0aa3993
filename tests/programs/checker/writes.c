/* What is found without translation too, though late. Each block is allocated on its fault's line. */
#include "expect.h"

CASE(redzones) {
    char *p;
    for (size_t size = 1; size < 2 * MIB; size *= 11) {
        OVER(p = block(size); POKE(p + size));
        free(p);
        UNDER(p = block(size); POKE(p - 1));
        free(p);
    }
}

CASE(freed_blocks) {
    for (size_t size = 1; size < 2 * MIB; size *= 11) STALE(POKE(freed(size) + size / 2));
}

CASE(quarantine_holds_64_mib) {
    char *p;
    const int line = __LINE__; p = freed(24);
    for (int i = 0; i < 16 * 1024 - 1; i++) freed(4 * KIB);
    EXPECT("use-after-free", line, 1);
    POKE(p);
}
