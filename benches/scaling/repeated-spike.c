/* A spike of 16 MiB that is written and freed every few milliseconds, against the same writes to
   memory that stays resident. An allocator that purges the spike each time pays for its faults. */
#include "scaling.h"
#include <unistd.h>

enum { BLOCKS = 2048, BLOCK_SIZE = 8000, WARM_UPS = 20, SPIKES = 40, PAUSE_MICROSECONDS = 3000 };

static char *resident;

static void write_resident(void) {
    for (int i = 0; i < BLOCKS; i++) memset(resident + i * BLOCK_SIZE, i, BLOCK_SIZE);
}

static void write_allocated(void) {
    static void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        CHECK((blocks[i] = malloc(BLOCK_SIZE)) != NULL);
        memset(blocks[i], i, BLOCK_SIZE);
    }
    for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
}

static double time_spikes(void (*spike)(void)) {
    double start = 0;
    for (int i = 0; i < WARM_UPS + SPIKES; i++) {
        if (i == WARM_UPS) start = cpu_seconds();
        spike();
        usleep(PAUSE_MICROSECONDS);
    }
    return cpu_seconds() - start;
}

int main(void) {
    resident = map(BLOCKS * BLOCK_SIZE);
    double easy = time_spikes(write_resident);
    return finish_with_ratio(time_spikes(write_allocated), easy);
}
