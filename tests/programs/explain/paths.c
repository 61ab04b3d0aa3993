// Short programs, each of which leads the heap down some of its paths.
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void *blocks[3000];

static void fill(int count, size_t size) {
    for (int i = 0; i < count; i++) blocks[i] = malloc(size);
}

static void empty(int count) {
    for (int i = 0; i < count; i++) free(blocks[i]);
}

// The tcache fills, and the rest go to a fastbin. A large request then has them merged.
static void fastbin(void) {
    fill(5, 40);
    blocks[5] = malloc(2000);
    empty(5);
    fill(3, 40);
    blocks[6] = malloc(3000);
}

// An exact fit in the unsorted bin, and then a split from a large bin and one from a small bin.
static void bins(void) {
    fill(2, 2000);
    free(blocks[0]);
    free(malloc(2000));
    blocks[2] = malloc(1500);
    blocks[3] = malloc(100);
}

static void aligned(void) {
    blocks[0] = calloc(10, 8);
    blocks[1] = aligned_alloc(4096, 4096);
}

static void slab(void) {
    fill(100, 24);
    empty(100);
    malloc_trim(0);
}

// The survivors of a sparse slab become chunks.
static void sparse(void) {
    fill(200, 1000);
    for (int i = 0; i < 200; i++)
        if (i != 110) free(blocks[i]);
    malloc_trim(0);
    free(blocks[110]);
}

// A hot size fills the holes that another has left.
static void holes(void) {
    fill(3000, 2000);
    for (int i = 0; i < 3000; i += 2) free(blocks[i]);
    fill(100, 200);
}

// A burst of a hot medium size waits in the depot, until another size needs the room.
static void depot(void) {
    for (int round = 0; round < 2; round++) {
        fill(200, 4096);
        empty(200);
    }
    fill(100, 4096);
    blocks[100] = malloc(120000);
}

static void foreign_break(void) {
    blocks[0] = malloc(100000);
    if (sbrk(4096) == (void *)-1) exit(1);
    fill(2, 120000);
}

static void too_much(void) {
    volatile size_t size = -1;
    blocks[0] = malloc(size);
}

static void double_free(void) {
    fill(1, 24);
    empty(1);
    empty(1);
}

static void overflow(void) {
    fill(2, 24);
    memset(blocks[0], 'x', 32);
    blocks[2] = malloc(100);
}

static void *work(void *unused) {
    free(malloc(50));
    return unused;
}

static void thread(void) {
    pthread_t other;
    pthread_create(&other, NULL, work, NULL);
    pthread_join(other, NULL);
}

static void *churn(void *unused) {
    for (int i = 0; i < 100; i++) free(malloc(50 + i % 3 * 1000));
    return unused;
}

static void threads(void) {
    pthread_t others[4];
    for (int i = 0; i < 4; i++) pthread_create(&others[i], NULL, churn, NULL);
    for (int i = 0; i < 4; i++) pthread_join(others[i], NULL);
}

// The child frees what it has inherited, and then becomes another program.
static void family(void) {
    fill(1, 24);
    if (fork() == 0) {
        empty(1);
        execl("/proc/self/exe", "paths", "aligned", NULL);
    }
    wait(NULL);
    blocks[1] = malloc(300);
}

static volatile sig_atomic_t ticks;

// It counts its calls, so that none can go untold unnoticed.
static void tick(int number) {
    if (number == SIGALRM && ticks < 5 && ++ticks) free(malloc(777));
}

static void signals(void) {
    signal(SIGALRM, tick);
    fill(1, 24);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (ticks < 5) free(malloc(24));
}

static void nothing(void) {}

int main(int count, char **words) {
#define CASE(name) \
    if (count > 1 && strcmp(words[1], #name) == 0) return name(), count > 2 ? atoi(words[2]) : 0
    CASE(fastbin);
    CASE(bins);
    CASE(aligned);
    CASE(slab);
    CASE(sparse);
    CASE(holes);
    CASE(depot);
    CASE(foreign_break);
    CASE(too_much);
    CASE(double_free);
    CASE(overflow);
    CASE(thread);
    CASE(threads);
    CASE(family);
    CASE(signals);
    CASE(nothing);
    return 2;
}
