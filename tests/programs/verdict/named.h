/* Makes a program of small cases, of which it runs those that its arguments name. Without
   arguments it runs each in a fork of its own, which spares valgrind a start for each. */
#pragma once
#include <cstdio>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

struct Case {
    static inline Case *latest;
    const char *name;
    void (*run)();
    Case *previous = latest;
    Case(const char *name, void (*run)()) : name(name), run(run) { latest = this; }
};

#define CASE(name)                        \
    void name();                          \
    static Case case_##name(#name, name); \
    __attribute__((noinline)) void name()

/* Keeps the compiler from knowing a value, and from leaving out the code that made it. */
template <class T> T opaque(T value) {
    asm volatile("" : "+r"(value) : : "memory");
    return value;
}

/* Wipes out the pointers that finished calls have left on the stack. */
__attribute__((noinline)) static void scrub() {
    char room[16384];
    memset(opaque(room), 0, sizeof room);
    opaque(room);
}

int main(int argc, char **argv) {
    for (Case *one = Case::latest; one && argc == 1; one = one->previous) {
        fprintf(stderr, "case %s\n", one->name);
        if (fork() == 0) return one->run(), scrub(), 0;
        wait(nullptr);
    }
    for (int i = 1; i < argc; i++) {
        Case *one = Case::latest;
        while (one && strcmp(one->name, argv[i]) != 0) one = one->previous;
        if (!one) return 99;
        one->run();
        scrub();
    }
}
