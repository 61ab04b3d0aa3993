/* A thread allocates 48 MiB, then sleeps or ends, and the main thread frees the blocks. That
   memory serves the next thread: the peak of six turns stays within 1.5 of them. */
#include "stress.h"

#define TURN (48 * MIB)
static void **blocks;
static size_t count;
static sem_t filled;

static void *allocate(void *sleeps) {
    uint64_t seed = count;
    count = fill(blocks, &seed, TURN, 32, 4 * KIB);
    sem_post(&filled);
    while (sleeps) pause();
    return NULL;
}

int main(void) {
    blocks = table(TURN / 32);
    sem_init(&filled, 0, 0);
    baseline();
    for (int turn = 0; turn < 6; turn++) {
        int sleeps = turn % 3 != 2;
        pthread_t owner = spawn(allocate, sleeps);
        sem_wait(&filled);
        if (!sleeps) join(owner);
        /* The newest block stays, so that trimming top is not enough. */
        for (size_t i = 0; i + 1 < count; i++) drop(blocks[i]);
    }
    return judge("peak", peak(), TURN, TURN * 3 / 2);
}
