/* Threads with the smallest allowed stack can allocate. Thread-local data and the deepest call,
   from first use to thread exit, take at most 12 KiB of the stack. */
#include "stress.h"
#include <limits.h>

#define PAINTED (256 * KIB)

static void *work(void *arg) {
    churn(1, 200, 4 * MIB);
    free(realloc(calloc(1, 100000), 8 * MIB));
    free(memalign(2 * MIB, 100));
    return arg;
}

static void run_with(pthread_attr_t *attr) {
    pthread_t thread;
    CHECK(pthread_create(&thread, attr, work, NULL) == 0);
    join(thread);
}

int main(void) {
    pthread_attr_t attr;
    char *stack = memset(table(PAINTED / sizeof(void *)), 0x5a, PAINTED);
    pthread_attr_init(&attr);
    CHECK(pthread_attr_setstack(&attr, stack, PAINTED) == 0);
    run_with(&attr);
    size_t used = PAINTED;
    while (stack[PAINTED - used] == 0x5a) used--;

    say("trying: the smallest stack, with %zu bytes needed", used);
    pthread_attr_init(&attr);
    CHECK(pthread_attr_setstacksize(&attr, PTHREAD_STACK_MIN) == 0);
    run_with(&attr);
    verify_heap();
    say("stack %.1f KiB (bound 12)", (double)used / KIB);
    return used > 12 * KIB;
}
