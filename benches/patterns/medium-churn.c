/* Blocks of 1 to 64 KiB: documents, packets and rows. */
#include "churn.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    struct churn plan = {.live = 3000 * scale, .min = KIB, .max = 64 * KIB, .steps = 2400000 * scale};
    return finish(churn(1, plan));
}
