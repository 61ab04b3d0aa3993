/* Executes its arguments with SIGPIPE and SIGHUP ignored, SIGUSR1 blocked, 0 closed and 9 open. */
#include <signal.h>
#include <unistd.h>

int main(int argc, char **argv) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    dup2(0, 9);
    close(0);
    if (argc > 1)
        execv(argv[1], argv + 1);
    return 127;
}
