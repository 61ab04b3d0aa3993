/* Coroutines on heap stacks that resume on another thread after every yield can keep allocating
   and freeing, in one loop, blocks that they made on earlier threads. */
#include "stress.h"
#include <ucontext.h>

enum { THREADS = 3, COROUTINES = 24, ROUNDS = 1000, STACK = 64 * 1024 };
static struct {
    ucontext_t self, *scheduler;
    int moves;
} coroutines[COROUTINES];
static pthread_barrier_t round_end;

static void body(int id) {
    void *slot[64] = {0};
    uint64_t seed = id;
    for (;;) {
        for (int step = 0; step < 200; step++) {
            size_t i = below(&seed, COUNT(slot));
            drop(slot[i]);
            slot[i] = make(any_size(&seed, 16, KIB));
        }
        pid_t before = gettid();
        CHECK(swapcontext(&coroutines[id].self, coroutines[id].scheduler) == 0);
        coroutines[id].moves += gettid() != before;
    }
}

static void *schedule(void *arg) {
    ucontext_t here;
    for (int round = 0; round < ROUNDS; round++) {
        for (int id = ((uintptr_t)arg + round) % THREADS; id < COROUTINES; id += THREADS) {
            coroutines[id].scheduler = &here;
            CHECK(swapcontext(&here, &coroutines[id].self) == 0);
        }
        pthread_barrier_wait(&round_end);
    }
    return NULL;
}

static void create(int id) {
    ucontext_t *self = &coroutines[id].self;
    CHECK(getcontext(self) == 0);
    self->uc_stack = (stack_t){.ss_sp = make(STACK), .ss_size = STACK};
    makecontext(self, (void (*)(void))body, 1, id);
}

int main(void) {
    pthread_t threads[THREADS];
    int moves = 0;
    for (int id = 0; id < COROUTINES; id++) create(id);
    pthread_barrier_init(&round_end, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) threads[i] = spawn(schedule, i);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
    for (int id = 0; id < COROUTINES; id++) moves += coroutines[id].moves;
    CHECK(moves == COROUTINES * (ROUNDS - 1));
    verify_heap();
    say("%d migrations sound", moves);
}
