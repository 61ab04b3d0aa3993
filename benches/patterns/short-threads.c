/* A new thread for each task. A task works briefly and leaves a few results, which outlive its
   thread until a much later task replaces them. */
#include "churn.h"

enum { THREADS = 4, RESULTS = 32, WAVES_KEPT = 250 };

static void **results[WAVES_KEPT][THREADS];
static size_t wave;

static uint64_t task(size_t index) {
    struct churn scratch = {.live = 300, .min = 16, .max = KIB, .steps = 2000};
    struct churn kept = {.live = RESULTS, .min = 16, .max = 2 * KIB};
    uint64_t seed = wave * THREADS + index;
    uint64_t checksum = churn(seed, scratch);
    void ***result = &results[wave % WAVES_KEPT][index];
    if (*result) checksum += drop_table(*result, RESULTS);
    *result = fill_table(&seed, kept);
    return checksum;
}

int main(int argc, char **argv) {
    size_t waves = 1500 * argument(argc, argv);
    uint64_t checksum = 0;
    for (wave = 0; wave < waves; wave++) checksum += on_threads(THREADS, task);
    return finish(checksum);
}
