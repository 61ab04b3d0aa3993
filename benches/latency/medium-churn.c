/* A steady heap of blocks up to 64 KiB. */
#include "stopwatch.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    timed_churn(4000 * scale, KIB, 64 * KIB, 1000000 * scale);
    return finish_with_times();
}
