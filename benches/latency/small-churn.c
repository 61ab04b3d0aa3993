/* A steady heap of small blocks. */
#include "stopwatch.h"

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    timed_churn(100000 * scale, 16, 512, 2000000 * scale);
    return finish_with_times();
}
