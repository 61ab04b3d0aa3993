/* Under mlockall a program with 16 MiB live and four threads works and pins at most 64 MiB.
   Without the right to lock, or if locking would pin too much, writable mappings are counted. */
#include "stress.h"

#define LIVE (16 * MIB)
#define BOUND (64 * MIB)

static int may_lock(size_t n) {
    void *p = mmap(NULL, n, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int allowed = p != MAP_FAILED && mlock2(p, n, MLOCK_ONFAULT) == 0;
    munmap(p, n);
    return allowed;
}

static void *work(void *arg) {
    churn((uintptr_t)arg, 2000, 64 * KIB);
    return NULL;
}

int main(void) {
    void **blocks = table(LIVE / 256);
    uint64_t seed = 1;
    work(NULL);
    int locked = status("VmData:") <= BOUND && may_lock(1024 * MIB);
    if (locked) {
        /* The limit keeps a greedy allocator from pinning the whole machine. */
        CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){1536 * MIB, 1536 * MIB}) == 0);
        CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    }
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = spawn(work, i);
    for (size_t i = 0; i < COUNT(threads); i++) join(threads[i]);
    for (int round = 0; round < 3; round++) {
        size_t count = 0;
        for (size_t held = 0, n; held < LIVE; held += n) {
            void *p = calloc(1, n = any_size(&seed, 256, MIB));
            CHECK(p && all_bytes(p, n, 0));
            blocks[count++] = stamp(p, n);
        }
        while (round < 2 && count) drop(blocks[--count]);
    }
    return judge(locked ? "pinned" : "would pin", locked ? resident() : status("VmData:"), LIVE,
                 BOUND);
}
