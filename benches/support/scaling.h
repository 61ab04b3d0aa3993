/* A scaling check times a hard case and an easy one, and prints their ratio. Its argument is the
   ratio at which it may give up, since a quadratic hard case would run for minutes. */
#pragma once
#include "bench.h"
#include <sys/mman.h>
#include <time.h>

static inline double cpu_seconds(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now) == 0);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Memory that the allocator has no part in. */
static inline void *map(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static inline int finish_with_ratio(double hard, double easy) { return printf("%f\n", hard / easy) < 0; }
