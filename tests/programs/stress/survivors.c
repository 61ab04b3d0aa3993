/* A few survivors (one block in 4096, and the newest) do not pin a freed 256 MiB heap:
   within two seconds of light traffic at most 32 MiB stay resident. */
#include "stress.h"

enum { BLOCKS = 1 << 19, SIZE = 504, EVERY = 4096 };

int main(void) {
    void **blocks = table(BLOCKS);
    baseline();
    for (int i = 0; i < BLOCKS; i++) blocks[i] = make(SIZE);
    for (int i = 0; i < BLOCKS; i++)
        if ((i + 1) % EVERY) drop(blocks[i]);
    size_t used = settle(32 * MIB), live = 0;
    for (int i = EVERY - 1; i < BLOCKS; i += EVERY) live += drop(blocks[i]);
    return judge("rss", used, live, 32 * MIB);
}
