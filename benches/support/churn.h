/* Churn: a fixed number of live blocks, of which a random one is replaced at each step. */
#pragma once
#include "bench.h"

struct churn {
    size_t live;     /* blocks */
    size_t min, max; /* their sizes, as for any_size */
    size_t steps;
};

/* Runs the steps on a table that outlives them. */
static inline uint64_t churn_table(void **table, uint64_t *seed, struct churn plan) {
    uint64_t checksum = 0;
    for (size_t step = 0; step < plan.steps; step++) {
        void **entry = &table[below(seed, plan.live)];
        checksum += drop(*entry);
        *entry = make(any_size(seed, plan.min, plan.max));
    }
    return checksum;
}

/* A table whose blocks all exist already. */
static inline void **fill_table(uint64_t *seed, struct churn plan) {
    void **table = make_table(plan.live);
    for (size_t i = 0; i < plan.live; i++) table[i] = make(any_size(seed, plan.min, plan.max));
    return table;
}

static inline uint64_t churn(uint64_t seed, struct churn plan) {
    void **table = fill_table(&seed, plan);
    uint64_t checksum = churn_table(table, &seed, plan);
    return checksum + drop_table(table, plan.live);
}
