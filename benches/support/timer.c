/* timer REPORT COMMAND...: runs the command, and writes to the file REPORT its wait status, its
   seconds, and the largest RSS in KiB of it and its descendants.

   A child's ru_maxrss is never below what its parent had resident, so that has to be small. */
#include "bench.h"
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    double start = now();
    pid_t child = vfork();
    if (child == 0) execv(argv[2], argv + 2), _exit(127);
    int status;
    struct rusage usage;
    CHECK(child > 0 && wait4(child, &status, 0, &usage) == child);
    double seconds = now() - start;
    FILE *report = fopen(argv[1], "w");
    CHECK(report && fprintf(report, "%d %.6f %ld", status, seconds, usage.ru_maxrss) > 0);
    return fclose(report) != 0;
}
