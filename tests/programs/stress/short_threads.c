/* 4000 short threads, eight at a time, each leave four blocks behind. They cost what those blocks
   weigh: at most 1.25 times as much, plus 2 MiB. */
#include "stress.h"

enum { THREADS = 4000, AT_ONCE = 8, LEFT = 4 };
static void **left;

static void *run(void *arg) {
    uint64_t id = (uintptr_t)arg, seed = id;
    churn(id, 100, 4 * KIB);
    for (int i = 0; i < LEFT; i++) left[id * LEFT + i] = make(any_size(&seed, 32, 4 * KIB));
    return NULL;
}

int main(void) {
    left = table(THREADS * LEFT);
    baseline();
    for (int first = 0; first < THREADS; first += AT_ONCE) {
        pthread_t threads[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++) threads[i] = spawn(run, first + i);
        for (int i = 0; i < AT_ONCE; i++) join(threads[i]);
    }
    size_t used = rss(), live = 0;
    for (int i = 0; i < THREADS * LEFT; i++) live += drop(left[i]);
    return judge("rss", used, live, live * 5 / 4 + 2 * MIB);
}
