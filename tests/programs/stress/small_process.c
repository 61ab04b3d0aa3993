/* A small program stays small, with or without huge pages: at most 1 MiB resident in all for about
   100 KiB of blocks, and at most 64 KiB more (stack included) for each thread with eight blocks. */
#include "stress.h"

enum { THREADS = 200 };
static sem_t ready;

static void *hold(void *arg) {
    for (size_t n = 16; n <= 2 * KIB; n *= 2) make(n);
    sem_post(&ready);
    for (;;) pause();
    return arg;
}

int main(void) {
    uint64_t seed = 1;
    size_t live = 0;
    for (size_t n; live < 100 * KIB; live += n) make(n = any_size(&seed, 16, 4 * KIB));
    size_t alone = proc_bytes("/proc/self/smaps_rollup", "Anonymous:");
    sem_init(&ready, 0, 0);
    baseline();
    for (int i = 0; i < THREADS; i++) {
        spawn(hold, 0);
        sem_wait(&ready);
    }
    size_t each = rss() / THREADS;
    verify_heap();
    say("rss %zu KiB for %zu live (bound 1024), %zu KiB a thread (bound 64)", alone / KIB,
        live / KIB, each / KIB);
    return alone > MIB || each > 64 * KIB;
}
