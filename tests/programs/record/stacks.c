/* Stacks that are hard to unwind, without frame pointers. Each block that matters has a size of its
   own, above 1,000. */
#include "../common/cases.h"

#include <alloca.h>
#include <dlfcn.h>
#include <sys/time.h>
#include <ucontext.h>

/* The tests turn off tail calls, so each of these has a frame. */
#define FRAME __attribute__((noipa)) static

static void *volatile sink;

FRAME void leaf(size_t size) { sink = malloc(size); }

FRAME void with_alloca(size_t size) {
    sink = alloca(size);
    leaf(size);
}

FRAME void realigned(size_t size) {
    _Alignas(64) char aligned[64];
    char varying[size];
    sink = aligned, sink = varying;
    with_alloca(size);
}

FRAME void handler(int number) { leaf(number == SIGUSR1 ? 1002 : 1003); }
FRAME void signalled(int number) { raise(number); }

FRAME void *in_thread(void *unused) {
    with_alloca(1004);
    return unused;
}

FRAME void in_coroutine(void) { leaf(1005); }

FRAME int compare(const void *a, const void *b) {
    leaf(1006);
    return *(const char *)a - *(const char *)b;
}

/* Their frames are alike, so `middle` and `leaf` lie at the same place under either. */
FRAME void middle(size_t size) { leaf(size); }
FRAME void left(void) { middle(1007); }
FRAME void right(void) { middle(1008); }

FRAME void *load_and_call(const char *path, const char *name, size_t size) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin);
    void *(*function)(size_t) = dlsym(plugin, name);
    sink = function(size);
    CHECK(dlclose(plugin) == 0);
    return function;
}

/* The arguments are the two plugins. */
CASE(hard) {
    static char other_stack[256 * KIB];
    realigned(1001);

    signal(SIGUSR1, handler);
    signalled(SIGUSR1);
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    signalled(SIGUSR2);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);

    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack};
    there.uc_link = &here;
    makecontext(&there, in_coroutine, 0);
    swapcontext(&here, &there);

    qsort((char[]){2, 1}, 2, 1, compare);
    for (int i = 0; i < 3; i++) left(), right();

    void *first = load_and_call(arguments[0], "first_plugin", 1009);
    void *second = load_and_call(arguments[1], "other_plugin", 1010);
    say("the plugins %s their address", first == second ? "shared" : "did not share");
}

static volatile int ticks;

FRAME void on_tick(int number) {
    leaf(number);
    ticks++;
}

/* The signal comes at any instruction, in prologues and epilogues too. */
CASE(interrupted) {
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (ticks < 500) {
        char text[64];
        snprintf(text, sizeof text, "%d %s %f", ticks, "ticks", 0.5);
    }
    signal(SIGALRM, SIG_IGN);
}

FRAME void descend(int depth) { depth ? descend(depth - 1) : leaf(1001); }

CASE(deep) { descend(20000); }

/* Writes `word` over its own return address and its callers' frames, for one allocation. */
FRAME void smash(uintptr_t word, size_t skipped) {
    static uintptr_t saved[64];
    sink = alloca(skipped);
    volatile uintptr_t *frames = __builtin_frame_address(0);
    for (size_t i = skipped; i < COUNT(saved); i++) saved[i] = frames[i], frames[i] = word;
    leaf(1001);
    for (size_t i = skipped; i < COUNT(saved); i++) frames[i] = saved[i];
}

FRAME void padded(uintptr_t word, size_t skipped) {
    sink = alloca(1024);
    smash(word, skipped);
}

/* 96 allocations under frames that lead nowhere, or into any code with any frame pointer. */
CASE(smashed) {
    char *forbidden = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t words[] = {0, 1, UINTPTR_MAX, 0x4141414141414141, (uintptr_t)forbidden + 4096,
                         (uintptr_t)&sink, (uintptr_t)&forbidden, (uintptr_t)with_alloca + 24,
                         (uintptr_t)realigned + 48, (uintptr_t)leaf + 8, (uintptr_t)qsort_r + 99,
                         (uintptr_t)__builtin_return_address(0)};
    for (size_t i = 0; i < COUNT(words); i++)
        for (size_t skipped = 0; skipped < 8; skipped++) padded(words[i], skipped);
}

/* Each bit of `path` chooses one of two calls, and the frames' sizes make up for one another. So
   many stacks end at one stack pointer, and old return addresses lie in the gaps. */
FRAME void wander(unsigned path, int depth, size_t room);

FRAME void odd(unsigned path, int depth, size_t room) { wander(path, depth, room); }
FRAME void even(unsigned path, int depth, size_t room) { wander(path, depth, room); }

FRAME void wander(unsigned path, int depth, size_t room) {
    size_t taken = depth == 0 ? room : path >> 8 & 1 && room >= 64 ? 64 : 0;
    sink = alloca(taken);
    if (depth > 0) return (path & 1 ? odd : even)(path >> 1, depth - 1, room - taken);
    leaf(24);
    free(sink);
}

/* First few enough to be remembered, and then too many. */
CASE(alike) {
    for (int i = 0; i < 50000; i++) wander(random() & 0x707, 6, 256);
    for (int i = 0; i < 50000; i++) wander(random(), 12, 256);
}
