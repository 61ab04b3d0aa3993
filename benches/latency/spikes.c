/* A heap that swells to 200 MiB and is freed in random order, so that calls pay for growing it and
   for giving it back. */
#include "stopwatch.h"

int main(int argc, char **argv) {
    size_t count = 500000 * argument(argc, argv);
    uint64_t seed = 1;
    void **table = make_table(count);
    for (int spike = 0; spike < 2; spike++) {
        for (size_t i = 0; i < count; i++) table[i] = timed_make(any_size(&seed, 16, 2 * KIB));
        for (size_t left = count; left > 0; left--) {
            void **entry = &table[below(&seed, left)];
            timed_free(*entry);
            *entry = table[left - 1];
        }
    }
    free(table);
    return finish_with_times();
}
