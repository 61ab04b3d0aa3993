/* Requests that fit no hole: among 100,000 holes, against among 100. */
#include "scaling.h"
#include <math.h>

enum { MANY = 100000, FEW = 100, REQUESTS = 2000, REPEATS = 50 };

static void request_and_free(uint64_t *seed) {
    static void *blocks[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) blocks[i] = make(528 + below(seed, 496));
    for (int i = 0; i < REQUESTS; i++) drop(blocks[i]);
}

static double time_requests(double limit) {
    uint64_t seed = 2;
    /* Untimed, because an allocator may put off sorting the new holes until the next request. */
    request_and_free(&seed);
    double start = cpu_seconds();
    for (int i = 0; i < REPEATS && cpu_seconds() - start < limit; i++) request_and_free(&seed);
    return cpu_seconds() - start;
}

int main(int argc, char **argv) {
    size_t cutoff = argument(argc, argv);
    uint64_t seed = 1;
    void **table = make_table(2 * MANY);
    for (int i = 0; i < 2 * MANY; i++) table[i] = make(any_size(&seed, 256, 512));
    for (int i = 0; i < FEW; i++) drop(table[2 * i]);
    double few = time_requests(INFINITY);
    for (int i = FEW; i < MANY; i++) drop(table[2 * i]);
    return finish_with_ratio(time_requests(cutoff * few), few);
}
