/* Four threads that each keep blocks of 1 to 64 KiB of their own. */
#include "churn.h"

static size_t scale;

static uint64_t work(size_t index) {
    struct churn plan = {.live = 1000 * scale, .min = KIB, .max = 64 * KIB, .steps = 1000000 * scale};
    return churn(index, plan);
}

int main(int argc, char **argv) {
    scale = argument(argc, argv);
    return finish(on_threads(4, work));
}
