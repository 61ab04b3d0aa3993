/* A program in phases, each with a favourite size of its own. A phase leaves a few survivors, so
   what it freed must serve the next size from between them. */
#include "bench.h"

enum { PHASES = 24, ONE_SURVIVOR_IN = 500 };

int main(int argc, char **argv) {
    size_t phase_bytes = 24 * MIB * argument(argc, argv), smallest = 32;
    uint64_t seed = 1, checksum = 0;
    void **table = make_table(phase_bytes / smallest);
    void **survivors = make_table(PHASES * phase_bytes / smallest / ONE_SURVIVOR_IN + PHASES);
    size_t survived = 0;
    for (int phase = 0; phase < PHASES; phase++) {
        size_t size = any_size(&seed, smallest, 2 * KIB), count = phase_bytes / size;
        for (size_t i = 0; i < count; i++) table[i] = make(size);
        for (size_t step = 0; step < count; step++) {
            void **entry = &table[below(&seed, count)];
            checksum += drop(*entry);
            *entry = make(size);
        }
        for (size_t i = 0; i < count; i++) {
            if (i % ONE_SURVIVOR_IN == 0) survivors[survived++] = table[i];
            else checksum += drop(table[i]);
        }
    }
    free(table);
    return finish(checksum + drop_table(survivors, survived));
}
