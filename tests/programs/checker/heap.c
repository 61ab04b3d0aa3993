/* What every level finds: bad frees, and leaks however the program ends. */
#include "expect.h"
#include <sys/syscall.h>

static char global[32];
static char *volatile kept;

CASE(bad_frees) {
    char local[32], *p = block(40);
    FAULT("invalid-free", free(hide(local)));
    FAULT("invalid-free", free(hide(global)));
    FAULT("invalid-free", free(hide(p + 16)));
    FAULT("invalid-free", free(hide((void *)-16)));
    free(hide(p));
    FAULT("double-free", free(hide(p)));
    FAULT("double-free", CHECK(realloc(hide(p), 50) == NULL));
}

CASE(contents_and_alignment) {
    char *p = NULL;
    for (size_t size = 1, old = 0; size < 3 * MIB; old = size, size += size / (size < MIB ? 5 : 100) + 1) {
        p = realloc(p, size);
        CHECK(all_bytes(p, old, 7) && malloc_usable_size(p) == size);
        memset(p + old, 7, size - old);
    }
    free(p);
    for (size_t align = 16; align <= 4 * MIB; align *= 2) {
        for (size_t size = 0; size < MIB; size = 9 * size + 1) {
            p = hide(memalign(align, size));
            CHECK(p && (uintptr_t)p % align == 0);
            memset(p, 1, size);
            free(hide(p));
            p = hide(calloc(1, size));
            CHECK(all_bytes(p, size, 0));
            free(p);
        }
    }
    CHECK(!block((size_t)hide((void *)-1)) && !block((size_t)1 << 46) && errno == ENOMEM);
}

CASE(one_leak_among_a_million) {
    char **all = (char **)(kept = block(1000000 * sizeof *all));
    for (int i = 0; i < 1000000; i++) {
        all[i] = block(4);
        if (i == 500000) LOSE(block(4));
    }
}

CASE(reused_memory_hides_no_leak) {
    char **holders[1000];
    for (int i = 0; i < 1000; i++) holders[i] = (char **)block(64);
    LOSE(holders[0][4] = block(24));
    for (int i = 0; i < 1000; i++) free(hide(holders[i]));
    char **all = (char **)(kept = block(5000 * sizeof *all));
    for (int i = 0; i < 5000; i++) all[i] = block(64);
}

CASE(a_report_hides_no_leak) {
    LOSE(kept = block(40));
    FAULT("invalid-free", free(hide(kept + 16)));
    kept = NULL;
}

CASE(immediate_exit) {
    LOSE(block(8));
    _exit(0);
}

CASE(quick_exit) {
    LOSE(block(8));
    quick_exit(0);
}

CASE(exit_by_system_call) {
    LOSE(block(8));
    syscall(SYS_exit_group, 0);
}

CASE(daemon) {
    LOSE(block(8));
    CHECK(daemon(1, 1) == 0 && getsid(0) == getpid());
    execl("/bin/true", "true", NULL);
}

CASE(termination) {
    LOSE(block(8));
    DIES_OF(SIGTERM);
    raise(SIGTERM);
}

CASE(null_write) {
    DIES_OF(SIGSEGV);
    POKE(NULL);
}

CASE(null_call) {
    DIES_OF(SIGSEGV);
    ((void (*)(void))hide(NULL))();
    hide(NULL);
}

CASE(wild_call) {
    DIES_OF(SIGSEGV);
    ((void (*)(void))hide((void *)0x4141414141414141))();
    hide(NULL);
}

CASE(low_fixed_address) {
    void *wanted = (void *)0x50000000;
    CHECK(mmap(wanted, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == wanted);
}

CASE(wild_pointer) {
    DIES_OF(SIGSEGV);
    PEEK((void *)0x4141414141414141);
}

CASE(pointer_into_the_shadow) {
    DIES_OF(SIGSEGV);
    POKE((void *)0x41414141410);
}

static void recurse(void) {
    char frame[200];
    free(block(16));
    if (hide(frame)) recurse();
    hide(frame);
}

CASE(stack_overflow) {
    DIES_OF(SIGSEGV);
    setrlimit(RLIMIT_STACK, &(struct rlimit){MIB, MIB});
    recurse();
}

static void *lose(void *unused) {
    LOSE(block(12));
    return unused;
}

static sem_t ready;

static void *hold_and_wait(void *unused) {
    char *held = block(16);
    sigset_t all;
    int signal;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    sem_post(&ready);
    sigwait(&all, &signal);
    CHECK(!hide(held));
    return unused;
}

static void *hold_in_stack(void *unused) {
    char *volatile held = block(16);
    sem_post(&ready);
    while (held) pause();
    return unused;
}

static void *churn(void *unused) {
    sem_post(&ready);
    for (char *held = NULL, *next;; held = next) {
        next = block(48);
        free(held);
    }
    return unused;
}

CASE(threads_that_outlive_main) {
    pthread_t thread;
    for (int i = 0; i < 6; i++) {
        pthread_create(&thread, NULL, i % 3 ? hold_and_wait : churn, NULL);
        sem_wait(&ready);
    }
    in_thread(lose, NULL);
}

static void *echo(void *argument) { return argument; }

CASE(a_joined_thread_keeps_nothing) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold_in_stack, NULL);
    sem_wait(&ready);
    LOSE(in_thread(echo, block(8)));
}

static void *lose_later(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    return lose(NULL);
}

CASE(main_thread_ends_first) {
    pthread_t thread;
    pthread_create(&thread, NULL, lose_later, (void *)pthread_self());
    pthread_exit(NULL);
}

CASE(fork_while_threads_allocate) {
    pthread_t thread;
    for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, churn, NULL), sem_wait(&ready);
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0) {
            for (int j = 0; j < 2000; j++) free(block(48));
            execl("/bin/true", "true", NULL);
        }
        CHECK(status_of(child) == 0);
    }
}

CASE(child_of_a_process_with_threads) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold_in_stack, NULL);
    sem_wait(&ready);
    pid_t child = fork();
    if (child == 0) exit(0);
    CHECK(status_of(child) == 0);
}

CASE(unreadable_memory) {
    kept = hide(valloc(3 * page_size()));
    memset(kept, 0, 3 * page_size());
    *(char **)(kept + 2 * page_size()) = block(8);
    CHECK(mprotect(kept + page_size(), page_size(), PROT_NONE) == 0);
    int file = memfd_create("short", 0);
    CHECK(mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0) != MAP_FAILED);
    CHECK(mmap(NULL, 64 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != MAP_FAILED);
}

static volatile sig_atomic_t ticks;

static void allocate_in_handler(int signal) {
    free(block(signal));
    ticks++;
}

CASE(handler_that_allocates) {
    signal(SIGALRM, allocate_in_handler);
    ualarm(100, 100);
    while (ticks < 300) free(block(24));
    ualarm(0, 0);
}

CASE(actions_look_untouched) {
    struct sigaction action = {.sa_handler = allocate_in_handler, .sa_flags = SA_RESETHAND}, old;
    CHECK(sigaction(SIGUSR1, &action, &old) == 0 && old.sa_handler == SIG_DFL);
    CHECK(!(old.sa_flags & SA_SIGINFO) && !sigismember(&old.sa_mask, SIGHUP));
    CHECK(sigaction(SIGUSR1, NULL, &old) == 0 && old.sa_handler == allocate_in_handler);
    raise(SIGUSR1);
    CHECK(ticks == 1 && signal(SIGUSR1, SIG_IGN) == SIG_DFL && signal(SIGUSR1, SIG_DFL) == SIG_IGN);
    CHECK(sigaction(SIGKILL, &action, NULL) == -1 && sigaction(200, &action, NULL) == -1);
}
