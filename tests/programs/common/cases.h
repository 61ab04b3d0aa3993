/* Makes a program of several small cases, each of which gets a fresh process.

   PROGRAM                    lists the cases
   PROGRAM CASE [ARGUMENT...] runs one, then verifies the heap

   Nothing here allocates, so a case makes the process's first call of malloc. */
#pragma once
#include "check.h"

static struct named_case {
    const char *name;
    void (*run)(void);
} cases[64];
static size_t case_count;

/* The words after the case's name. */
static char **arguments;

#define CASE(name)                                                     \
    static void case_##name(void);                                     \
    __attribute__((constructor)) static void add_##name(void) {        \
        CHECK(case_count < COUNT(cases));                              \
        cases[case_count++] = (struct named_case){#name, case_##name}; \
    }                                                                  \
    static void case_##name(void)

int main(int argc, char **argv) {
    for (size_t i = 0; i < case_count; i++) {
        if (argc < 2) {
            say("%s", cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            arguments = argv + 2;
            cases[i].run();
            verify_heap();
            return 0;
        }
    }
    CHECK(argc < 2);
}
