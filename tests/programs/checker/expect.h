/* A case prints what the checker should find in it, and the test compares. */
#pragma once
#include "../common/cases.h"

#define EXPECT(kind, line, count) say("expect %s %d %ld", kind, line, (long)(count))
/* The statement makes one fault of this kind. */
#define FAULT(kind, ...) do { EXPECT(kind, __LINE__, 1); __VA_ARGS__; __asm__ volatile(""); } while (0)
#define STALE(...) FAULT("use-after-free", __VA_ARGS__)
#define OVER(...) FAULT("heap-overflow", __VA_ARGS__)
#define UNDER(...) FAULT("heap-underflow", __VA_ARGS__)
/* The statement loses one block. */
#define LOSE(...) FAULT("definitely-lost", __VA_ARGS__)
#define DIES_OF(signal) EXPECT(#signal, 0, 1)

/* The compiler can tell nothing about the result, nor drop what led to it. */
static inline char *hide(const void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return (char *)pointer;
}

#define PEEK(pointer) ((void)hide((void *)(uintptr_t)*(volatile char *)hide(pointer)))
#define POKE(pointer) (*(volatile char *)hide(pointer) = 1)

static inline char *block(size_t size) { return hide(malloc(size)); }

static inline char *freed(size_t size) {
    char *p = block(size);
    free(hide(p));
    return p;
}

static inline void in_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}
