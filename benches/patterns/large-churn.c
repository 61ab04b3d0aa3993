/* Blocks of 64 KiB to 8 MiB: images, tensors and whole files. */
#include "churn.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    struct churn plan = {.live = 64 * scale, .min = 64 * KIB, .max = 8 * MIB, .steps = 14000 * scale};
    return finish(churn(1, plan));
}
