/* Smooths a grid: each step makes five loads, of which two are misaligned. */
#include "bench.h"

enum { N = 500 };

int main(int argc, char **argv) {
    float *from = calloc(N * N, sizeof *from), *to = calloc(N * N, sizeof *to);
    CHECK(from && to);
    for (int i = 0; i < N * N; i++) from[i] = to[i] = 1 + i % 251;
    for (size_t round = 0; round < 1500 * argument(argc, argv); round++) {
        for (int row = N; row < N * N - N; row += N)
            for (int i = row + 1; i < row + N - 1; i++)
                to[i] = 0.2f * (from[i] + from[i - 1] + from[i + 1] + from[i - N] + from[i + N]);
        float *next = to;
        to = from, from = next;
    }
    uint64_t checksum = 0;
    for (int i = 0; i < N * N; i++) checksum += from[i];
    free(from), free(to);
    return finish(checksum);
}
