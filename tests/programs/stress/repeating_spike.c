/* A 32 MiB spike that repeats every few milliseconds is not given back and faulted in each time:
   after ten rounds, the next fifty together fault in fewer pages than five spikes have. */
#include "stress.h"
#include <sys/prctl.h>

#define SPIKE (32 * MIB)
enum { WARM_UP = 10, ROUNDS = 50, SPIKES_ALLOWED = 5 };

static size_t faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

static void spikes(void **blocks, uint64_t *seed, int rounds) {
    while (rounds--) {
        size_t count = fill(blocks, seed, SPIKE / 2, 64, 8 * KIB);
        count += fill(blocks + count, seed, SPIKE / 2, 8 * KIB, MIB);
        for (size_t i = 0; i < count; i++) drop(blocks[i]);
        usleep(2000);
    }
}

int main(void) {
    /* One fault would bring in a whole huge page, and hide hundreds. */
    CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    void **blocks = table(SPIKE / 64);
    uint64_t seed = 1;
    spikes(blocks, &seed, WARM_UP);
    size_t before = faults();
    spikes(blocks, &seed, ROUNDS);
    return judge("faulted in", (faults() - before) * page_size(), SPIKE, SPIKES_ALLOWED * SPIKE);
}
