/* 256 threads allocate by every means, resize and free one another's blocks, while the main
   thread forks and trims. After each round the threads end, and the heap is verified; so is the
   heap of each child.

   soak [ROUNDS]    two by default; a round takes about a second */
#include "stress.h"

enum { THREADS = 256, STEPS = 3000, FORKS = 8, MAX_STAMP = 2048 };
static void *shared[8192];
static pthread_barrier_t start;

static size_t next_size(uint64_t *seed) {
    size_t kind = below(seed, 100);
    return any_size(seed, 16, kind < 80 ? 512 : kind < 99 ? 32 * KIB : MIB);
}

/* Large blocks stay mostly unwritten, so that the time is spent inside the allocator. */
static void *stamp_start(void *p, size_t n) { return stamp(p, n < MAX_STAMP ? n : MAX_STAMP); }

static void *obtain(uint64_t *seed) {
    size_t n = next_size(seed), align = (size_t)32 << below(seed, 8);
    void *p;
    switch (below(seed, 8)) {
    case 0: CHECK((p = calloc(1, n)) && all_bytes(p, n, 0)); break;
    case 1: CHECK((p = memalign(align, n)) && (uintptr_t)p % align == 0); break;
    default: p = malloc(n);
    }
    return stamp_start(p, n);
}

static void *resize(void *p, size_t n) {
    size_t stamped = *(size_t *)p, kept = stamped < n ? stamped : n;
    unsigned char old_tag = tag(p);
    size_t *moved = realloc(p, n);
    CHECK(moved && *moved == stamped && all_bytes(moved + 1, kept - sizeof *moved, old_tag));
    return stamp_start(moved, n);
}

static void work(uint64_t seed) {
    void *own[32] = {0};
    for (int step = 0; step < STEPS; step++) {
        void **mine = &own[below(&seed, COUNT(own))];
        if (below(&seed, 2))
            *mine =
                __atomic_exchange_n(&shared[below(&seed, COUNT(shared))], *mine, __ATOMIC_ACQ_REL);
        if (*mine && below(&seed, 8) == 0) {
            *mine = resize(*mine, next_size(&seed));
        } else {
            drop(*mine);
            *mine = obtain(&seed);
        }
        /* With few processors, a thread would otherwise finish within one time slice. */
        if (step % 256 == 0) sched_yield();
    }
    for (size_t i = 0; i < COUNT(own); i++) drop(own[i]);
}

static void *run(void *seed) {
    pthread_barrier_wait(&start);
    work((uintptr_t)seed);
    return NULL;
}

static pid_t fork_worker(uint64_t seed) {
    pid_t child = fork();
    if (child) return child;
    verify_heap();
    work(seed);
    verify_heap();
    _exit(0);
}

static void soak(uint64_t round) {
    pthread_t threads[THREADS];
    pid_t children[FORKS];
    for (int i = 0; i < THREADS; i++) threads[i] = spawn(run, round * THREADS + i);
    pthread_barrier_wait(&start);
    for (int i = 0; i < FORKS; i++) {
        children[i] = fork_worker(~(round * FORKS + i));
        if (i % 4 == 3) malloc_trim(0);
    }
    for (int i = 0; i < FORKS; i++) CHECK(reap(children[i]) == 0);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
    verify_heap();
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 2;
    CHECK(rounds > 0);
    pthread_barrier_init(&start, NULL, THREADS + 1);
    for (int round = 0; round < rounds; round++) soak(round);
    for (size_t i = 0; i < COUNT(shared); i++) drop(shared[i]);
    verify_heap();
    say("%d threads and %d children sound", rounds * THREADS, rounds * FORKS);
}
