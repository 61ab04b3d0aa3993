/* Four threads that each keep small blocks of their own: a pool of independent workers. */
#include "churn.h"

static size_t scale;

static uint64_t work(size_t index) {
    struct churn plan = {.live = 20000 * scale, .min = 16, .max = 512, .steps = 7500000 * scale};
    return churn(index, plan);
}

int main(int argc, char **argv) {
    scale = argument(argc, argv);
    return finish(on_threads(4, work));
}
