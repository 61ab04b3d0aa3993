/* Small blocks, few enough to stay in the processor's cache: an interpreter's temporaries. */
#include "churn.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    struct churn plan = {.live = 4000, .min = 16, .max = 512, .steps = 25000000 * scale};
    return finish(churn(1, plan));
}
