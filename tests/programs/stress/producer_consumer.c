/* Producers with a fixed working set hand old blocks to a thread that only ever frees.
   The peak stays within 1.5 times the live bytes plus 8 MiB. */
#include "stress.h"

enum { PRODUCERS = 4, HELD = 25000, SIZE = 600, BATCH = 256, BATCHES = 1500, QUEUE = 64 * 1024 };
static void **held;
static int queue[2];

static void *produce(void *arg) {
    uint64_t seed = (uintptr_t)arg;
    void **mine = held + seed * HELD, *batch[BATCH];
    for (int i = 0; i < HELD; i++) mine[i] = make(SIZE);
    for (int n = 0; n < BATCHES; n++) {
        for (int i = 0; i < BATCH; i++) {
            void **slot = &mine[below(&seed, HELD)];
            batch[i] = *slot;
            *slot = make(SIZE);
        }
        CHECK(write(queue[1], batch, sizeof batch) == sizeof batch);
    }
    return NULL;
}

static void *consume(void *arg) {
    void *batch[BATCH];
    for (int n = 0; n < PRODUCERS * BATCHES; n++) {
        CHECK(read(queue[0], batch, sizeof batch) == sizeof batch);
        for (int i = 0; i < BATCH; i++) drop(batch[i]);
    }
    return arg;
}

int main(void) {
    held = table(PRODUCERS * HELD);
    CHECK(pipe(queue) == 0 && fcntl(queue[0], F_SETPIPE_SZ, QUEUE) == QUEUE);
    baseline();
    pthread_t threads[PRODUCERS + 1];
    for (int i = 0; i <= PRODUCERS; i++) threads[i] = spawn(i < PRODUCERS ? produce : consume, i);
    for (int i = 0; i <= PRODUCERS; i++) join(threads[i]);
    size_t live = (PRODUCERS * HELD + QUEUE / sizeof(void *)) * SIZE;
    return judge("peak", peak(), live, live * 3 / 2 + 8 * MIB);
}
