/* Two buffers grown in turn to 64 MiB in steps of 1 KiB, against writing that much fresh memory. */
#include "scaling.h"

#define FINAL (64 * MIB)
#define STEP KIB

static double time_fresh_memory(void) {
    double start = cpu_seconds();
    for (size_t done = 0; done < 2 * FINAL; done += MIB) munmap(memset(map(MIB), 1, MIB), MIB);
    return cpu_seconds() - start;
}

static double time_growth(double limit) {
    double start = cpu_seconds();
    char *buffers[2] = {NULL, NULL};
    for (size_t size = 0; size < FINAL; size += STEP) {
        for (int i = 0; i < 2; i++) {
            buffers[i] = realloc(buffers[i], size + STEP);
            CHECK(buffers[i] != NULL);
            memset(buffers[i] + size, 1, STEP);
        }
        /* Reading this clock is a system call, so not at every step. */
        if (size % (64 * STEP) == 0 && cpu_seconds() - start > limit) break;
    }
    return cpu_seconds() - start;
}

int main(int argc, char **argv) {
    size_t cutoff = argument(argc, argv);
    double fresh = time_fresh_memory();
    return finish_with_ratio(time_growth(cutoff * fresh), fresh);
}
