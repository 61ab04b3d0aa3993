/* A thread for each of 64 connections, many more than there are cores. All are alive at once,
   and each works in turns with waits between them. */
#include "churn.h"

enum { THREADS = 64, TURNS = 8 };

static size_t scale;
static pthread_barrier_t turn_over;

static uint64_t work(size_t index) {
    struct churn plan = {.live = 1500 * scale, .min = 16, .max = 2 * KIB, .steps = 30000 * scale};
    uint64_t seed = index, checksum = 0;
    void **table = fill_table(&seed, plan);
    for (int turn = 0; turn < TURNS; turn++) {
        checksum += churn_table(table, &seed, plan);
        pthread_barrier_wait(&turn_over);
    }
    return checksum + drop_table(table, plan.live);
}

int main(int argc, char **argv) {
    scale = argument(argc, argv);
    CHECK(pthread_barrier_init(&turn_over, NULL, THREADS) == 0);
    return finish(on_threads(THREADS, work));
}
