/* Threads and child processes. */
#pragma once
#include "check.h"

static inline pthread_t spawn(void *(*run)(void *), uintptr_t arg) {
    pthread_t thread;
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, 256 * KIB);
    CHECK(pthread_create(&thread, &attr, run, (void *)arg) == 0);
    pthread_attr_destroy(&attr);
    return thread;
}

static inline void join(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

/* Waits for a child: its exit status, or -1 if a signal ended it. */
static inline int reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* Starts this program again with one argument, under a resource limit. */
static inline int rerun(int resource, size_t bytes, const char *arg) {
    pid_t child = fork();
    if (child) return reap(child);
    struct rlimit limit = {bytes, bytes};
    CHECK(setrlimit(resource, &limit) == 0);
    execl("/proc/self/exe", "case", arg, (char *)NULL);
    _exit(1);
}
