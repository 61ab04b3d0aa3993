/* A 512 MiB spike of mixed sizes is freed in random order, below a block that stays, and the
   program makes no further call: at most a quarter of it is still resident. */
#include "stress.h"

#define SPIKE (512 * MIB)

int main(void) {
    void **blocks = table(SPIKE / 256);
    uint64_t seed = 1;
    baseline();
    /* Equal weights of small, middling and large blocks, in layers. */
    size_t count = 0;
    for (int layer = 0; layer < 16; layer++) {
        count += fill(blocks + count, &seed, SPIKE / 48, 16, KIB);
        count += fill(blocks + count, &seed, SPIKE / 48, KIB, 64 * KIB);
        count += fill(blocks + count, &seed, SPIKE / 48, 64 * KIB, MIB);
    }
    make(100 * KIB);
    drop_in_random_order(blocks, count, &seed);
    return judge("rss", rss(), 100 * KIB, SPIKE / 4);
}
