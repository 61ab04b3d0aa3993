/* Checks and output that never allocate. Include this before any system header. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(cond) \
    ((cond) ? (void)0 : (say("%s:%d: not true: %s", __FILE__, __LINE__, #cond), _exit(1)))

/* Prints one line at once, so that it survives a crash. */
__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    char line[512];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line - 1, format, args);
    va_end(args);
    strcat(line, "\n");
    if (write(1, line, strlen(line)) < 0) _exit(1);
}

static inline int all_bytes(const void *p, size_t n, unsigned char value) {
    const unsigned char *b = (const unsigned char *)p;
    return n == 0 || (b[0] == value && memcmp(b, b + 1, n - 1) == 0);
}

static inline size_t page_size(void) { return sysconf(_SC_PAGESIZE); }

#ifdef __cplusplus
extern "C" int clearheap_verify(void);
#endif
__attribute__((weak)) int clearheap_verify(void);

/* The harness sets this variable, so that a library that was not reached cannot pass. */
static inline int on_clearheap(void) {
    CHECK(clearheap_verify || !getenv("TEST_ON_CLEARHEAP"));
    return clearheap_verify != NULL;
}

/* Has clearheap check its whole heap. No other thread may be inside the allocator. */
static inline void verify_heap(void) { CHECK(!on_clearheap() || clearheap_verify() == 0); }
