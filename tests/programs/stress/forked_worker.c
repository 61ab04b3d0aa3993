/* A worker forked from a 256 MiB heap with holes all over it makes 2000 small blocks, and frees
   them. It copies at most a sixteenth of the parent's heap. */
#include "stress.h"

#define HEAP (256 * MIB)
enum { WORKER_BLOCKS = 2000 };

static size_t unshared(void) { return proc_bytes("/proc/self/smaps_rollup", "Private_Dirty:"); }

static int work(void) {
    void *blocks[WORKER_BLOCKS];
    uint64_t seed = 2;
    size_t live = 0;
    for (int i = 0; i < WORKER_BLOCKS; i++) blocks[i] = make(any_size(&seed, 16, 2 * KIB));
    for (int i = 0; i < WORKER_BLOCKS; i++) live += drop(blocks[i]);
    return judge("copied", unshared(), live, HEAP / 16);
}

int main(void) {
    void **blocks = table(HEAP / 256);
    uint64_t seed = 1;
    size_t count = fill(blocks, &seed, HEAP, 16, 4 * KIB);
    for (size_t i = 0; i < count; i += 10) drop(blocks[i]);
    pid_t child = fork();
    if (child == 0) _exit(work());
    return reap(child) != 0;
}
