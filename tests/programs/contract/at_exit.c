/* Holds 24 MiB at its peak and 8 MiB at exit, for CLEARHEAP_STATS to report. */
#include "contract.h"

static void hold(void) {
    make(8 * MIB);
    drop(make(16 * MIB));
}

CASE(plain) { hold(); }

/* As coreutils do, to notice write errors. */
CASE(closes_stderr) {
    hold();
    CHECK(fclose(stderr) == 0);
}

/* The file that takes standard error's number is none of the library's business. */
CASE(reuses_stderr) {
    hold();
    CHECK(close(STDERR_FILENO) == 0 && dup(STDOUT_FILENO) == STDERR_FILENO);
}
