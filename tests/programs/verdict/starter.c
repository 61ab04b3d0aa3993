/* starter WAY PROGRAM: runs `PROGRAM 1 … 8` with nothing but ONLY=1 in its environment, and waits.
   Without arguments it lists the ways. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* More than there are registers for. */
#define WORDS program, "1", "2", "3", "4", "5", "6", "7", "8", NULL
#define WAY(name, ...) if (!way) puts(#name); else if (!strcmp(way, #name)) { __VA_ARGS__; }
#define AFTER(fork, ...) if (fork() == 0) { __VA_ARGS__; _exit(1); }

int main(int argc, char **argv) {
    char *way = argc > 2 ? argv[1] : NULL, *program = argv[argc - 1], line[4096];
    char *words[] = {WORDS}, *only[] = {"ONLY=1", NULL};
    snprintf(line, sizeof line, "unset PWD; exec %s 1 2 3 4 5 6 7 8", program);
    environ = only;

    WAY(execve, AFTER(fork, execve(program, words, only)))
    WAY(vfork, AFTER(vfork, execve("/missing", words, only); execve(program, words, only)))
    WAY(execv, AFTER(fork, execv(program, words)))
    WAY(execvp, AFTER(fork, execvp(program, words)))
    WAY(execvpe, AFTER(fork, execvpe(program, words, only)))
    WAY(execl, AFTER(fork, execl("/missing", WORDS); execl(program, WORDS)))
    WAY(execlp, AFTER(vfork, execlp(program, WORDS)))
    WAY(execle, AFTER(fork, environ = NULL; execle(program, WORDS, only)))
    WAY(fexecve, AFTER(fork, fexecve(open(program, O_RDONLY), words, only)))
    WAY(execveat, AFTER(fork, execveat(AT_FDCWD, program, words, only, 0)))
    WAY(posix_spawn, posix_spawn(NULL, program, NULL, NULL, words, only))
    WAY(posix_spawnp, posix_spawnp(NULL, program, NULL, NULL, words, only))
    WAY(system, system(line))
    WAY(popen, pclose(popen(line, "w")))
    while (wait(NULL) > 0) {}
    return environ != only;
}
