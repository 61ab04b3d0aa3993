/* Zeroed blocks: mostly small records, and now and then a large table of counters of which only a
   few are ever used. */
#include "bench.h"

static void *make_counters(uint64_t *seed, uint64_t *checksum) {
    size_t count = any_size(seed, 4 * KIB, MIB) / sizeof(size_t);
    size_t *counters = calloc(count, sizeof *counters);
    CHECK(counters != NULL);
    for (int i = 0; i < 16; i++) *checksum += ++counters[below(seed, count)];
    return counters;
}

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv), live_records = 20000 * scale, live_counters = 200 * scale;
    uint64_t seed = 1, checksum = 0;
    void **records = make_table(live_records), **counters = make_table(live_counters);
    for (size_t step = 0; step < 24000 * scale; step++) {
        for (int i = 0; i < 128; i++) {
            void **record = &records[below(&seed, live_records)];
            size_t size = any_size(&seed, 16, KIB);
            checksum += drop(*record);
            *record = stamp(calloc(1, size), size);
        }
        void **oldest = &counters[step % live_counters];
        free(*oldest);
        *oldest = make_counters(&seed, &checksum);
    }
    return finish(checksum + drop_table(records, live_records));
}
