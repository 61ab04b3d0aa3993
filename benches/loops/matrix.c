/* Multiplies dense matrices: a vectorised inner loop that does little but load and store. */
#include "bench.h"

enum { N = 400 };

int main(int argc, char **argv) {
    double *a = malloc(N * N * sizeof *a), *b = malloc(N * N * sizeof *b), *c = calloc(N * N, sizeof *c);
    CHECK(a && b && c);
    for (int i = 0; i < N * N; i++) a[i] = i % 7, b[i] = i % 5;
    for (size_t round = 0; round < 12 * argument(argc, argv); round++)
        for (int i = 0; i < N; i++)
            for (int k = 0; k < N; k++)
                for (int j = 0; j < N; j++) c[i * N + j] += a[i * N + k] * b[k * N + j];
    uint64_t checksum = 0;
    for (int i = 0; i < N * N; i++) checksum += c[i];
    free(a), free(b), free(c);
    return finish(checksum);
}
