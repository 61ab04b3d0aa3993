/* Under a 256 MiB limit (address space or data at start, or address space lowered while running)
   a program can start eight allocating threads and still obtain 70% of the limit. */
#include "stress.h"

#define LIMIT (256 * MIB)
enum { REPORTED = 100 }; /* A child exits with this plus its percentage. */
static sem_t started;

static void *hold(void *arg) {
    void *block = malloc(100);
    sem_post(&started);
    while (block) pause();
    _exit(1);
    return arg;
}

static int use_up(void) {
    sem_init(&started, 0, 0);
    for (int i = 0; i < 8; i++) {
        spawn(hold, i);
        sem_wait(&started);
    }
    uint64_t seed = 1;
    size_t got = 0, n;
    while (got < LIMIT && malloc(n = any_size(&seed, 16, 64 * KIB))) got += n;
    return REPORTED + got * 100 / LIMIT;
}

static int percent(int exit_status) { return exit_status < REPORTED ? 0 : exit_status - REPORTED; }

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "limited") == 0) _exit(use_up());
    int space = percent(rerun(RLIMIT_AS, LIMIT, "limited"));
    int data = percent(rerun(RLIMIT_DATA, LIMIT, "limited"));
    pid_t child = fork();
    if (child == 0) {
        churn(1, 100, 4 * KIB);
        CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT, LIMIT}) == 0);
        _exit(use_up());
    }
    int lowered = percent(reap(child));
    say("usable %d%% (space), %d%% (data), %d%% (lowered) (bound 70%%)", space, data, lowered);
    return space < 70 || data < 70 || lowered < 70;
}
