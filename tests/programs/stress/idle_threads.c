/* Eight pool threads take turns at a 48 MiB job, keep one small result and go idle.
   What one freed serves the next: the peak stays within 1.5 jobs plus 16 MiB. */
#include "stress.h"

#define JOB (48 * MIB)
static void **blocks;
static sem_t done;

static void *run(void *arg) {
    uint64_t seed = (uintptr_t)arg;
    size_t count = fill(blocks, &seed, JOB, 64, 4 * KIB);
    make(5000);
    for (size_t i = 0; i < count; i++) drop(blocks[i]);
    sem_post(&done);
    for (;;) pause();
    return NULL;
}

int main(void) {
    blocks = table(JOB / 64);
    sem_init(&done, 0, 0);
    baseline();
    for (int i = 0; i < 8; i++) {
        spawn(run, i);
        sem_wait(&done);
    }
    return judge("peak", peak(), JOB, JOB * 3 / 2 + 16 * MIB);
}
