/* Prints what a process inherits through exec: arguments, streams, signal dispositions and mask. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 0; i < argc; i++) {
        printf("argument");
        for (const char *byte = argv[i]; *byte; byte++)
            printf(" %02x", (unsigned char)*byte);
        printf("\n");
    }
    for (int fd = 0; fd < 16; fd++)
        if (fcntl(fd, F_GETFD) != -1)
            printf("open %d\n", fd);

    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number <= SIGRTMAX; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            printf("ignored %d\n", number);
        if (sigismember(&mask, number) == 1)
            printf("blocked %d\n", number);
    }
    return 0;
}
