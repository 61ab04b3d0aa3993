/* A child forked while other threads are inside the allocator can free their blocks,
   allocate, and start threads of its own. */
#include "stress.h"

static void *shared[256];
static int stop;

static void *swap_blocks(void *arg) {
    uint64_t seed = (uintptr_t)arg;
    while (!__atomic_load_n(&stop, __ATOMIC_RELAXED)) {
        /* Mostly unwritten, so that the time is spent inside the allocator. */
        void *block = stamp(malloc(any_size(&seed, 16, MIB)), 16);
        drop(__atomic_exchange_n(&shared[below(&seed, COUNT(shared))], block, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

static void *work(void *arg) {
    churn((uintptr_t)arg, 50, 512 * KIB);
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = spawn(swap_blocks, i);
    int forks = 0;
    for (double end = seconds() + 1.5; forks < 30 || seconds() < end; forks++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(3);
            for (size_t i = 0; i < COUNT(shared); i++) drop(shared[i]);
            work(NULL);
            join(spawn(work, forks));
            verify_heap();
            _exit(0);
        }
        if (reap(child) != 0) {
            say("child %d hung or crashed", forks + 1);
            _exit(1);
        }
    }
    __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
    for (size_t i = 0; i < COUNT(threads); i++) join(threads[i]);
    verify_heap();
    say("%d children sound", forks);
}
