/* The kernel's figures for this process's memory. */
#pragma once
#include "check.h"

static inline size_t proc_bytes(const char *file, const char *key) {
    char text[8192];
    int fd = open(file, O_RDONLY);
    ssize_t n = read(fd, text, sizeof text - 1);
    CHECK(n > 0);
    close(fd);
    text[n] = 0;
    const char *at = strstr(text, key);
    CHECK(at != NULL);
    return strtoul(at + strlen(key), NULL, 10) * KIB;
}

static inline size_t status(const char *key) { return proc_bytes("/proc/self/status", key); }
static inline size_t minus(size_t a, size_t b) { return a > b ? a - b : 0; }

/* Resident memory that no file backs; rss() and peak() are its growth since baseline(). */
static inline size_t resident(void) { return status("RssAnon:") + status("RssShmem:"); }
static size_t base_resident;
static inline void baseline(void) { base_resident = resident(); }
static inline size_t rss(void) { return minus(resident(), base_resident); }
static inline size_t peak(void) {
    return minus(status("VmHWM:"), status("RssFile:") + base_resident);
}
