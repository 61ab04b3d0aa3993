/* Small blocks, far too many for the processor's cache: an in-memory store under updates. */
#include "churn.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    struct churn plan = {.live = 1000000 * scale, .min = 16, .max = 256, .steps = 1500000 * scale};
    return finish(churn(1, plan));
}
