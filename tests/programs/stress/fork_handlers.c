/* Fork handlers may allocate, and may wait for a thread that allocates, even when they were
   registered before the allocator started (as a library's constructor can do). */
#include "stress.h"
#include <sys/auxv.h>

static int early_mode, calls;

static void *work(void *arg) {
    churn(++calls, 200, MIB);
    return arg;
}

static void late(void) { work(NULL); }

static void early(void) {
    alarm(3);
    if (early_mode == 1) work(NULL);
    if (early_mode == 2) join(spawn(work, 0));
}

/* What a shared library's own copy of pthread_atfork calls. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

static void register_early(void) {
    int has_shared_libc = getauxval(AT_BASE) != 0;
    if (has_shared_libc) CHECK(__register_atfork(early, early, early, NULL) == 0);
    else CHECK(pthread_atfork(early, early, early) == 0);
}
__attribute__((section(".preinit_array"), used)) static void (*preinit)(void) = register_early;

int main(void) {
    static const char *steps[] = {"late handlers allocate", "early handlers allocate",
                                  "early handlers wait for an allocating thread"};
    join(spawn(work, 0));
    CHECK(pthread_atfork(late, late, late) == 0);
    for (early_mode = 0; early_mode < 3; early_mode++) {
        say("trying: %s", steps[early_mode]);
        pid_t child = fork();
        work(NULL);
        if (child == 0) _exit(0);
        CHECK(reap(child) == 0);
    }
    CHECK(calls == 14);
    verify_heap();
    say("3 kinds of handler sound");
}
