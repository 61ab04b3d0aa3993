/* After a 256 MiB spike is freed in random order, seven eighths of it are back with the
   kernel within two seconds of light traffic. */
#include "stress.h"

#define SPIKE (256 * MIB)

int main(void) {
    void **blocks = table(SPIKE / KIB);
    uint64_t seed = 1;
    baseline();
    drop_in_random_order(blocks, fill(blocks, &seed, SPIKE, 16, 32 * KIB), &seed);
    return judge("rss", settle(SPIKE / 8), 0, SPIKE / 8);
}
