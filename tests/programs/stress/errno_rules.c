/* free never changes errno, even under contention or when locked pages make the kernel refuse
   a discard; impossible requests return NULL with ENOMEM. */
#include "stress.h"

static int changed, unreported;

static void checked_free(void *p) {
    errno = EDOM;
    free(p);
    if (*(volatile int *)&errno != EDOM) __atomic_add_fetch(&changed, 1, __ATOMIC_RELAXED);
}

static void *contend(void *arg) {
    static void *shared[64];
    uint64_t seed = (uintptr_t)arg;
    for (int i = 0; i < 30000; i++) {
        void *p = malloc(any_size(&seed, 16, MIB));
        checked_free(
            __atomic_exchange_n(&shared[below(&seed, COUNT(shared))], p, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

static void free_locked(size_t size) {
    void *blocks[128];
    size_t count = 128 * MIB / size < COUNT(blocks) ? 128 * MIB / size : COUNT(blocks);
    for (size_t i = 0; i < count; i++) {
        CHECK((blocks[i] = malloc(size)) != NULL);
        mlock((char *)blocks[i] + size / 2, 1);
    }
    for (size_t i = 0; i < count; i++) checked_free(blocks[i]);
    munlockall();
}

#define REFUSED(call)                                                     \
    do {                                                                  \
        errno = 0;                                                        \
        CHECK((call) == NULL);                                            \
        if (errno != ENOMEM) unreported++, say("no ENOMEM from: " #call); \
    } while (0)

int main(void) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = spawn(contend, i);
    for (size_t i = 0; i < COUNT(threads); i++) join(threads[i]);
    for (size_t size = 4 * KIB; size <= 64 * MIB; size *= 4) free_locked(size);

    static volatile size_t sizes[] = {(size_t)1 << 60, PTRDIFF_MAX, SIZE_MAX - 4096, SIZE_MAX};
    void *volatile kept = make(100);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        REFUSED(malloc(sizes[i]));
        REFUSED(calloc(sizes[i], 16));
        REFUSED(realloc(kept, sizes[i]));
        REFUSED(reallocarray(kept, sizes[i], 16));
        REFUSED(memalign(4096, sizes[i]));
    }
    drop(kept);
    verify_heap();
    say("%d frees changed errno, %d of 20 refusals lacked ENOMEM", changed, unreported);
    return changed || unreported;
}
