/* One mistake of each kind. Tests find a line by the comment on it. */
#include <cstdlib>
#include <fcntl.h>
#include <map>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#include "named.h"

static char *kept;

CASE(nothing) {
    free(opaque(malloc(4)));
    puts("fine");
}

CASE(stale_read) {
    int *first = opaque((int *)malloc(sizeof(int))); // allocated
    free(opaque(first));                             // freed
    int *second = opaque((int *)malloc(sizeof(int)));
    opaque(*(volatile int *)first); // read
    free(second);
}

CASE(stale_writes) {
    volatile long *block = (long *)calloc(4, sizeof(long));
    free((void *)opaque(block));
    for (int i = 0; i < opaque(3); i++) block[1] = i;
}

CASE(overflow) {
    volatile char *block = opaque((char *)malloc(10));
    block[10] = 1;
    free((void *)block);
}

CASE(underflow) {
    volatile char *block = opaque((char *)malloc(10));
    opaque(block[-2]);
    free((void *)block);
}

CASE(long_string) {
    char *block = opaque((char *)malloc(3));
    strcpy(block, opaque("abc"));
    free(opaque(block));
}

CASE(short_buffer) {
    char *block = opaque((char *)calloc(1, 10));
    opaque(write(open("/dev/null", O_WRONLY), block, opaque(12)));
    free(block);
}

CASE(double_free) {
    void *block = malloc(24);
    free(opaque(block));
    free(opaque(block));
}

CASE(inner_free) {
    char *block = (char *)malloc(24);
    free(opaque(block + 8));
    free(block);
}

CASE(stack_free) {
    int local;
    free(opaque(&local));
}

CASE(mismatch) { delete opaque(new int[3]); }

CASE(lost) {
    opaque(malloc(sizeof(int))); // lost
}

CASE(lost_chain) {
    void **head = opaque((void **)malloc(16));
    *head = opaque(strdup("tail"));
    opaque(head);
}

static void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    else opaque(malloc(1));
    opaque(depth);
}

CASE(lost_deep) { descend(30); }

CASE(endless_recursion) {
    struct rlimit small = {1 << 20, 1 << 20};
    setrlimit(RLIMIT_STACK, &small);
    descend(1 << 30);
}

CASE(lost_map) { (*opaque(new std::map<int, int>))[1] = 2; }

CASE(closed_file) {
    FILE *file = fopen("/dev/null", "r");
    fclose(opaque(file));
    opaque(fileno(file));
    opaque(fgetc(file));
}

CASE(interior) { kept = opaque((char *)calloc(1, 30) + 3); opaque(&kept); }

CASE(reachable) { kept = opaque((char *)malloc(7)); opaque(&kept); }

CASE(null_write) { *opaque((volatile int *)0) = 1; }

CASE(wild_read) { opaque(*opaque((volatile long *)0x4141414141414141)); }

CASE(null_call) { opaque((void (*)())0)(); }

CASE(smashed_stack) { memset(opaque(__builtin_frame_address(0)), 'A', 24); }

CASE(wiped_stack) {
    for (volatile char *byte = (char *)environ;; byte++) *byte = 0;
}

CASE(in_thread) {
    pthread_t thread;
    pthread_create(&thread, 0, [](void *) -> void * { return stale_read(), nullptr; }, 0);
    pthread_join(thread, 0);
}

CASE(in_fork) {
    int status;
    if (fork() == 0) overflow(), exit(0);
    wait(&status);
    printf("child exited with %d\n", WEXITSTATUS(status));
}

CASE(in_daemon) {
    int ends[2];
    char byte;
    if (pipe(ends) || fork() != 0) return;
    close(ends[1]);
    opaque(read(ends[0], &byte, 1));
    overflow();
}

CASE(say_pid) { printf("%d\n", getpid()), fflush(stdout); }

CASE(say_addresses) { printf("%p %p %p\n", kept = (char *)malloc(1), &kept, __builtin_frame_address(0)); }

CASE(await_line) { opaque(getchar()); }

CASE(exit_7) { exit(7); }

CASE(killed) { raise(SIGKILL); }
